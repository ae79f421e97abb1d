//! Replaces 30 nodes at a budget of 10%: by `drover rotate`, and in batches as kOps does, with `kubectl drain`.
//!
//! Every delay is a fifth of a realistic one. The time that the tools themselves take is not scaled.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use drover_tests::kubernetes::{Observer, Workload, installed_tools};
use drover_tests::sandbox::{Cluster, Machine, Sandbox};
use futures::future::try_join_all;
use serde_json::json;

const NAMESPACE: &str = "default";
const NODES: usize = 30;
const BUDGET: usize = 3;
const APPS: usize = 60;

const SCALE: f64 = 0.2;
const BOOT: f64 = 90.0 * SCALE;
const POD_START: f64 = 20.0 * SCALE;
const POD_STOP: f64 = 10.0 * SCALE;
/// kOps waits 5 s after a drain; then 15 s after terminating, and 10 s between two validations.
const AFTER_DRAIN: f64 = 5.0 * SCALE;
const AFTER_TERMINATION: f64 = 25.0 * SCALE;

/// Prints a row for each way, and returns whether the targets were met.
pub async fn run(only: &[String]) -> Result<bool> {
    ensure!(only.iter().all(|name| ["drover", "batches"].contains(&name.as_str())), "the scenes are: drover, batches");
    let wants = |scene: &str| only.is_empty() || only.iter().any(|name| name == scene);
    let sandbox = Sandbox::start(&[])?;
    let cluster = sandbox.cluster("fleet").await;
    let group = format!("{{name: main, instanceTypes: [m5.xlarge], minSize: {NODES}, maxSize: {}}}", 2 * NODES);
    cluster.settle(&cluster.spec(&format!("nodeGroups: [{group}]"))).await;
    cluster.nodes(NODES).await;
    let client = cluster.kube().await;
    let apps =
        (0..APPS).map(|index| Workload::deployment(&format!("app{index}"), 1).starts_in(POD_START).stops_in(POD_STOP));
    for app in apps.clone() {
        app.create(&client, NAMESPACE).await?;
    }
    for app in apps {
        app.ready(&client, NAMESPACE).await;
    }
    sandbox.set_delays(json!({"boot": BOOT, "wait_scale": SCALE})).await;

    let floor = floor();
    println!(
        "| Way | Seconds | Of the floor | Replica-seconds lost |\n|---|--:|--:|--:|\n| floor | {floor:.0} | 1.00 | |"
    );
    let measure = async |way: &str| {
        if !wants(way) {
            return Ok(None);
        }
        let (old, observer) = (cluster.nodes(NODES).await, Observer::start(&client, Some(NAMESPACE)).await?);
        let began = Instant::now();
        if way == "drover" {
            rotate(&cluster, old).await
        } else {
            in_batches(&cluster, old).await?
        }
        let (seconds, lost) = (began.elapsed().as_secs_f64(), observer.recovered().await.replica_seconds_lost);
        println!("| {way} | {seconds:.0} | {:.2} | {lost:.0} |", seconds / floor);
        anyhow::Ok(Some((seconds, lost)))
    };
    let (ours, baseline) = (measure("drover").await?, measure("batches").await?.map(|(seconds, _)| seconds));
    let Some((seconds, lost)) = ours else { return Ok(true) };
    if let Some(baseline) = baseline {
        println!("\n{:.2} times as fast as batches; the floor allows {:.2}.", baseline / seconds, baseline / floor);
    }
    let is_fast = baseline.is_none_or(|baseline| baseline >= 2.0 * seconds || baseline < 2.0 * floor);
    Ok(lost == 0.0 && seconds <= 1.2 * floor && is_fast)
}

/// The time with no overhead at all: one replacement first, then twice the budget in extra machines, and no more
/// drains at once than the budget.
fn floor() -> f64 {
    let mut may_launch = [BOOT; 2 * BUDGET];
    may_launch[0] = 0.0;
    let mut may_drain = [0.0_f64; BUDGET];
    let mut end = 0.0;
    for _ in 0..NODES {
        may_launch.sort_by(f64::total_cmp);
        may_drain.sort_by(f64::total_cmp);
        end = (may_launch[0] + BOOT).max(may_drain[0]) + POD_START + POD_STOP;
        (may_launch[0], may_drain[0]) = (end, end);
    }
    end
}

/// Like the baseline, it ends when the last old instance is told to terminate.
async fn rotate(cluster: &Cluster<'_>, old: Vec<Machine>) {
    cluster.sandbox.drover(&["rotate", &cluster.name]).await.success();
    let remains = |machine: &Machine| machine.in_service() && old.iter().any(|it| it.id == machine.id);
    cluster.until("the old nodes to go", async || !cluster.machines().await.iter().any(remains)).await;
}

async fn in_batches(cluster: &Cluster<'_>, old: Vec<Machine>) -> Result<()> {
    let kubeconfig = cluster.sandbox.dir().join("batches.kubeconfig");
    std::fs::write(&kubeconfig, cluster.access().await.kubeconfig(None).to_string())?;
    let autoscaling = aws_sdk_autoscaling::Client::new(&cluster.aws);
    let pause = |seconds| tokio::time::sleep(Duration::from_secs_f64(seconds));
    for (index, batch) in old.chunks(BUDGET).enumerate() {
        pause(if index == 0 { 0.0 } else { AFTER_TERMINATION }).await;
        cluster.autoscale("main", (NODES + BUDGET) as i32).await;
        cluster.nodes(NODES + BUDGET).await;
        let drain = async |machine: &Machine| {
            let mut kubectl = cluster.sandbox.command(installed_tools().join("kubectl"));
            let output = kubectl
                .env("KUBECONFIG", &kubeconfig)
                .args(["drain", &machine.node, "--ignore-daemonsets"])
                .output()
                .await?;
            ensure!(output.status.success(), "kubectl failed: {}", String::from_utf8_lossy(&output.stderr));
            pause(AFTER_DRAIN).await;
            let terminate = autoscaling.terminate_instance_in_auto_scaling_group().instance_id(&machine.id);
            terminate.should_decrement_desired_capacity(true).send().await?;
            Ok(())
        };
        try_join_all(batch.iter().map(drain)).await?;
    }
    Ok(())
}
