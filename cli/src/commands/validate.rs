//! `drover validate`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::{
    output::{self, Format, plain},
    spec_file::SpecFile,
};

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    /// `json` prints the spec with its defaults, or its problems
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let spec = SpecFile::read(&args.file, args.format)?.parse()?.spec;
    match args.format {
        Format::Text => output::message(format_args!(
            "`{}` is a valid spec of the cluster `{}`",
            plain(args.file.display()),
            spec.name()
        )),
        Format::Json => output::json(&spec.written_out())?,
    }
    Ok(ExitCode::SUCCESS)
}
