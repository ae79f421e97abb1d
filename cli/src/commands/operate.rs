//! `drover rotate`, `pause` and `resume`.

use std::process::ExitCode;

use anyhow::Result;
use drover_nodes::status::Roster;
use drover_spec::Duration;
use drover_store::{Command, Record, Selection};
use jiff::Timestamp;
use serde_json::json;

use crate::{
    output::{self, Format, bad_input, plain},
    remote::{self, Target},
    render::short_name,
};

#[derive(clap::Args)]
pub struct Rotate {
    cluster: String,
    /// Only the nodes of this group
    #[arg(long, group = "which")]
    group: Option<String>,
    /// Only this node, by name or instance ID
    #[arg(long, group = "which")]
    node: Option<String>,
    /// Undo the rotation under way: hand pods back, uncordon, and give back added nodes
    #[arg(long, group = "which")]
    cancel: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Rotate {
    pub async fn run(self) -> Result<ExitCode> {
        let (context, cluster) = (self.target.connect().await?, &self.cluster);
        let record = remote::record(&context, cluster).await?;
        let look = format!("`drover status {cluster}` lists its groups and nodes");
        let command = match (self.group, self.node) {
            _ if self.cancel => Command::CancelRotation,
            (Some(group), _)
                if record
                    .tended_spec()
                    .is_some_and(|spec| !spec.is_existing() && spec.groups().iter().all(|it| it.name != group)) =>
            {
                return Err(bad_input(format!("`{cluster}` has no group `{group}`"), look));
            }
            (Some(group), _) => Command::Rotate(Selection::Group(group)),
            (_, Some(node)) => {
                // The roster is as old as the last pass, so a node that it lacks may still be real.
                let roster = Roster::load(&context.store, cluster).await?;
                let is_named = |name: &String| *name == node || short_name(name) == node;
                let known = roster.nodes().find(|it| it.instance == node || it.node.as_ref().is_some_and(is_named));
                if known.is_none() {
                    output::message(format_args!(
                        "`{}` was not among the nodes at the last check; if it is not one, nothing happens",
                        plain(&node)
                    ));
                }
                Command::Rotate(Selection::Node(known.map_or(node, |it| it.instance.clone())))
            }
            (None, None) => Command::Rotate(Selection::All),
        };
        let request = remote::request(&context, Some(cluster), command).await?;
        let done = if self.cancel { "Cancelled" } else { "Asked for the rotation" };
        self.format
            .done(format!("{done}. `drover status {cluster}` shows its progress"), &json!({ "request": request }))
    }
}

#[derive(clap::Args)]
pub struct Pause {
    /// [default: every cluster of the stack]
    cluster: Option<String>,
    /// Why, for whoever reads the status
    #[arg(long)]
    reason: String,
    /// When the pause ends by itself
    #[arg(long = "for", value_name = "DURATION", default_value = "24h")]
    length: Duration,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Pause {
    pub async fn run(self) -> Result<ExitCode> {
        let context = self.target.connect().await?;
        let until = Timestamp::now() + self.length.0;
        let pause = drover_store::Pause { reason: self.reason, until };
        let request = remote::request(&context, self.cluster.as_deref(), Command::Pause(pause)).await?;
        let message = format!("Paused for {}. Nodes that AWS takes away are still drained", self.length);
        self.format.done(message, &json!({ "request": request, "until": until }))
    }
}

#[derive(clap::Args)]
pub struct Resume {
    /// [default: the pause of the whole stack]
    cluster: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Resume {
    pub async fn run(self) -> Result<ExitCode> {
        let context = self.target.connect().await?;
        let request = remote::request(&context, self.cluster.as_deref(), Command::Resume).await?;
        let stack_paused = Record::default().active_pause(&context.store, Timestamp::now()).await?.is_some();
        let message =
            if stack_paused { "The whole stack is still paused; `drover resume` alone ends that" } else { "Resumed" };
        self.format.done(message, &json!({ "request": request, "stackPaused": stack_paused }))
    }
}
