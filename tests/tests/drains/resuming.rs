//! Runs that stop, die or lose sight of the cluster.

use std::time::Duration;

use drover_drain::names::{HOLD, SAFE_TO_EVICT};
use drover_drain::{Departure, Drain, Error, NoTraffic, NodeState, Order, PodState, Report, Wait};
use drover_tests::kubernetes::{Workload, eventually, is_serving};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::route::{Route, unreliable_client};
use crate::scene::{Running, Scene, client_without, is_cordoned, patch, seconds};
use crate::setbacks::assert_restored;

/// A scene whose drain died while it held the one pod of `web`, which is returned as it first was.
async fn crashed(name: &str) -> (Scene, Pod) {
    let scene = Scene::with(name, Workload::deployment("web", 1).never_ready()).await;
    let original = scene.pods("web").await.remove(0);
    scene.start(scene.order()).until_waiting(1, Wait::Successor).await;
    (scene, original)
}

async fn sweep(scene: &Scene, holder: &str) -> Report {
    Running::start(Drain { holder: holder.into(), ..scene.drain() }, Vec::new(), NoTraffic).finish().await
}

async fn set_hold_to_lapse(scene: &Scene, until: Timestamp) {
    let held = scene.held().await.remove(0);
    let mut hold: Value = serde_json::from_str(&held.annotations()[HOLD]).unwrap();
    hold["until"] = json!(until);
    patch(&scene.api::<Pod>(), &held.name_any(), json!({"metadata": {"annotations": {HOLD: hold.to_string()}}})).await;
}

#[tokio::test]
async fn any_later_drain_of_the_node_resumes_a_held_pod() {
    let (scene, _) = crashed("resumed").await;
    let observer = scene.observe().await;

    let another = Drain { holder: "another".into(), ..scene.drain() };
    let mut drain = Running::start(another, vec![scene.order()], NoTraffic);
    drain.until_waiting(1, Wait::Successor).await;
    scene.admit_successors("web", 1).await;

    assert_eq!(drain.drained().await[0].departure, Some(Departure::HandedOver));
    let score = observer.recovered().await;
    assert_eq!((score.pods.len(), score.replica_seconds_lost), (2, 0.0));
}

#[tokio::test]
async fn a_sweep_hands_back_its_own_holds_at_once_and_others_when_they_lapse() {
    let (scene, original) = crashed("swept-own").await;
    assert!(sweep(&scene, &scene.name).await.swept.contains(&format!("{}/{}", scene.name, original.name_any())));
    assert_restored(&scene, &original).await;

    let (scene, original) = crashed("swept-other").await;
    assert!(sweep(&scene, "stranger").await.look_again.is_some());
    assert_eq!(scene.held().await.len(), 1);
    set_hold_to_lapse(&scene, Timestamp::now()).await;
    sweep(&scene, "stranger").await;
    assert_restored(&scene, &original).await;
}

#[tokio::test]
async fn a_sweep_finishes_a_handover_whose_successor_serves() {
    let (scene, original) = crashed("swept-ready").await;
    scene.admit_successors("web", 1).await;
    scene.until_pods("web", |pods| pods.iter().all(is_serving)).await;

    sweep(&scene, &scene.name).await;

    let left = scene.until_pods("web", |pods| pods.len() == 1).await;
    assert!(is_serving(&left[0]) && left[0].uid() != original.uid());
}

#[tokio::test]
async fn a_held_pod_whose_record_was_damaged_still_finds_its_replica_set() {
    let (scene, original) = crashed("damaged").await;
    patch(&scene.api::<Pod>(), &original.name_any(), json!({"metadata": {"annotations": {HOLD: "{"}}})).await;

    sweep(&scene, &scene.name).await;

    assert_restored(&scene, &original).await;
}

#[tokio::test]
async fn a_running_drain_renews_its_holds() {
    let (scene, _) = crashed("renewed").await;
    let soon = Timestamp::now() + seconds(25);
    set_hold_to_lapse(&scene, soon).await;

    let _drain = scene.start(scene.order());

    let until = |pod: &Pod| {
        let hold: Value = serde_json::from_str(pod.annotations().get(HOLD)?).ok()?;
        hold["until"].as_str()?.parse::<Timestamp>().ok()
    };
    scene.until_pods("web", |pods| pods.iter().any(|pod| until(pod) > Some(soon))).await;
}

