//! Drover's main job, start to finish, on a local AWS: a cluster, a workload, a spot interruption, an old node.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use drover_spec::GROUP_LABEL;
use drover_tests::kubernetes::{Observer, PodLife, Score, Workload, budget, create};
use drover_tests::sandbox::{Cluster, Machine, Sandbox};
use jiff::{SignedDuration, Timestamp};
use owo_colors::OwoColorize;
use serde_json::json;

const CLUSTER: &str = "ci";
const GROUP: &str = "builds";
/// AWS gives 120 seconds, which would be most of the demo.
const WARNING_SECONDS: f64 = 30.0;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let started = Instant::now();
    heading("Deploying template.yaml to a local AWS, with `sam deploy`");
    let sandbox = Sandbox::start(&[])?;
    let cluster = sandbox.cluster(CLUSTER).await;

    heading("Creating a cluster");
    drover(&sandbox, &["apply", "examples/ci-spot.yaml"]).await?;

    heading("Running a workload on two spot nodes");
    let others = cluster.machines().await.len();
    cluster.autoscale(GROUP, 2).await;
    cluster.nodes(others + 2).await;
    let kube = cluster.kube().await;
    let workloads = [Workload::deployment("controller", 1), Workload::deployment("web", 4)]
        .map(|workload| workload.on(GROUP_LABEL, GROUP).starts_in(3.0).stops_in(1.0).grace(5));
    create(&kube, Some("default"), budget("web", json!({"maxUnavailable": 1}))).await?;
    for workload in &workloads {
        workload.create(&kube, "default").await?;
    }
    let host_of_controller = async || {
        workloads[1].ready(&kube, "default").await;
        let node = workloads[0].ready(&kube, "default").await.remove(0).spec.and_then(|spec| spec.node_name);
        let mut machines = cluster.machines().await.into_iter();
        machines.find(|machine| Some(&machine.node) == node.as_ref()).context("the controller is on no instance")
    };
    let warned = host_of_controller().await?;
    println!("controller: 1 replica. web: 4 replicas, at most 1 unavailable. A pod takes 3 s to start.");

    heading(&format!("AWS warns that it will reclaim {} in {WARNING_SECONDS} s", warned.id));
    let interrupt = async { sandbox.interrupt(&[&warned.id], WARNING_SECONDS).await };
    watch_pods_leave(&cluster, &warned, interrupt).await?;
    println!("Waiting for the empty machine to go...");
    cluster.terminated(&warned.id).await;

    let old = host_of_controller().await?;
    heading(&format!("{} passes its maximum lifetime", old.id));
    let age = async {
        sandbox.age(&old.id, SignedDuration::from_hours(30 * 24)).await;
        sandbox.fire_schedule().await;
    };
    watch_pods_leave(&cluster, &old, age).await?;

    heading("Both machines are gone, and the group has its two nodes");
    cluster.terminated(&old.id).await;
    cluster.nodes(others + 2).await;
    let shows_old = async || sandbox.drover(&["status", CLUSTER]).await.stdout.contains("terminating");
    cluster.until("the status to catch up", async || !shows_old().await).await;
    drover(&sandbox, &["status", CLUSTER]).await?;
    println!("\nDone in {} s. `make sandbox` keeps the same stack up for you to try.", started.elapsed().as_secs());
    Ok(())
}

fn heading(text: &str) {
    anstream::println!("\n{}", format!("== {text}").bold());
}

async fn drover(sandbox: &Sandbox, arguments: &[&str]) -> Result<()> {
    println!("$ drover {}", arguments.join(" "));
    let status = sandbox.command("drover").args(arguments).status().await?;
    ensure!(status.success(), "drover {} failed", arguments[0]);
    Ok(())
}

/// Sets off `cause`, and reports what an observer that shares no code with Drover sees happen to the pods.
async fn watch_pods_leave(cluster: &Cluster<'_>, machine: &Machine, cause: impl Future<Output = ()>) -> Result<()> {
    let observer = Observer::start(&cluster.kube().await, Some("default")).await?;
    let began = Timestamp::now();
    cause.await;
    let is_there = |pod: &PodLife| pod.node.as_ref() == Some(&machine.node);
    let emptied = async || observer.score().await.pods.iter().all(|pod| !is_there(pod) || pod.gone.is_some());
    cluster.until("the node to empty", emptied).await;
    let Score { pods, outage_seconds, replica_seconds_lost, budget_breaches, .. } = observer.recovered().await;

    let after = |moment: Option<Timestamp>| {
        moment.map_or("never".into(), |moment| format!("{:.1} s", moment.duration_since(began).as_secs_f64()))
    };
    let mut successors: Vec<_> = pods.iter().filter(|pod| pod.ready > Some(began)).collect();
    successors.sort_by_key(|pod| pod.ready);
    let mut leavers: Vec<_> = pods.iter().filter(|pod| is_there(pod)).collect();
    leavers.sort_by_key(|pod| pod.signalled);
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["POD", "SUCCESSOR", "SUCCESSOR READY", "TOLD TO STOP", "GONE"]);
    for pod in leavers {
        let successor = successors.iter().position(|new| new.app == pod.app).map(|index| successors.remove(index));
        let name = successor.map_or("none", |new| &new.name);
        let times = [successor.and_then(|new| new.ready), pod.signalled, pod.gone].map(after);
        table.add_row([pod.name.clone(), name.into()].into_iter().chain(times));
    }
    println!("{table}");
    println!(
        "Outage: {outage_seconds:.1} s. Replica-seconds lost: {replica_seconds_lost:.1}. Budgets breached: {}.",
        budget_breaches.len()
    );
    Ok(())
}
