//! Deployment pods leave only once their successors serve.

use drover_drain::{Departure, NoTraffic, Order, Wait};
use drover_tests::kubernetes::{Workload, budget, eventually, is_serving};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{DeleteParams, EvictParams, ListParams};
use serde_json::json;

use crate::scene::{Running, Scene, owner_kind, patch, seconds};

#[tokio::test]
async fn a_single_replica_serves_throughout_even_under_min_available_one() {
    let scene = Scene::with("single", Workload::deployment("web", 1).starts_in(1.0)).await;
    scene.budget("web", json!({"minAvailable": 1})).await;
    let observer = scene.observe().await;

    let pods = scene.drained(scene.order()).await;

    assert_eq!(observer.recovered().await.replica_seconds_lost, 0.0);
    assert_eq!(pods[0].departure, Some(Departure::HandedOver));
    assert_eq!(pods[0].held_up_by[0], Wait::Successor);
    assert!(pods[0].signalled_at.is_some() && pods[0].signalled_at <= pods[0].gone_at);
    assert!(scene.held().await.is_empty());
    let deployment = scene.api::<Deployment>().get("web").await.unwrap();
    assert_eq!(deployment.metadata.generation, Some(1), "an autoscaler or GitOps would revert a change of spec");
    let events = scene.events(&scene.name, &pods[0].name).await;
    assert_eq!(events, ["HandedOver", "HandoverStarted"]);
    assert_eq!(scene.events("default", &scene.old.name).await, ["DrainStarted", "Drained"]);
}

