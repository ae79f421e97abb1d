//! One module for each command, or for a few that differ only in what they ask.

mod apply;
mod drain;
mod end;
mod import;
mod init;
mod kubeconfig;
mod operate;
mod outputs;
mod plan;
mod status;
mod validate;

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

pub use self::status::Status;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a spec to start from
    Init(init::Args),
    /// Print a spec for what you have already
    #[command(subcommand)]
    Import(import::Source),
    /// Print the spec's JSON Schema, for editors
    Schema,
    /// Check a spec without touching AWS
    Validate(validate::Args),
    /// Show what applying a spec would change
    Plan(plan::Args),
    /// Upload a spec, and follow the cluster until it settles or is blocked
    Apply(apply::Args),
    /// Show clusters, nodes, drains, and what is blocked on what
    Status(status::Args),
    /// Print a cluster's endpoint, issuer, roles, keys and groups
    Outputs(outputs::Args),
    /// Empty nodes of any cluster in the kubeconfig, starting successors first
    Drain(drain::Args),
    /// Add a cluster to your kubeconfig
    Kubeconfig(kubeconfig::Args),
    /// Replace nodes now, within their budgets
    Rotate(operate::Rotate),
    /// Stop changing a cluster, or all of them. Spot drains go on
    Pause(operate::Pause),
    /// End a pause
    Resume(operate::Resume),
    /// Leave a cluster running without Drover
    Release(end::Release),
    /// Take a cluster down
    Destroy(end::Destroy),
    /// Print a script that completes commands in your shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Init(args) => init::run(&args),
            Self::Import(source) => source.run().await,
            Self::Kubeconfig(args) => kubeconfig::run(args).await,
            Self::Completions { shell } => completions(shell),
            Self::Schema => crate::output::json(&drover_spec::editor_schema()).map(|()| ExitCode::SUCCESS),
            Self::Validate(args) => validate::run(&args),
            Self::Plan(args) => plan::run(args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Outputs(args) => outputs::run(args).await,
            Self::Drain(args) => drain::run(args).await,
            Self::Rotate(args) => args.run().await,
            Self::Pause(args) => args.run().await,
            Self::Resume(args) => args.run().await,
            Self::Release(args) => args.run().await,
            Self::Destroy(args) => args.run().await,
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Cli::command(), "drover", &mut script);
    crate::output::data(String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
}
