//! `drover plan`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use drover_loops::{Context, review::review};
use drover_resources::{Gate, Plan};
use drover_spec::Parsed;
use drover_store::Record;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    output::{self, Format, plain},
    remote::Target,
    render,
    spec_file::SpecFile,
};

const HAS_CHANGES: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The spec
    file: PathBuf,
    /// `markdown` is for a pull request
    #[arg(long, value_enum, default_value_t)]
    format: PlanFormat,
    /// Exit with 3 if there are changes, and with 1 if a step is blocked or could not be read
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum PlanFormat {
    #[default]
    Text,
    Json,
    Markdown,
}

/// A plan, with what `drover apply --plan` knows it by.
#[derive(Serialize)]
pub struct Reviewed {
    pub id: String,
    #[serde(flatten)]
    pub plan: Plan,
}

impl Reviewed {
    pub async fn new(context: &Context, file: &SpecFile, parsed: &Parsed) -> Result<Self> {
        let record = Record::load(&context.store, parsed.spec.name()).await?;
        let plan = review(context, parsed, &record).await?.map_err(|problems| file.refuse(&problems))?;
        // The number of nodes to drain moves with the autoscaler, and a review should outlive that.
        let steps = plan
            .changes()
            .map(|it| (&it.address, it.action, (!it.address.starts_with("nodes/")).then_some(&it.changes)));
        // The spec counts too, since some of its settings, such as lifetimes, are no resource's.
        let content = json!([context.stack.spec_bucket, parsed.spec, steps.collect::<Vec<_>>()]);
        Ok(Self { id: hex::encode(&Sha256::digest(content.to_string())[..8]), plan })
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let file = SpecFile::read(&args.file, if args.format == PlanFormat::Json { Format::Json } else { Format::Text })?;
    let parsed = file.parse()?;
    let (context, cluster) = (args.target.connect().await?, parsed.spec.name());
    let (reviewed, record) = futures::try_join!(Reviewed::new(&context, &file, &parsed), async {
        Ok(Record::load(&context.store, cluster).await?)
    })?;
    let Reviewed { id, plan } = &reviewed;
    let changes_resources = plan.changes().next().is_some();
    let changes_spec = record.tended_spec() != Some(&parsed.spec);
    let caveat = (changes_spec && !changes_resources).then_some(
        "The spec differs from the one in force, in settings that are no resource's, such as lifetimes and budgets.",
    );
    match args.format {
        PlanFormat::Json => output::json(&reviewed)?,
        PlanFormat::Markdown => output::data(render::plan::markdown(plan, cluster, id, caveat))?,
        PlanFormat::Text => {
            output::data(render::plan::text(plan))?;
            caveat.into_iter().for_each(output::message);
            if changes_resources || changes_spec {
                let file = plain(args.file.display());
                output::message(format_args!("To apply just this: `drover apply {file} --plan {id}`"));
            }
        }
    }
    let is_blocked = plan.steps.iter().any(|step| matches!(step.gate, Gate::Blocked(_) | Gate::Unread(_)));
    Ok(match args.exit_code {
        true if is_blocked => ExitCode::FAILURE,
        true if changes_resources || changes_spec => HAS_CHANGES.into(),
        _ => ExitCode::SUCCESS,
    })
}
