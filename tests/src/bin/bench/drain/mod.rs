//! `drover drain --deadline 120s` beside `kubectl drain`, each on a fresh control plane, scored by the observer.

mod scenes;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_tests::kubernetes::{self as k8s, ControlPlane, Observer, Score, Workload, installed_tools};
use drover_tests::sandbox::binaries;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::json;
use tokio::process::Command;

use self::scenes::{Scene, Twist};

const NAMESPACE: &str = "default";
/// Two runs of kubectl differ by about this much in what they lose.
const NOISE: f64 = 1.1;
const MEMORY_LIMIT_MIB: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Kubectl,
    Drover,
}

struct Measurement {
    seconds_to_empty: f64,
    score: Score,
    held: usize,
    peak_mib: u64,
}

/// Prints a table row for each run, and returns whether every target was met.
pub async fn run(only: &[String]) -> Result<bool> {
    let mut scenes = scenes::all();
    let names: Vec<_> = scenes.iter().map(|scene| scene.name).collect();
    ensure!(only.iter().all(|name| names.contains(&name.as_str())), "the scenes are: {}", names.join(", "));
    scenes.retain(|scene| only.is_empty() || only.iter().any(|name| name == scene.name));

    println!("| Scene | Tool | Empty (s) | Outage (s) | Replica-seconds lost | Breaches | Peak MiB | Target |");
    println!("|---|---|--:|--:|--:|--:|--:|---|");
    let mut met = true;
    for scene in &scenes {
        let mut baseline = None;
        if !matches!(scene.twist, Twist::Bystanders(_)) {
            print_row(scene, "kubectl", baseline.insert(measure(scene, Tool::Kubectl).await?), "");
        }
        let ours = measure(scene, Tool::Drover).await?;
        let missed = misses(scene, &ours, baseline.as_ref());
        met &= missed.is_empty();
        let verdict = if missed.is_empty() { "met".into() } else { format!("missed: {}", missed.join(", ")) };
        print_row(scene, "drover", &ours, &verdict);
    }
    Ok(met)
}

fn misses(scene: &Scene, ours: &Measurement, kubectl: Option<&Measurement>) -> Vec<&'static str> {
    let may_lose = kubectl.filter(|_| !scene.lossless).map_or(0.0, |it| it.score.replica_seconds_lost * NOISE);
    let may_take = kubectl.zip(scene.speed_up).map_or(120.0, |(it, factor)| it.seconds_to_empty / factor);
    let checks = [
        (ours.seconds_to_empty <= may_take, "speed"),
        (ours.score.replica_seconds_lost <= may_lose, "replica-seconds"),
        (ours.score.budget_breaches.is_empty(), "budgets"),
        (ours.held == 0, "pods left held"),
        (ours.peak_mib < MEMORY_LIMIT_MIB, "memory"),
    ];
    checks.into_iter().filter(|(met, _)| !met).map(|(_, target)| target).collect()
}

fn print_row(
    scene: &Scene,
    tool: &str,
    Measurement { seconds_to_empty, score, peak_mib, .. }: &Measurement,
    verdict: &str,
) {
    let (outage, lost, breaches) = (score.outage_seconds, score.replica_seconds_lost, score.budget_breaches.len());
    println!(
        "| {} | {tool} | {seconds_to_empty:.1} | {outage:.1} | {lost:.1} | {breaches} | {peak_mib} | {verdict} |",
        scene.name
    );
}