#[tokio::test]
async fn a_held_pod_keeps_its_endpoint_its_other_owners_and_its_place_in_the_budget() {
    let scene = Scene::new("keeps").await;
    let pod = scene.run(Workload::deployment("web", 1).never_ready().label("tier", "front")).await.remove(0);
    scene.node("spare").await;
    let service = json!({"selector": pod.labels(), "ports": [{"port": 80}]});
    scene.create(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": service})).await;
    let mut owners = json!(pod.owner_references());
    let node = json!({"apiVersion": "v1", "kind": "Node", "name": scene.old.name, "uid": scene.old_node().await.uid()});
    owners.as_array_mut().unwrap().push(node);
    patch(&scene.api::<Pod>(), &pod.name_any(), json!({"metadata": {"ownerReferences": owners}})).await;
    scene.budget("web", json!({"maxUnavailable": 1})).await;

    let mut drain = scene.start(scene.order());
    drain.until_waiting(1, Wait::Successor).await;

    let held = scene.held().await.remove(0);
    assert_eq!((owner_kind(&held), held.owner_references().len()), ("Deployment", 2));
    let both = || async {
        let slices = scene.api::<EndpointSlice>().list(&ListParams::default()).await.unwrap();
        Some(json!(slices.items.first()?.endpoints)).filter(|it| it.as_array().is_some_and(|it| it.len() == 2))
    };
    let endpoints = eventually("the successor to be listed", both).await;
    let ready: Vec<_> = endpoints.as_array().unwrap().iter().filter(|it| it["conditions"]["ready"] == true).collect();
    assert_eq!(ready[0]["targetRef"]["name"], pod.name_any());
    let status = scene.api::<PodDisruptionBudget>().get("web").await.unwrap().status.unwrap();
    assert_eq!((status.expected_pods, status.current_healthy), (1, 1));

    drain.withdraw().await;
    let mut restored = scene.api::<Pod>().get(&pod.name_any()).await.unwrap().owner_references().to_vec();
    restored.retain(|owner| owner.kind != "Node");
    assert_eq!(restored, pod.owner_references());
}

#[tokio::test]
async fn with_no_deadline_no_more_than_max_surge_are_held() {
    let strategy = json!({"strategy": {"rollingUpdate": {"maxSurge": "30%"}}});
    let scene = Scene::with("surge", Workload::deployment("web", 5).spec(strategy).never_ready()).await;
    let observer = scene.observe().await;

    let mut drain = scene.start(scene.order());
    drain.until_waiting(3, Wait::Surge).await;
    for batch in [2, 2, 1] {
        scene.admit_successors("web", batch).await;
    }
    drain.drained().await;

    let score = observer.recovered().await;
    assert_eq!((score.peak_pods, score.replica_seconds_lost), (7, 0.0));
}

#[tokio::test]
async fn under_a_deadline_all_are_held_and_each_successor_frees_one() {
    let scene = Scene::with("all-held", Workload::deployment("web", 4).never_ready()).await;
    let observer = scene.observe().await;

    let mut drain = scene.start(scene.order_within(600));
    let successors = scene.successors("web", 4).await;
    for (admitted, successor) in successors.iter().enumerate() {
        drain.until_waiting(4 - admitted, Wait::Successor).await;
        scene.admit(successor).await;
    }
    drain.drained().await;

    assert_eq!(observer.recovered().await.replica_seconds_lost, 0.0);
}

#[tokio::test]
async fn every_form_of_budget_holds_beside_another_evictor() {
    let scene = Scene::new("forms").await;
    let rules = [
        json!({"minAvailable": 3}),
        json!({"minAvailable": "75%"}),
        json!({"maxUnavailable": 1}),
        json!({"maxUnavailable": "25%"}),
    ];
    let mut doomed = Vec::new();
    for (index, rule) in rules.into_iter().enumerate() {
        let app = format!("app{index}");
        doomed.extend(scene.run(Workload::deployment(&app, 4).starts_in(0.5)).await);
        scene.budget(&app, rule).await;
    }
    scene.node("spare").await;
    let observer = scene.observe().await;

    let pods = scene.api::<Pod>();
    let rival = async {
        for pod in doomed.iter().cycle().step_by(5) {
            let _ = pods.evict(&pod.name_any(), &EvictParams::default()).await;
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        _ = scene.drained(scene.order_within(600)) => {}
        () = rival => {}
    }

    assert_eq!(observer.recovered().await.budget_breaches, [""; 0]);
    assert!(scene.held().await.is_empty());
}

#[tokio::test]
async fn a_budget_shared_by_two_deployments_still_counts_both_when_a_quota_stops_successors() {
    let scene = Scene::new("shared-budget").await;
    for app in ["left", "right"] {
        scene.run(Workload::deployment(app, 3).label("tier", "front").starts_in(0.3)).await;
    }
    scene.node("spare").await;
    let mut shared = budget("front", json!({"maxUnavailable": 1}));
    shared["spec"]["selector"] = json!({"matchLabels": {"tier": "front"}});
    scene.add_budget(shared).await;
    crate::setbacks::limit_pods(&scene, 6).await;
    let observer = scene.observe().await;

    scene.drained(scene.order_within(600)).await;

    assert_eq!(observer.recovered().await.budget_breaches, [""; 0]);
}

#[tokio::test]
async fn a_successor_must_be_ready_for_min_ready_seconds() {
    let scene = Scene::with("min-ready", Workload::deployment("web", 1).spec(json!({"minReadySeconds": 3}))).await;

    let pods = scene.drained(scene.order()).await;

    let successor = scene.pods("web").await.remove(0);
    let conditions = successor.status.unwrap().conditions.unwrap();
    let ready = conditions.into_iter().find(|it| it.type_ == "Ready").unwrap().last_transition_time.unwrap().0;
    assert!(pods[0].signalled_at.unwrap() >= ready + seconds(3));
}

#[tokio::test]
async fn a_deployment_that_was_already_short_need_only_be_no_worse_off() {
    let scene = Scene::with("degraded", Workload::deployment("web", 1).never_ready()).await;
    let spare = format!("{}-spare", scene.name);
    patch(&scene.nodes(), &scene.old.name, json!({"spec": {"unschedulable": true}})).await;
    patch(&scene.api::<Deployment>(), "web", json!({"spec": {"replicas": 2}})).await;
    let broken = scene.successors("web", 1).await.remove(0);
    let observer = scene.observe().await;
    let mut order = scene.order();
    order.policy.patience.degraded = seconds(1);

    let drain = scene.start(order);
    let successors = scene.successors("web", 2).await;
    scene.admit(successors.iter().find(|pod| pod.uid() != broken.uid()).unwrap()).await;
    drain.drained().await;

    let score = observer.score().await;
    assert_eq!(score.replica_seconds_lost, 0.0);
    assert_eq!(score.pods.last().unwrap().node, Some(spare));
}

#[tokio::test]
async fn every_node_is_cordoned_before_any_successor_starts() {
    let scene = Scene::new("together").await;
    let mut doomed = vec![scene.old.clone()];
    doomed.extend(futures::future::join_all((1..30).map(|n| n.to_string()).map(async |n| scene.node(&n).await)).await);
    scene.run(Workload::deployment("web", 30)).await;
    scene.node("spare").await;
    let observer = scene.observe().await;

    let orders = doomed.into_iter().map(|node| Order { node, ..scene.order_within(600) }).collect();
    let pods = Running::start(scene.drain(), orders, NoTraffic).drained().await;

    let score = observer.recovered().await;
    assert_eq!((pods.len(), score.pods.len()), (30, 60), "no pod moved twice");
    assert_eq!(score.replica_seconds_lost, 0.0);
}

#[tokio::test]
async fn a_held_pod_goes_with_its_deployment() {
    let scene = Scene::with("collected", Workload::deployment("web", 1).never_ready()).await;
    let mut drain = scene.start(scene.order());
    drain.until_waiting(1, Wait::Successor).await;
    drop(drain);
    assert!(is_serving(&scene.held().await[0]));

    scene.api::<Deployment>().delete("web", &DeleteParams::background()).await.unwrap();

    scene.until_pods("web", <[Pod]>::is_empty).await;
}
