//! Spot warnings through the deployed stack, in an account whose Lambda concurrency is 10.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use drover_nodes::status::Drains;
use drover_tests::kubernetes::{self as k8s, Observer, Workload};
use drover_tests::sandbox::{Cluster, Machine, Sandbox, repository};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

const NAMESPACE: &str = "default";
const NODES: usize = 200;
const SPARE_NODES: usize = 12;
const APPS: usize = 50;
const REPLICAS: usize = 20;
const BLOCKED_CLUSTERS: usize = 12;
const SINGLE_WARNINGS: usize = 5;

/// Prints each figure beside its target, and returns whether all were met.
pub async fn run(only: &[String]) -> Result<bool> {
    ensure!(only.iter().all(|name| ["mass", "single"].contains(&name.as_str())), "the scenes are: mass, single");
    let wants = |scene: &str| only.is_empty() || only.iter().any(|name| name == scene);
    let sandbox = Sandbox::start(&[])?;
    println!("| Measure | Result | Limit | |\n|---|--:|--:|---|");
    let mut figures = Vec::new();
    if wants("mass") {
        figures.extend(mass(&sandbox).await?);
    }
    if wants("single") {
        figures.extend(single(&sandbox).await?);
    }
    let met = |(what, result, limit): Figure| {
        let verdict = limit.map_or("", |limit| if result <= limit { "met" } else { "missed" });
        println!("| {what} | {result:.2} | {} | {verdict} |", limit.map(|it| it.to_string()).unwrap_or_default());
        verdict != "missed"
    };
    Ok(figures.into_iter().map(met).collect_vec().into_iter().all(|met| met))
}

/// What was measured, the result, and the most that it may be.
type Figure = (&'static str, f64, Option<f64>);

async fn mass(sandbox: &Sandbox) -> Result<Vec<Figure>> {
    let cluster = sandbox.cluster("storm").await;
    let groups = format!(
        "nodeGroups:
  - {{name: doomed, spot: true, instanceTypes: [m5.large], minSize: {NODES}, maxSize: {NODES}}}
  - {{name: spare, instanceTypes: [m5.4xlarge], minSize: 0, maxSize: {SPARE_NODES}}}"
    );
    cluster.settle(&cluster.spec(&groups)).await;
    let (doomed, client) = (cluster.nodes(NODES).await, cluster.kube().await);
    for index in 0..APPS {
        let app = Workload::deployment(&format!("app{index}"), REPLICAS).starts_in(5.0).stops_in(1.0);
        app.create(&client, NAMESPACE).await?;
        k8s::create(&client, Some(NAMESPACE), k8s::budget(&app.name, json!({"maxUnavailable": 2}))).await?;
    }
    for index in 0..APPS {
        Workload::deployment(&format!("app{index}"), REPLICAS).ready(&client, NAMESPACE).await;
    }
    cluster.autoscale("spare", SPARE_NODES as i32).await;
    cluster.nodes(NODES + SPARE_NODES).await;
    let observer = Observer::start(&client, Some(NAMESPACE)).await?;
    real_time(&cluster).await;

    let warned = Timestamp::now();
    let delays = warn(&cluster, &doomed, true).await?;
    let is_doomed = |node: &Option<String>| doomed.iter().any(|machine| Some(&machine.node) == node.as_ref());
    let drained = async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let reports = Drains::load(&cluster.store, &cluster.name).await.ok()?.reports;
        (reports.iter().filter(|report| report.state.is_done()).count() == NODES).then_some(())
    };
    cluster.eventually("every node to be drained", drained).await;
    let score = observer.recovered().await;
    let signals = score.pods.iter().filter(|pod| is_doomed(&pod.node)).map(|pod| pod.signalled);
    let last_signal = signals
        .collect::<Option<Vec<_>>>()
        .and_then(|all| all.into_iter().max())
        .context("a pod was never told to stop")?;
    Ok(vec![
        ("200 warnings: slowest cordon (s)", delays[NODES - 1], Some(10.0)),
        ("200 warnings: median cordon (s)", delays[NODES / 2], None),
        (
            "200 warnings: last of 1,000 pods told to stop (s)",
            last_signal.duration_since(warned).as_secs_f64(),
            Some(120.0),
        ),
        ("200 warnings: replica-seconds lost", score.replica_seconds_lost, None),
        ("200 warnings: budget breaches", score.budget_breaches.len() as f64, None),
        ("200 warnings: peak memory of `drain` (MB)", sandbox.peak_memory("drain").await as f64 / 1e6, Some(256.0)),
    ])
}