async fn measure(scene: &Scene, tool: Tool) -> Result<Measurement> {
    let plane = ControlPlane::temporary().await?;
    let client = plane.access.client().await?;
    let doomed = set_up(scene, &client).await?;
    let observer = Observer::start(&client, Some(NAMESPACE)).await?;

    let began = Timestamp::now();
    let drain = || run_tool(&plane, tool, &doomed);
    let peak_mib = match scene.twist {
        Twist::None | Twist::Bystanders(_) => drain().await?,
        Twist::SecondDrainer => tokio::try_join!(drain(), run_tool(&plane, Tool::Kubectl, &doomed))?.0,
        Twist::Killed(after) => {
            ensure!(tokio::time::timeout(after, drain()).await.is_err(), "the drain ended before it could be killed");
            tokio::time::sleep(after).await;
            drain().await?
        }
        Twist::LateCapacity(after) => {
            let arrive = async {
                tokio::time::sleep(after).await;
                add_nodes(&client, "spare", scene.spare_nodes).await
            };
            tokio::try_join!(drain(), arrive)?.0
        }
    };

    let score = observer.recovered().await;
    let evacuated = score.pods.iter().filter(|pod| pod.node.as_ref().is_some_and(|node| doomed.contains(node)));
    let gone = evacuated.map(|pod| pod.gone).collect::<Option<Vec<_>>>().context("a pod is still on a drained node")?;
    let seconds_to_empty = gone.into_iter().max().context("no pod had to move")?.duration_since(began).as_secs_f64();
    let held = Api::<Pod>::all(client).list(&ListParams::default().labels("drover.dev/held")).await?.items.len();
    Ok(Measurement { seconds_to_empty, score, held, peak_mib })
}

/// Starts the workloads on the doomed nodes, whose names it returns, and only then adds the spare ones.
async fn set_up(scene: &Scene, client: &Client) -> Result<Vec<String>> {
    let doomed = add_nodes(client, "doomed", scene.doomed_nodes).await?;
    for workload in &scene.workloads {
        workload.create(client, NAMESPACE).await?;
        if let Some(rule) = &scene.budget {
            k8s::create(client, Some(NAMESPACE), k8s::budget(&workload.name, rule.clone())).await?;
        }
    }
    for workload in &scene.workloads {
        workload.ready(client, NAMESPACE).await;
    }
    if !matches!(scene.twist, Twist::LateCapacity(_)) {
        add_nodes(client, "spare", scene.spare_nodes).await?;
    }
    if let Twist::Bystanders(count) = scene.twist {
        for batch in 0..count / 200 {
            let bystanders = Workload::deployment(&format!("other{batch}"), 200).on("pool", "spare");
            bystanders.create(client, "kube-public").await?;
            bystanders.ready(client, "kube-public").await;
        }
    }
    // Lets the controllers finish writing statuses, so that neither tool pays for the set-up.
    tokio::time::sleep(Duration::from_secs(2)).await;
    Ok(doomed)
}

async fn add_nodes(client: &Client, pool: &str, count: usize) -> Result<Vec<String>> {
    let add = async |index| {
        let name = format!("{pool}-{index}");
        k8s::create(client, None, k8s::node(&name, json!({"pool": pool}))).await.map(|_| name)
    };
    futures::stream::iter(0..count).map(add).buffered(8).try_collect().await
}

/// One Drover for all nodes, or one kubectl for each, since it drains its nodes one after another. Returns the
/// peak memory of all the processes, in MiB.
async fn run_tool(plane: &ControlPlane, tool: Tool, nodes: &[String]) -> Result<u64> {
    let command = |program, flags: &[&str], nodes: &[String]| {
        let mut command = Command::new(program);
        command.arg("drain").args(nodes).args(flags).env("KUBECONFIG", &plane.kubeconfig);
        command.env("KUBECACHEDIR", plane.kubeconfig.with_file_name("cache"));
        finish(command)
    };
    let processes = match tool {
        Tool::Drover => vec![command(binaries().join("drover"), &["--deadline=120s"], nodes)],
        Tool::Kubectl => nodes
            .chunks(1)
            .map(|node| command(installed_tools().join("kubectl"), &["--ignore-daemonsets"], node))
            .collect(),
    };
    Ok(try_join_all(processes).await?.into_iter().sum())
}

async fn finish(mut command: Command) -> Result<u64> {
    let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let status_file = format!("/proc/{}/status", child.id().unwrap_or_default());
    let mut ending = std::pin::pin!(child.wait_with_output());
    let mut peak_kib = 0;
    let output = loop {
        if let Ok(output) = tokio::time::timeout(Duration::from_millis(200), &mut ending).await {
            break output?;
        }
        let status = std::fs::read_to_string(&status_file).unwrap_or_default();
        let high_water =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak_kib = high_water.unwrap_or(peak_kib);
    };
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(peak_kib / 1024)
}
