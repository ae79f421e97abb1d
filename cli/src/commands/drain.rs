//! `drover drain`: the stack's own drain, on any cluster in the kubeconfig.

mod display;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use drover_drain::{Drain, Fate, NoTraffic, NodeRef, NodeState, Order, Policy, Report, Snapshot, forecast};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

use self::display::{Live, NodeForecast};
use crate::output::{self, Format, bad_input};

#[derive(clap::Args)]
pub struct Args {
    /// The nodes to empty
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
    /// The machines die after this long. Pods still blocked are deleted in time to stop gracefully
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    deadline: Option<SignedDuration>,
    /// Give up after this long, and hand held pods back. The nodes stay cordoned
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "deadline")]
    timeout: Option<SignedDuration>,
    /// Change nothing: say what would happen to each pod, and what would block
    #[arg(long)]
    dry_run: bool,
    /// Return the nodes to service: hand held pods back, and lift Drover's own cordon and load balancer exclusion
    #[arg(long, conflicts_with_all = ["deadline", "timeout", "dry_run", "no_handover", "job_timeout", "stateful_set_settle"])]
    undo: bool,
    /// Evict Deployment pods without starting their successors first
    #[arg(long)]
    no_handover: bool,
    /// How long Job pods and bare pods may run on [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "deadline")]
    job_timeout: Option<SignedDuration>,
    /// How long a StatefulSet must have been whole before its next member moves
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "deadline")]
    stateful_set_settle: Option<SignedDuration>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long)]
    context: Option<String>,
    /// How to print the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    let sensible = |it: &SignedDuration| !it.is_negative() && it.as_hours() < 24 * 365;
    text.parse().ok().filter(sensible).ok_or("expected a duration such as `120s`, `10m` or `1h30m`")
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let started = Timestamp::now();
    let client = connect(&args).await?;
    let default = Policy::default();
    let policy = Policy {
        handover: !args.no_handover,
        finish_within: args.job_timeout.unwrap_or(default.finish_within),
        settle: args.stateful_set_settle.unwrap_or(default.settle),
        ..default
    };
    let order = |node| Order {
        deadline: args.deadline.map(|limit| started + limit),
        give_up_at: args.timeout.map(|limit| started + limit),
        withdrawn: args.undo,
        policy,
        ..Order::new(node, "drover drain", started)
    };
    let orders: Vec<_> = find_nodes(&client, &args.nodes).await?.into_iter().map(order).collect();

    let succeeded = if args.dry_run {
        dry_run(&client, &orders, args.format).await?
    } else {
        let expected = orders.len();
        let report = drain(client, orders, started).await?;
        match args.format {
            Format::Text => output::data(display::report(&report))?,
            Format::Json => output::json(&report)?,
        }
        let goal = if args.undo { NodeState::Withdrawn } else { NodeState::Drained };
        let reached = report.nodes.iter().filter(|node| node.state == goal || node.state == NodeState::Gone);
        reached.count() == expected && report.still_held.is_empty()
    };
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn connect(args: &Args) -> Result<Client> {
    let unusable = |error| match error {
        // The parser's message quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => bad_input("the kubeconfig is malformed", "`kubectl config view` shows where"),
        error => bad_input(format!("cannot use the kubeconfig: {error}"), "check `--kubeconfig` and `--context`"),
    };
    let file = args.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)?;
    let options = KubeConfigOptions { context: args.context.clone(), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?;
    config.default_retry = false;
    Client::try_from(config).context("cannot sign in to the cluster")
}

/// Pins each name to the node that has it now. One unknown name stops everything, before any node is touched.
async fn find_nodes(client: &Client, names: &[String]) -> Result<Vec<NodeRef>> {
    let listed = Api::<Node>::all(client.clone())
        .list_metadata(&Default::default())
        .await
        .context("cannot list the cluster's nodes")?;
    let find = |name: &String| {
        let node = listed.iter().find(|node| node.metadata.name.as_ref() == Some(name));
        let unknown = || bad_input(format!("the cluster has no node `{name}`"), "`kubectl get nodes` lists them");
        node.map(NodeRef::of).ok_or_else(unknown)
    };
    names.iter().unique().map(find).collect()
}

/// Returns whether nothing would block.
async fn dry_run(client: &Client, orders: &[Order], format: Format) -> Result<bool> {
    let (snapshot, now) = (Snapshot::read(client).await?, Timestamp::now());
    let foretell =
        |order: &Order| NodeForecast { node: order.node.name.clone(), pods: forecast(&snapshot, order, now) };
    let nodes: Vec<_> = orders.iter().map(foretell).collect();
    match format {
        Format::Text => output::data(display::forecasts(&nodes))?,
        Format::Json => output::json(&serde_json::json!({"nodes": nodes}))?,
    }
    Ok(!nodes.iter().flat_map(|node| &node.pods).any(|pod| matches!(pod.fate, Fate::Blocked(_))))
}

/// The first interrupt calls the drain off, which takes a moment. The second leaves at once.
async fn drain(client: Client, orders: Vec<Order>, started: Timestamp) -> Result<Report> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut live = Live::new(started);
    let (progress, mut changes) = mpsc::unbounded_channel();
    let (ordering, orders) = watch::channel(orders);
    let holder = format!("drover-drain-{}", uuid::Uuid::new_v4());
    let mut drain =
        std::pin::pin!(Drain { holder, progress: Some(progress), ..Drain::new(client) }.run(orders, &NoTraffic));
    loop {
        tokio::select! {
            biased;
            Some(change) = changes.recv() => {
                live.show(change);
                continue;
            }
            report = &mut drain => {
                std::iter::from_fn(|| changes.try_recv().ok()).for_each(|change| live.show(change));
                return Ok(report?);
            }
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        let first = !ordering.send_replace(Vec::new()).is_empty();
        anyhow::ensure!(first, "interrupted again; the next drain of these nodes resumes any pod that is still held");
        live.say("Calling off the drain and handing pods back");
    }
}
