//! Machines that are about to die, or already have.

use drover_drain::names::{DO_NOT_DISRUPT, OUT_OF_SERVICE_TAINT};
use drover_drain::{Departure, NoTraffic, NodeState, Order, PodState, Stay, Wait};
use drover_tests::kubernetes::{KUBELET, Workload, is_serving};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use crate::scene::{Running, Scene, patch, seconds};

async fn kill_kubelet(scene: &Scene, app: &str) {
    patch(&scene.nodes(), &scene.old.name, json!({"metadata": {"annotations": {KUBELET: "down"}}})).await;
    scene.until_pods(app, |pods| !pods.iter().any(is_serving)).await;
}

#[tokio::test]
async fn a_blocked_pod_is_deleted_in_time_for_its_whole_grace_period_and_no_sooner() {
    let scene = Scene::with("forced", Workload::deployment("web", 1).grace(60)).await;
    scene.budget("web", json!({"maxUnavailable": 0})).await;
    let observer = scene.observe().await;
    let order = scene.order_within(68);

    let pod = scene.drained(order.clone()).await.remove(0);

    assert_eq!(pod.departure, Some(Departure::Deleted));
    assert!(pod.signalled_at.unwrap() >= order.since + seconds(3));
    let score = observer.score().await;
    let life = &score.pods[0];
    let left = order.deadline.unwrap().duration_since(life.signalled.unwrap()).as_secs();
    assert!(life.grace_seconds.unwrap() >= left.min(60), "{life:?}");
    assert_eq!(score.budget_breaches.len(), 1, "the observer sees the budget overridden");
}

#[tokio::test]
async fn an_old_warning_tightens_a_running_drain() {
    let protected = Workload::deployment("web", 1).annotate(DO_NOT_DISRUPT, "true").grace(40);
    let scene = Scene::with("tightened", protected).await;
    let order = scene.order();
    let mut drain = scene.start(order.clone());
    drain.until_waiting(1, Wait::Annotation { key: DO_NOT_DISRUPT.into() }).await;

    let warned = Timestamp::now() - seconds(80);
    drain.orders.send(vec![Order { since: warned, deadline: Some(warned + seconds(120)), ..order }]).unwrap();

    assert_eq!(drain.drained().await[0].departure, Some(Departure::Deleted));
}

#[tokio::test]
async fn when_time_runs_out_the_held_pod_is_removed_and_its_successor_kept() {
    let scene = Scene::with("out-of-time", Workload::deployment("web", 1).never_ready().grace(60)).await;
    let mut order = scene.order_within(600);
    order.policy.patience.unready = seconds(0);
    let drain = scene.start(order.clone());
    let successor = scene.successors("web", 1).await.remove(0);

    let now = Timestamp::now();
    drain.orders.send(vec![Order { deadline: Some(now + seconds(66)), give_up_at: Some(now), ..order }]).unwrap();

    assert_eq!(drain.drained().await[0].departure, Some(Departure::Deleted));
    assert_eq!(scene.pods("web").await.iter().map(ResourceExt::uid).collect::<Vec<_>>(), [successor.uid()]);
}

#[tokio::test]
async fn a_missed_deadline_names_only_the_slow_pod() {
    let scene = Scene::new("slow").await;
    scene.run(Workload::deployment("quick", 19)).await;
    scene.run(Workload::stateful_set("slow", 1).grace(500).stops_in(500.0)).await;
    scene.node("spare").await;
    let order = scene.order_within(600);
    let mut drain = scene.start(order.clone());
    drain.until_node(&scene.old, NodeState::Waiting(Wait::Pods { count: 1 })).await;

    drain.orders.send(vec![Order { deadline: Some(Timestamp::now()), ..order }]).unwrap();
    let node = drain.finish().await.nodes.remove(0);

    assert_eq!(node.state, NodeState::Expired);
    let left: Vec<_> = node.pods.iter().filter(|pod| pod.state != PodState::Gone).collect();
    assert_eq!((left.len(), left[0].name.as_str(), &left[0].state), (1, "slow-0", &PodState::Stopping));
}

#[tokio::test]
async fn blocked_drains_do_not_hold_up_a_warning() {
    let scene = Scene::new("starving").await;
    scene.run(Workload::deployment("stuck", 20)).await;
    scene.budget("stuck", json!({"maxUnavailable": 0})).await;
    let warned = scene.node("warned").await;
    scene
        .run(Workload::deployment("web", 1).pod_spec(json!({"affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [
                {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [scene.old.name]},
            ]}]},
        }}})))
        .await;
    scene.node("spare").await;
    let mut drain = Running::start(scene.drain(), vec![scene.order()], NoTraffic);
    drain.until_waiting(20, Wait::Budget { name: "stuck".into() }).await;

    drain.orders.send_modify(|orders| orders.push(Order { node: warned.clone(), ..scene.order_within(600) }));

    drain.until_node(&warned, NodeState::Drained).await;
    drain.until_waiting(20, Wait::Budget { name: "stuck".into() }).await;
}

#[tokio::test]
async fn an_unreachable_node_is_waited_for_only_briefly() {
    let scene = Scene::with("unreachable", Workload::job("work").grace(3600)).await;
    kill_kubelet(&scene, "work").await;
    let mut order = scene.order();
    order.policy.patience.stop = seconds(2);

    let pod = scene.drained(order).await.remove(0);

    assert_eq!((pod.departure, pod.state), (Some(Departure::Evicted), PodState::Stays(Stay::Stuck)));
}

#[tokio::test]
async fn a_machine_that_is_off_frees_its_pods_names_and_volumes_at_once() {
    let scene = Scene::with("off", Workload::stateful_set("db", 1).grace(3600)).await;
    scene.budget("db", json!({"maxUnavailable": 0})).await;
    kill_kubelet(&scene, "db").await;

    let pod = scene.drained(Order { down: true, ..scene.order() }).await.remove(0);

    assert_eq!(pod.departure, Some(Departure::Deleted));
    scene.until_pods("db", |pods| pods.iter().any(is_serving)).await;
    let taints = scene.old_node().await.spec.unwrap().taints.unwrap();
    assert!(taints.iter().any(|taint| taint.key == OUT_OF_SERVICE_TAINT));
}
