//! One module for each command, or for a few that differ only in what they ask.

mod apply;
mod drain;
mod end;
mod operate;
mod outputs;
mod plan;
mod status;
mod validate;

use std::process::ExitCode;

use anyhow::Result;

pub use self::status::Status;

#[derive(clap::Subcommand)]
pub enum Command {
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
}

impl Command {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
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
