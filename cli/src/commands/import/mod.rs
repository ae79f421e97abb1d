//! `drover import`.

mod cluster;
mod eksctl;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Source {
    /// Describe a running EKS cluster, so that Drover can adopt it
    Cluster(cluster::Args),
    /// Convert an eksctl file, offline, and say what became of each key
    Eksctl(eksctl::Args),
}

impl Source {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Cluster(args) => cluster::run(args).await,
            Self::Eksctl(args) => eksctl::run(&args),
        }
    }
}