#[tokio::test]
async fn a_blocked_run_ends_when_idle_and_its_report_merges_with_the_next() {
    let scene = Scene::new("passes").await;
    for app in ["early", "guarded", "vanishing"] {
        scene.run(Workload::stateful_set(app, 1)).await;
    }
    for app in ["guarded", "vanishing"] {
        scene.budget(app, json!({"maxUnavailable": 0})).await;
    }
    let order = scene.order();
    let pass = || {
        let drain = Drain { stop_when_idle: Some(Duration::from_millis(500)), ..scene.drain() };
        Running::start(drain, vec![order.clone()], NoTraffic).finish()
    };

    let mut report: Report = serde_json::from_value(json!(pass().await)).unwrap();
    assert_eq!(report.nodes[0].blockers().count(), 2);
    assert!(report.look_again.is_some());
    scene.api::<Pod>().delete("vanishing-0", &DeleteParams::default().grace_period(0)).await.unwrap();
    scene.api::<PodDisruptionBudget>().delete("guarded", &DeleteParams::default()).await.unwrap();
    report.merge(pass().await);

    let node = &report.nodes[0];
    assert_eq!(node.state, NodeState::Drained);
    let departures: Vec<_> = node.pods.iter().map(|pod| pod.departure.unwrap()).collect();
    assert_eq!(departures, [Departure::Evicted, Departure::Evicted, Departure::Other]);
    assert_eq!(node.pods[1].held_up_by, [Wait::Budget { name: "guarded".into() }]);
    assert_eq!(scene.events("default", &scene.old.name).await, ["DrainStarted", "Drained"]);
}

#[tokio::test]
async fn a_run_that_reaches_its_time_limit_leaves_pods_held_for_the_next() {
    let (scene, _) = crashed("limited").await;
    let drain = Drain { stop_at: Some(Timestamp::now() + seconds(10)), ..scene.drain() };

    let report = Running::start(drain, vec![scene.order_within(120)], NoTraffic).finish().await;

    assert_eq!(report.nodes[0].pods[0].state, PodState::Waiting(Wait::Successor));
    assert!(report.look_again.is_some());
    assert_eq!(scene.held().await.len(), 1);
}

#[tokio::test]
async fn pods_that_cannot_be_listed_are_not_taken_for_none() {
    let scene = Scene::with("blind", Workload::deployment("web", 1)).await;
    let drain = Drain { client: client_without("list", "pods").await, ..scene.drain() };

    let outcome = drain.run(watch::channel(vec![scene.order()]).1, &NoTraffic).await;

    assert!(matches!(&outcome, Err(Error::Read { kind, .. }) if kind == "pods"), "{outcome:?}");
    assert!(!is_cordoned(&scene.old_node().await));
}

#[tokio::test]
async fn a_drain_that_loses_the_api_server_says_so_and_carries_on_when_it_returns() {
    let scene = Scene::with("cut-off", Workload::deployment("web", 1).never_ready()).await;
    let (client, route) = unreliable_client().await;
    let drain = Drain { client, ..scene.drain() };
    let mut drain = Running::start(drain, vec![scene.order()], NoTraffic);
    drain.until_waiting(1, Wait::Successor).await;

    route.send(Route::Cut).unwrap();
    drain.until_node_is(&scene.old, |state| matches!(state, NodeState::Waiting(Wait::Error { .. }))).await;
    scene.admit_successors("web", 1).await;
    route.send(Route::Open).unwrap();

    assert_eq!(drain.drained().await[0].departure, Some(Departure::HandedOver));
}

#[tokio::test]
async fn a_drain_whose_watch_lags_cannot_remove_a_new_pod_with_an_old_name() {
    let scene = Scene::new("lagging").await;
    for app in ["db", "witness"] {
        scene.run(Workload::stateful_set(app, 1).annotate(SAFE_TO_EVICT, "false")).await;
    }
    scene.node("spare").await;
    let (client, route) = unreliable_client().await;
    let order = scene.order();
    let mut drain = Running::start(Drain { client, ..scene.drain() }, vec![order.clone()], NoTraffic);
    drain.until_waiting(2, Wait::Annotation { key: SAFE_TO_EVICT.into() }).await;
    let moved = async |app| {
        let elsewhere =
            |pod: &Pod| is_serving(pod) && pod.spec.as_ref().unwrap().node_name != Some(scene.old.name.clone());
        scene.until_pods(app, |pods| pods.iter().any(elsewhere)).await.remove(0)
    };

    route.send(Route::Lagging).unwrap();
    scene.api::<Pod>().delete("db-0", &DeleteParams::default()).await.unwrap();
    let newcomer = moved("db").await;
    drain.orders.send(vec![Order { deadline: Some(order.since + seconds(600)), ..order }]).unwrap();
    moved("witness").await;
    route.send(Route::Open).unwrap();

    assert_eq!(drain.drained().await[0].departure, Some(Departure::Other));
    assert_eq!(scene.pods("db").await, [newcomer]);
}

#[tokio::test]
async fn a_pod_left_held_through_a_rollout_is_collected_even_if_its_replica_set_was_pruned() {
    let (scene, original) = crashed("pruned").await;
    let second_version = json!({"metadata": {"annotations": null}});
    patch(&scene.api::<Deployment>(), "web", json!({"spec": {"revisionHistoryLimit": 0, "template": second_version}}))
        .await;
    let (sets, first) = (scene.api::<ReplicaSet>(), &original.owner_references()[0].name);
    eventually("the old ReplicaSet to go", || async { sets.get_opt(first).await.unwrap().is_none().then_some(()) })
        .await;

    sweep(&scene, &scene.name).await;

    scene.until_pods("web", |pods| pods.len() == 1 && pods[0].uid() != original.uid()).await;
}
