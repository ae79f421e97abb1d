//! `drover destroy` and `release`.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::Result;
use drover_store::{Command, End};

use crate::{
    follow::follow,
    output::{self, Format, bad_input},
    remote::{self, Target},
};

#[derive(clap::Args)]
pub struct Release {
    cluster: String,
    /// The cluster's name again, in place of typing it at the prompt
    #[arg(long, value_name = "CLUSTER")]
    confirm: Option<String>,
    /// Return once the request is on record
    #[arg(long)]
    no_wait: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Destroy {
    /// Also delete the control plane's logs and, after 30 days, the key that Drover made
    #[arg(long)]
    delete_data: bool,
    #[command(flatten)]
    common: Release,
}

impl Destroy {
    pub async fn run(self) -> Result<ExitCode> {
        let data = if self.delete_data { "its logs and its key too" } else { "but not its logs or its key" };
        let warning =
            format!("This deletes the cluster with its nodes, pods and load balancers, {data}. Volumes stay.");
        self.common.end(End::Destroy { delete_data: self.delete_data }, &warning).await
    }
}

impl Release {
    pub async fn run(self) -> Result<ExitCode> {
        self.end(End::Release, "The cluster keeps running, but Drover no longer drains, rotates or repairs it.").await
    }

    async fn end(self, how: End, warning: &str) -> Result<ExitCode> {
        let (context, cluster) = (self.target.connect().await?, &self.cluster);
        remote::record(&context, cluster).await?;
        let hint = format!("pass `--confirm {cluster}`");
        let typed = match self.confirm {
            Some(name) => name,
            None if std::io::stdin().is_terminal() => {
                let stack = &context.stack;
                output::message(format_args!(
                    "{warning}\nType the name of `{cluster}`, in {} of account {}, to go on:",
                    stack.region, stack.account
                ));
                std::io::stdin().lines().next().transpose()?.unwrap_or_default()
            }
            None => return Err(bad_input("this needs a confirmation, and there is no terminal to ask on", hint)),
        };
        if typed.trim() != cluster {
            return Err(bad_input(format!("`{typed}` is not the cluster's name, so nothing was done"), hint));
        }
        let request = remote::request(&context, Some(cluster), Command::End(how)).await?;
        if self.no_wait {
            let message = format!("On record. `drover status {cluster}` shows its progress");
            return self.format.done(message, &serde_json::json!({ "revision": request }));
        }
        follow(&context, cluster, &request, self.format).await
    }
}
