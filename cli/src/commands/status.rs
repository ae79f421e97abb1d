//! `drover status`.

use std::{
    io::{Write, stdout},
    process::ExitCode,
    time::Duration,
};

use anstream::{AutoStream, ColorChoice, adapter::strip_str};
use anyhow::Result;
use drover_loops::Context;
use drover_nodes::status::{Drains, Roster};
use drover_store::{Inventory, Pause, Record, Refused, Stage, State, Upload};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use terminal_size::{Height, terminal_size_of};

use crate::{
    output::{self, Format},
    remote::{self, Target},
    render,
};

const WATCH_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Show this cluster in full [default: a line for each]
    cluster: Option<String>,
    /// Keep it up to date until interrupted
    #[arg(long, short)]
    watch: bool,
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

/// What one look at the stack shows.
#[derive(Serialize)]
#[serde(untagged)]
enum View {
    One(Box<Status>),
    All(Vec<Status>),
}

impl View {
    async fn load(context: &Context, cluster: Option<&str>) -> Result<Self> {
        if let Some(name) = cluster {
            return Ok(Self::One(Status::load(context, name, remote::record(context, name).await?).await?.into()));
        }
        let names = context.store.clusters().await?;
        let each = stream::iter(&names)
            .map(async |name| Status::load(context, name, Record::load(&context.store, name).await?).await);
        Ok(Self::All(each.buffered(16).try_collect().await?))
    }

    fn text(&self) -> String {
        match self {
            Self::One(status) => render::status::cluster(status, Timestamp::now(), render::width()),
            Self::All(all) if all.is_empty() => "The stack has no cluster yet. `drover apply FILE` makes one\n".into(),
            Self::All(all) => render::status::overview(all, render::width()),
        }
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (context, cluster) = (args.target.connect().await?, args.cluster.as_deref());
    let view = View::load(&context, cluster).await?;
    match (args.format, &view) {
        _ if args.watch => return watch(&context, cluster, args.format, view).await,
        (Format::Text, View::All(all)) if all.is_empty() => output::message(view.text().trim_end()),
        (Format::Text, _) => output::data(view.text())?,
        (Format::Json, _) => output::json(&view)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Redraws a terminal. Anything else gets each new state in turn, as text or as one line of JSON.
async fn watch(context: &Context, cluster: Option<&str>, format: Format, mut view: View) -> Result<ExitCode> {
    let (mut printed, mut failure) = (String::new(), None);
    loop {
        let state = serde_json::to_string(&view)?;
        match (format, terminal_size_of(stdout())) {
            (Format::Text, Some((_, Height(rows)))) => redraw(&view.text(), failure.as_deref(), rows.into())?,
            _ if failure.is_some() => failure.iter().for_each(output::message),
            _ if state == printed => {}
            (Format::Text, None) => output::data(format_args!("{}\n", view.text()))?,
            (Format::Json, _) => output::data(format_args!("{state}\n"))?,
        }
        printed = state;
        tokio::time::sleep(WATCH_EVERY).await;
        match View::load(context, cluster).await {
            Ok(fresh) => (view, failure) = (fresh, None),
            Err(error) => failure = Some(output::plain(format_args!("cannot refresh: {error:#}"))),
        }
    }
}

/// Writes over the last frame, which flickers less than clearing the screen.
fn redraw(text: &str, failure: Option<&str>, rows: usize) -> Result<()> {
    const HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[2K";
    const CLEAR_BELOW: &str = "\x1b[J";
    let room = rows.saturating_sub(3);
    let footer = match (failure, text.lines().count().saturating_sub(room)) {
        (Some(failure), _) => failure.into(),
        (None, 0) => "Watching. Ctrl-C ends it".into(),
        (None, hidden) => format!("{hidden} more lines. Ctrl-C ends it"),
    };
    let lines = text.lines().take(room).chain(["", &footer]).map(|line| format!("{CLEAR_LINE}{line}")).join("\n");
    // The cursor must move even where colour is turned off.
    let coloured = AutoStream::choice(&stdout()) != ColorChoice::Never;
    let lines =
        if coloured { lines } else { lines.lines().map(|line| format!("{CLEAR_LINE}{}", strip_str(line))).join("\n") };
    Ok(writeln!(stdout(), "{HOME}{lines}{CLEAR_BELOW}")?)
}
