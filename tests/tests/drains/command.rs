//! `drover drain`, as a program.

use std::process::Stdio;

use drover_drain::names::EXCLUDE_FROM_LOAD_BALANCERS;
use drover_drain::{Departure, NodeState, Report};
use drover_tests::kubernetes::{Workload, installed_tools};
use drover_tests::sandbox::binaries;
use insta::assert_snapshot;
use kube::ResourceExt;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::process::{Child, Command};

use crate::scene::{DRAINER, Scene, is_cordoned, plane};
use crate::setbacks::assert_restored;

async fn spawn(arguments: &[&str]) -> Child {
    let plane = plane().await;
    let kubeconfig = plane.kubeconfig.with_file_name(uuid::Uuid::new_v4().to_string());
    std::fs::write(&kubeconfig, plane.access.kubeconfig(Some(DRAINER)).to_string()).unwrap();
    let mut command = Command::new(binaries().join("drover"));
    command.arg("drain").args(arguments).env_clear().env("KUBECONFIG", kubeconfig);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

/// The exit code, standard output and standard error.
async fn finish(child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().await.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// Hides times, and the generated part of pod names, whose length also sets the width of columns.
fn steady() -> insta::Settings {
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"-[a-z0-9]{6,10}-[a-z0-9]{5}\b", "-*");
    settings.add_filter(r"\d+\.\ds", "[time]");
    settings.add_filter(r"\d{4}-\d\d-\d\dT[\d:]+Z", "[date]");
    settings.add_filter(r" {2,}", "  ");
    settings
}

#[tokio::test]
async fn progress_goes_to_standard_error_and_the_report_to_standard_output() {
    let scene = Scene::with("command", Workload::deployment("web", 1).never_ready()).await;
    let drain = spawn(&[&scene.old.name, &scene.old.name, "--deadline", "10m"]).await;
    scene.admit_successors("web", 1).await;

    let (code, report, progress) = finish(drain).await;

    assert_eq!(code, 0, "{progress}");
    assert!(progress.contains(": handed over\n") && progress.ends_with("node command-old: drained\n"), "{progress}");
    let lines: Vec<_> = report.lines().collect();
    assert!(lines[0].starts_with("command-old: drained after ") && lines[2].contains("handed over"), "{report}");
}

#[tokio::test]
async fn a_dry_run_names_what_would_block_and_changes_nothing() {
    let scene = Scene::new("dry").await;
    scene.run(Workload::deployment("web", 1)).await;
    scene.budget("web", json!({"minAvailable": 1})).await;
    scene.run(Workload::stateful_set("db", 1)).await;
    scene.budget("db", json!({"minAvailable": 1})).await;
    scene.run(Workload::deployment("cron", 1).spec(json!({"strategy": {"type": "Recreate"}}))).await;
    scene.run(Workload::bare_pod("agent")).await;
    let before = scene.old_node().await;

    let (code, blocked, _) = finish(spawn(&["dry-old", "--dry-run"]).await).await;
    let (forced_code, forced, _) = finish(spawn(&["dry-old", "--dry-run", "--deadline=2m"]).await).await;

    assert_eq!((code, forced_code), (1, 0));
    steady().bind(|| assert_snapshot!(blocked + &forced));
    assert_eq!(scene.old_node().await, before);
}

#[tokio::test]
async fn a_timeout_names_the_blocker_and_leaves_a_cordon_that_can_be_undone() {
    let scene = Scene::with("timeout", Workload::stateful_set("db", 1)).await;
    scene.budget("db", json!({"minAvailable": 1})).await;

    let (code, report, _) = finish(spawn(&["timeout-old", "--timeout=8s"]).await).await;

    assert_eq!(code, 1);
    steady().bind(|| assert_snapshot!(report));
    assert!(is_cordoned(&scene.old_node().await));

    assert_eq!(finish(spawn(&["timeout-old", "--undo"]).await).await.0, 0);
    let node = scene.old_node().await;
    assert!(!is_cordoned(&node) && !node.labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS));
}

#[tokio::test]
async fn an_interrupt_hands_pods_back_and_lifts_the_cordon() {
    let scene = Scene::with("interrupt", Workload::deployment("web", 1).never_ready()).await;
    let original = scene.pods("web").await.remove(0);
    let drain = spawn(&["interrupt-old", "--format=json"]).await;
    scene.successors("web", 1).await;

    kill(Pid::from_raw(drain.id().unwrap().try_into().unwrap()), Signal::SIGINT).unwrap();
    let (code, report, _) = finish(drain).await;

    let report: Report = serde_json::from_str(&report).unwrap();
    assert_eq!((code, &report.nodes[0].state), (1, &NodeState::Withdrawn));
    assert_restored(&scene, &original).await;
    assert!(!is_cordoned(&scene.old_node().await));
}

#[tokio::test]
async fn a_drain_that_was_killed_is_finished_by_the_next() {
    let scene = Scene::with("killed", Workload::deployment("web", 1).never_ready()).await;
    let observer = scene.observe().await;
    let mut first = spawn(&["killed-old"]).await;
    scene.successors("web", 1).await;
    first.kill().await.unwrap();
    scene.admit_successors("web", 1).await;

    let (code, report, _) = finish(spawn(&["killed-old", "--format=json"]).await).await;

    let report: Report = serde_json::from_str(&report).unwrap();
    assert_eq!((code, report.nodes[0].pods[0].departure), (0, Some(Departure::HandedOver)));
    assert_eq!(observer.recovered().await.replica_seconds_lost, 0.0);
}

#[tokio::test]
async fn kubectl_can_drain_a_pod_that_was_left_held() {
    let scene = Scene::with("kubectl", Workload::deployment("web", 1).never_ready()).await;
    let mut ours = spawn(&["kubectl-old"]).await;
    scene.successors("web", 1).await;
    ours.kill().await.unwrap();

    let kubeconfig = &plane().await.kubeconfig;
    let mut kubectl = Command::new(installed_tools().join("kubectl"));
    kubectl
        .args(["drain", "kubectl-old"])
        .env_clear()
        .env("KUBECONFIG", kubeconfig)
        .env("HOME", kubeconfig.parent().unwrap());
    let output = kubectl.output().await.unwrap();

    assert!(output.status.success(), "{output:?}");
    assert!(scene.held().await.is_empty());
}

#[tokio::test]
async fn a_malformed_kubeconfig_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "users: [{name: me, user: {token: hunter2}\n").unwrap();

    let (code, _, message) = finish(spawn(&["any", "--kubeconfig", file.path().to_str().unwrap()]).await).await;

    assert!(code == 2 && message.contains("malformed") && !message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn bad_input_exits_2_and_touches_no_node() {
    let scene = Scene::new("typo").await;
    let mut transcript = String::new();
    for arguments in [
        &["typo-old", "typo-odl"][..],
        &["typo-old", "--deadline=soon"],
        &["typo-old", "--timeout=-1s"],
        &["typo-old", "--deadline=2m", "--timeout=1m"],
        &["typo-old", "--context=elsewhere"],
        &["typo-old", "--kubeconfig=/no/such/file"],
    ] {
        let (code, output, message) = finish(spawn(arguments).await).await;
        assert_eq!((code, output.as_str()), (2, ""), "{message}");
        transcript += &format!("$ drover drain {}\n{}\n", arguments.join(" "), message.lines().next().unwrap());
    }

    assert_snapshot!(transcript);
    assert!(!is_cordoned(&scene.old_node().await));
}
