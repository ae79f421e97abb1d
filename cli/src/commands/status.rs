//! `drover status`.

use std::process::ExitCode;

use anyhow::Result;
use drover_loops::Context;
use drover_nodes::status::{Drains, Roster};
use drover_store::{Inventory, Pause, Record, Refused, Stage, State, Upload};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    output::{self, Format},
    remote::{self, Target},
    render,
};

#[derive(clap::Args)]
pub struct Args {
    /// Show this cluster in full [default: a line for each]
    cluster: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

/// All that is known of one cluster. It leaves out the spec, which may hold secrets.
#[derive(Serialize)]
pub struct Status {
    pub name: String,
    pub accepted: Option<Upload>,
    pub refused: Option<Refused>,
    pub pause: Option<Pause>,
    pub blockers: Vec<String>,
    #[serde(flatten)]
    pub inventory: Inventory,
    pub roster: Roster,
    pub drains: Drains,
}

impl Status {
    async fn load(context: &Context, name: &str, record: Record) -> Result<Self> {
        let (store, now) = (&context.store, Timestamp::now());
        let (mut inventory, roster, drains, pause) = futures::try_join!(
            Inventory::load(store, name),
            Roster::load(store, name),
            Drains::load(store, name),
            record.active_pause(store, now)
        )?;
        if inventory.revision.as_deref() != record.revision() {
            inventory.state = State::Working;
        }
        let blocked = inventory.resources.iter().filter(|resource| resource.stage == Stage::Blocked);
        let blockers = blocked
            .map(|it| std::iter::once(&it.address).chain(&it.detail).join(": "))
            .chain(roster.blockers())
            .collect();
        let accepted = record.accepted.map(|accepted| accepted.upload);
        Ok(Self { name: name.into(), accepted, refused: record.refused, pause, blockers, inventory, roster, drains })
    }

    pub fn headline(&self) -> &'static str {
        match self.inventory.state {
            _ if self.accepted.is_none() => "refused",
            State::Destroyed => "destroyed",
            State::Released => "released",
            _ if self.pause.is_some() => "paused",
            _ if !self.blockers.is_empty() => "blocked",
            State::Settled if self.roster.is_settled() => "settled",
            State::Settled => "rotating",
            State::Working | State::Blocked | State::Paused => "working",
        }
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let context = args.target.connect().await?;
    if let Some(name) = &args.cluster {
        let status = Status::load(&context, name, remote::record(&context, name).await?).await?;
        match args.format {
            Format::Text => output::data(render::status::cluster(&status, Timestamp::now()))?,
            Format::Json => output::json(&status)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let names = context.store.clusters().await?;
    let each = stream::iter(&names)
        .map(async |name| Status::load(&context, name, Record::load(&context.store, name).await?).await);
    let all: Vec<Status> = each.buffered(16).try_collect().await?;
    match args.format {
        Format::Text if all.is_empty() => {
            output::message("The stack has no cluster yet. `drover apply FILE` makes one")
        }
        Format::Text => output::data(render::status::overview(&all))?,
        Format::Json => output::json(&all)?,
    }
    Ok(ExitCode::SUCCESS)
}