async fn single(sandbox: &Sandbox) -> Result<Vec<Figure>> {
    let start = async |name: String, kind: &str, size: usize| {
        let cluster = sandbox.cluster(&name).await;
        let group = format!(
            "{{name: main, type: {kind}, instanceTypes: [m5.large], minSize: 0, initialSize: {size}, maxSize: {size}}}"
        );
        cluster.settle(&cluster.spec(&format!("nodeGroups: [{group}]"))).await;
        let machines = cluster.nodes(size).await;
        (cluster, machines)
    };
    let (cluster, machines) = start("single".into(), "managed", 2 * SINGLE_WARNINGS).await;
    let slowest = async |machines: &[Machine]| {
        real_time(&cluster).await;
        let mut slowest = 0.0_f64;
        for machine in machines.chunks(1) {
            slowest = slowest.max(warn(&cluster, machine, false).await?[0]);
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
        anyhow::Ok(slowest)
    };
    let alone = slowest(&machines[..SINGLE_WARNINGS]).await?;

    // Each of the others is held by our terminate hook, behind a budget that never yields.
    let mut others = Vec::new();
    for index in 0..BLOCKED_CLUSTERS {
        let (other, _) = start(format!("blocked{index}"), "asg", 1).await;
        let (client, app) = (other.kube().await, Workload::deployment("stubborn", 1));
        app.create(&client, NAMESPACE).await?;
        k8s::create(&client, Some(NAMESPACE), k8s::budget(&app.name, json!({"maxUnavailable": 0}))).await?;
        app.ready(&client, NAMESPACE).await;
        others.push(other);
    }
    for other in &others {
        other.autoscale("main", 0).await;
    }
    for other in &others {
        let is_blocked = |drains: Drains| drains.reports.iter().any(|report| report.blockers().next().is_some());
        other
            .until("a blocked drain", async || Drains::load(&other.store, &other.name).await.is_ok_and(is_blocked))
            .await;
    }
    let crowded = slowest(&machines[SINGLE_WARNINGS..]).await?;
    Ok(vec![
        ("One warning: slowest cordon of 5 (s)", alone, Some(1.0)),
        ("One warning beside 12 blocked clusters: slowest cordon of 5 (s)", crowded, Some(1.0)),
    ])
}

async fn real_time(cluster: &Cluster<'_>) {
    cluster.until("the loops to end", async || cluster.loops().await.is_empty()).await;
    cluster.sandbox.set_delays(json!({"wait_scale": 1})).await;
    cluster.sandbox.cap_concurrency(10).await;
}

/// Queues a warning for each machine, and returns the seconds from each to its cordon, in rising order.
///
/// With `noise`, every fourth warning comes twice, and every tenth with a stranger's and an unreadable message.
async fn warn(cluster: &Cluster<'_>, machines: &[Machine], noise: bool) -> Result<Vec<f64>> {
    let mut nodes =
        watcher(Api::<Node>::all(cluster.kube().await), watcher::Config::default()).default_backoff().boxed();
    while !matches!(nodes.try_next().await?, Some(watcher::Event::InitDone)) {}

    let sample = std::fs::read_to_string(repository().join("events/nodes/spot-warning.json"))?;
    let sample = sample.replace("2027-01-04T10:00:00Z", &format!("{:.0}", Timestamp::now()));
    let mut messages = Vec::new();
    for (index, machine) in machines.iter().enumerate() {
        let warning = (Some(&machine.node), sample.replace("i-0a1b2c3d4e5f60718", &machine.id));
        messages.extend(std::iter::repeat_n(warning, if noise && index % 4 == 0 { 2 } else { 1 }));
        if noise && index % 10 == 0 {
            messages.extend([(None, sample.clone()), (None, "{not json".into())]);
        }
    }
    let queue = aws_sdk_sqs::Client::new(&cluster.aws);
    let send = async {
        let mut sent = BTreeMap::new();
        for batch in messages.chunks(10) {
            let entry = |(id, (_, body)): (usize, &(_, String))| {
                SendMessageBatchRequestEntry::builder().id(id.to_string()).message_body(body).build()
            };
            let entries = batch.iter().enumerate().map(entry).try_collect()?;
            let now = Timestamp::now();
            batch.iter().filter_map(|(node, _)| *node).for_each(|node| _ = sent.entry(node).or_insert(now));
            queue
                .send_message_batch()
                .queue_url(cluster.sandbox.output("NoticeQueue"))
                .set_entries(Some(entries))
                .send()
                .await?;
        }
        anyhow::Ok(sent)
    };
    let watch = async {
        let mut cordoned = BTreeMap::new();
        while cordoned.len() < machines.len() {
            let event =
                tokio::time::timeout(Duration::from_secs(120), nodes.try_next()).await.context("no cordon came")??;
            if let Some(watcher::Event::Apply(node)) = event
                && node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
                && machines.iter().any(|machine| machine.node == node.name_any())
            {
                cordoned.entry(node.name_any()).or_insert(Timestamp::now());
            }
        }
        anyhow::Ok(cordoned)
    };
    let (sent, cordoned) = tokio::try_join!(send, watch)?;
    Ok(cordoned
        .iter()
        .map(|(node, at)| at.duration_since(sent[node]).as_secs_f64())
        .sorted_by(f64::total_cmp)
        .collect())
}
