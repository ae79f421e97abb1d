//! Runs a Kubernetes control plane on loopback until standard input closes.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use drover_tests::kubernetes::ControlPlane;

/// Prints one JSON line with `endpoint`, `ca` and `token` once the control plane is ready.
#[derive(Parser)]
struct Arguments {
    /// The directory that holds etcd and the Kubernetes binaries
    #[arg(long)]
    tools: PathBuf,
    /// A scratch directory for data and logs
    #[arg(long)]
    dir: PathBuf,
    /// A kubeconfig file naming a service that reviews bearer tokens
    #[arg(long)]
    token_webhook: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let plane = ControlPlane::start(&arguments.tools, &arguments.dir, arguments.token_webhook.as_deref()).await?;
    println!("{}", serde_json::to_string(&plane.access)?);
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}
