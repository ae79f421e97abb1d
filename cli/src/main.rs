//! The `drover` command line.

// The SDK's futures nest deeply.
#![recursion_limit = "256"]

mod commands;
mod follow;
mod output;
mod remote;
mod render;
mod spec_file;
mod yaml;

use std::process::ExitCode;

use clap::{
    Parser,
    builder::{Styles, styling::AnsiColor},
};

const STYLES: Styles = Styles::styled()
    .header(AnsiColor::Green.on_default().bold())
    .usage(AnsiColor::Green.on_default().bold())
    .literal(AnsiColor::Cyan.on_default().bold())
    .placeholder(AnsiColor::Cyan.on_default());

/// Kubernetes clusters on AWS that stay as their specs say.
#[derive(Parser)]
#[command(name = "drover", version, styles = STYLES, after_help = "Exit status: 0 success, 1 failure or blocked, 2 bad input.")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

#[tokio::main]
async fn main() -> ExitCode {
    Box::pin(Cli::parse().command.run()).await.unwrap_or_else(|error| output::report(&error))
}
