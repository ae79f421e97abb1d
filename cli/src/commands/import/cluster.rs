//! `drover import cluster`.

use std::process::ExitCode;

use anyhow::Result;
use drover_resources::Imported;
use owo_colors::OwoColorize;

use crate::{
    output::{self, Format, plain},
    remote::Target,
    render,
    yaml::{self, Comments},
};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name in EKS
    name: String,
    /// `json` prints the spec and the notes
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let context = args.target.connect().await?;
    let Imported { spec, notes } = Box::pin(drover_resources::import(&context.aws, &context.stack, &args.name)).await?;
    let text = yaml::spec(&spec, &Comments::from([(String::new(), notes.clone())]));
    if args.format == Format::Json {
        output::json(&serde_json::json!({ "spec": text, "notes": notes }))?;
        return Ok(ExitCode::SUCCESS);
    }
    output::data(text)?;
    let lead = format!("{} ", "note:".cyan().bold());
    notes.iter().for_each(|note| output::message(render::hanging(&lead, &plain(note), render::message_width())));
    Ok(ExitCode::SUCCESS)
}
