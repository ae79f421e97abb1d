//! `drover outputs`.

use std::process::ExitCode;

use anyhow::Result;
use drover_store::Inventory;

use crate::{
    output::{self, Format, plain},
    remote::{self, Target},
};

#[derive(clap::Args)]
pub struct Args {
    cluster: String,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let context = args.target.connect().await?;
    remote::record(&context, &args.cluster).await?;
    let outputs = Inventory::load(&context.store, &args.cluster).await?.outputs;
    let width = outputs.keys().map(String::len).max().unwrap_or(0);
    match args.format {
        Format::Text => outputs
            .iter()
            .try_for_each(|(name, value)| output::data(format_args!("{name:width$}  {}\n", plain(value))))?,
        Format::Json => output::json(&outputs)?,
    }
    Ok(ExitCode::SUCCESS)
}
