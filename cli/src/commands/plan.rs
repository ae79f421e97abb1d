//! `drover plan`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use drover_loops::review::review;
use drover_store::Record;

use crate::{
    output::{self, Format},
    remote::Target,
    render,
    spec_file::SpecFile,
};

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let file = SpecFile::read(&args.file, args.format)?;
    let parsed = file.parse()?;
    let context = args.target.connect().await?;
    let record = Record::load(&context.store, parsed.spec.name()).await?;
    let plan = review(&context, &parsed, &record).await?.map_err(|problems| file.refuse(&problems))?;
    match args.format {
        Format::Text => output::data(render::plan::text(&plan))?,
        Format::Json => output::json(&plan)?,
    }
    Ok(ExitCode::SUCCESS)
}
