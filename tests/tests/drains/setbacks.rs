//! Handovers that cannot finish.

use drover_drain::{Departure, Ineligible, NodeState, Order, PodState, Wait};
use drover_tests::kubernetes::{Workload, eventually, is_serving};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::ResourceExt;
use serde_json::json;

use crate::scene::{Scene, is_cordoned, owner_kind, patch, seconds};

pub async fn limit_pods(scene: &Scene, most: usize) {
    let spec = json!({"hard": {"pods": most.to_string()}});
    scene
        .create(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": spec}))
        .await;
    let quotas = scene.api::<ResourceQuota>();
    eventually("the quota to count", || async { quotas.get("pods").await.ok()?.status?.used }).await;
}

/// Waits until `original` is its ReplicaSet's only pod again.
pub async fn assert_restored(scene: &Scene, original: &Pod) {
    let pods = scene.until_pods(&original.labels()["app"], |pods| pods.len() == 1).await;
    assert_eq!((pods[0].uid(), owner_kind(&pods[0])), (original.uid(), "ReplicaSet"));
    assert!(is_serving(&pods[0]));
    assert_eq!(pods[0].labels(), original.labels());
}

#[tokio::test]
async fn a_successor_that_never_turns_ready_is_given_up_and_no_run_tries_again_at_once() {
    let scene = Scene::with("never-ready", Workload::deployment("web", 1).never_ready()).await;
    let original = scene.pods("web").await.remove(0);
    let mut order = scene.order();
    order.policy.patience.unready = seconds(2);

    for _run in 0..2 {
        let mut drain = scene.start(order.clone());
        drain.until_waiting(1, Wait::SuccessorNeverReady).await;
        assert_restored(&scene, &original).await;
    }
}

#[tokio::test]
async fn an_unschedulable_successor_is_waited_for_while_a_node_may_still_come() {
    let scene = Scene::new("scale-up").await;
    scene.run(Workload::deployment("web", 1)).await;
    let observer = scene.observe().await;

    let mut drain = scene.start(scene.order());
    drain.until_waiting(1, Wait::SuccessorUnschedulable).await;
    scene.node("late").await;

    assert_eq!(drain.drained().await[0].departure, Some(Departure::HandedOver));
    assert_eq!(observer.recovered().await.replica_seconds_lost, 0.0);
}

#[tokio::test]
async fn when_no_node_comes_the_held_pod_is_evicted_budget_permitting() {
    let scene = Scene::new("no-room").await;
    scene.run(Workload::deployment("free", 1)).await;
    let guarded = scene.run(Workload::deployment("guarded", 1)).await.remove(0);
    scene.budget("guarded", json!({"minAvailable": 1})).await;
    let mut order = scene.order();
    order.policy.patience.unschedulable = seconds(1);

    let mut drain = scene.start(order);
    drain.until_waiting(1, Wait::Budget { name: "guarded".into() }).await;
    drain.until_node(&scene.old, NodeState::Waiting(Wait::Pods { count: 1 })).await;

    assert_eq!(drain.withdraw().await.nodes[0].pods[0].departure, Some(Departure::Evicted));
    assert_restored(&scene, &guarded).await;
}

#[tokio::test]
async fn a_quota_that_stops_the_successor_leads_to_a_hand_back_and_then_an_eviction() {
    let scene = Scene::with("quota", Workload::deployment("web", 1)).await;
    limit_pods(&scene, 1).await;

    let pod = scene.drained(scene.order()).await.remove(0);

    assert_eq!(pod.no_handover, Some(Ineligible::CannotCreate));
    assert_eq!(scene.events(&scene.name, &pod.name).await, ["DrainEvicted", "HandedBack", "HandoverStarted"]);
    scene.until_pods("web", |pods| pods.iter().any(is_serving)).await;
}

#[tokio::test]
async fn a_rollout_takes_its_pod_back_and_is_left_to_replace_it() {
    let scene = Scene::with("rollout", Workload::deployment("web", 1).never_ready()).await;
    let observer = scene.observe().await;
    let mut drain = scene.start(scene.order());
    drain.until_waiting(1, Wait::Successor).await;

    let second_version = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
    patch(&scene.api::<Deployment>(), "web", second_version).await;
    drain.until_waiting(1, Wait::Rollout).await;
    assert!(scene.held().await.is_empty());
    let is_new = |pod: &Pod| pod.labels().contains_key("version");
    let pods = scene.until_pods("web", |pods| pods.iter().any(is_new)).await;
    scene.admit(pods.iter().find(|pod| is_new(pod)).unwrap()).await;

    assert_eq!(drain.drained().await[0].departure, Some(Departure::Other));
    assert_eq!(observer.recovered().await.replica_seconds_lost, 0.0);
}

#[tokio::test]
async fn scaling_to_zero_takes_a_held_pod_too() {
    let scene = Scene::with("to-zero", Workload::deployment("web", 1).never_ready()).await;
    scene.budget("web", json!({"minAvailable": 1})).await;
    let mut drain = scene.start(scene.order_within(600));
    drain.until_waiting(1, Wait::Successor).await;

    patch(&scene.api::<Deployment>(), "web", json!({"spec": {"replicas": 0}})).await;

    drain.drained().await;
    scene.until_pods("web", <[Pod]>::is_empty).await;
}

#[tokio::test]
async fn nothing_is_evicted_while_a_replica_set_sheds_a_pod_that_was_handed_back() {
    // The successor is Ready but not yet available, so the budget would grant what the ReplicaSet is about to take.
    for round in 0..3 {
        let web = Workload::deployment("web", 1).spec(json!({"minReadySeconds": 500}));
        let scene = Scene::with(&format!("shedding-{round}"), web).await;
        scene.budget("web", json!({"minAvailable": 1})).await;
        let observer = scene.observe().await;
        let mut order = scene.order();
        let mut drain = scene.start(order.clone());
        scene.until_pods("web", |pods| pods.iter().filter(|pod| is_serving(pod)).count() == 2).await;

        order.policy.handover = false;
        drain.orders.send(vec![order]).unwrap();
        let survivor = scene.until_pods("web", |pods| pods.len() == 1).await.remove(0);
        if survivor.spec.unwrap().node_name == Some(scene.old.name.clone()) {
            drain.until_waiting(1, Wait::Budget { name: "web".into() }).await;
        }

        assert_eq!(observer.score().await.outage_seconds, 0.0);
    }
}

#[tokio::test]
async fn giving_up_hands_pods_back_names_what_blocked_and_leaves_the_cordon() {
    let scene = Scene::with("give-up", Workload::deployment("web", 1).never_ready()).await;
    let original = scene.pods("web").await.remove(0);
    let order = scene.order();
    let mut drain = scene.start(order.clone());
    drain.until_waiting(1, Wait::Successor).await;

    drain.orders.send(vec![Order { give_up_at: Some(Timestamp::now() + seconds(1)), ..order }]).unwrap();
    let report = drain.finish().await;

    assert_eq!(report.nodes[0].state, NodeState::GaveUp);
    assert_eq!(report.nodes[0].pods[0].state, PodState::Waiting(Wait::Successor));
    assert_restored(&scene, &original).await;
    assert!(is_cordoned(&scene.old_node().await));
}
