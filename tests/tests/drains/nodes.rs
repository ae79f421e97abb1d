//! Marks on Nodes, and what an empty node waits for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use drover_drain::marks::{self, Mark, Marked};
use drover_drain::names::{DUE_TAINT, EXCLUDE_FROM_LOAD_BALANCERS, SCALE_DOWN_DISABLED};
use drover_drain::{Departure, Drain, NodeId, NodeRef, NodeState, Order, Successor, Traffic, TrafficError, Wait};
use drover_tests::kubernetes::{Workload, create, is_serving};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::guards::with_claim;
use crate::scene::{Running, Scene, is_cordoned, patch, seconds};
use crate::setbacks::assert_restored;

/// A load balancer that finds every successor unhealthy and every node registered, until told otherwise.
#[derive(Clone, Default)]
struct Balancer {
    healthy: Arc<AtomicBool>,
    deregistered: Arc<AtomicBool>,
}

impl Traffic for Balancer {
    async fn registered(&self, nodes: &[NodeRef]) -> Result<BTreeSet<String>, TrafficError> {
        Ok(nodes.iter().filter(|_| !self.deregistered.load(Ordering::SeqCst)).map(|node| node.name.clone()).collect())
    }

    async fn unhealthy(&self, successors: &[Successor]) -> Result<BTreeSet<String>, TrafficError> {
        Ok(successors.iter().filter(|_| !self.healthy.load(Ordering::SeqCst)).map(|it| it.ip.clone()).collect())
    }
}

struct Unreadable;

impl Traffic for Unreadable {
    async fn registered(&self, _: &[NodeRef]) -> Result<BTreeSet<String>, TrafficError> {
        Err("throttled".into())
    }

    async fn unhealthy(&self, _: &[Successor]) -> Result<BTreeSet<String>, TrafficError> {
        Err("throttled".into())
    }
}

/// Attaches the volume `<scene>-<app>` to the old node.
async fn attach(scene: &Scene, app: &str) -> String {
    let name = format!("{}-{app}", scene.name);
    let spec =
        json!({"attacher": "disks.example.com", "nodeName": scene.old.name, "source": {"persistentVolumeName": name}});
    let manifest = json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": name}, "spec": spec});
    create(&scene.admin, None, manifest).await.unwrap();
    name
}

#[tokio::test]
async fn a_new_machine_with_an_old_name_is_not_touched() {
    let scene = Scene::new("reused").await;
    let provider_id = scene.old_node().await.spec.unwrap().provider_id.unwrap();
    scene.nodes().delete(&scene.old.name, &DeleteParams::default()).await.unwrap();
    scene.node("old").await;
    scene.run(Workload::deployment("web", 1)).await;
    let before = scene.old_node().await;

    for id in [scene.old.id.clone(), NodeId::ProviderId(provider_id)] {
        let node = NodeRef { id, ..scene.old.clone() };
        assert_eq!(marks::apply(&scene.drainer, &node, &[Mark::SoftTaint]).await.unwrap(), Marked::Gone);
        let report = scene.start(Order { node, down: true, ..scene.order() }).finish().await;
        assert_eq!(report.nodes[0].state, NodeState::Gone);
    }

    assert_eq!(scene.old_node().await, before);
    assert!(is_serving(&scene.pods("web").await[0]));
}

#[tokio::test]
async fn marking_keeps_what_another_writer_does_meanwhile() {
    let scene = Scene::new("two-writers").await;
    let taint = |index| json!({"key": format!("example.com/{index}"), "effect": "NoSchedule"});
    patch(&scene.nodes(), &scene.old.name, json!({"spec": {"taints": [taint(0)]}})).await;
    let rival = async {
        for index in 1..12 {
            let append = json!([{"op": "add", "path": "/spec/taints/-", "value": taint(index)}]);
            let append = Patch::<()>::Json(serde_json::from_value(append).unwrap());
            scene.nodes().patch(&scene.old.name, &PatchParams::default(), &append).await.unwrap();
        }
    };
    let ours = [Mark::Cordon { cause: "test".into() }, Mark::SoftTaint];

    let (marked, ()) = tokio::join!(marks::apply(&scene.drainer, &scene.old, &ours), rival);

    assert_eq!(marked.unwrap(), Marked::Changed);
    let node = scene.old_node().await;
    assert!(is_cordoned(&node));
    let taints = node.spec.unwrap().taints.unwrap();
    assert_eq!((taints.len(), taints.iter().filter(|taint| taint.key == DUE_TAINT).count()), (13, 1));
    assert_eq!(marks::apply(&scene.drainer, &scene.old, &ours).await.unwrap(), Marked::Unchanged);
}

#[tokio::test]
async fn only_our_own_marks_are_undone() {
    let scene = Scene::new("theirs").await;
    let ours = scene.node("ours").await;
    let metadata = json!({"labels": {EXCLUDE_FROM_LOAD_BALANCERS: ""}, "annotations": {SCALE_DOWN_DISABLED: "true"}});
    patch(&scene.nodes(), &scene.old.name, json!({"metadata": metadata, "spec": {"unschedulable": true}})).await;
    let set = [Mark::Cordon { cause: "test".into() }, Mark::ExcludeFromLoadBalancers, Mark::Shield, Mark::SoftTaint];

    for node in [&scene.old, &ours] {
        let before = scene.nodes().get(&node.name).await.unwrap();
        marks::apply(&scene.drainer, node, &set).await.unwrap();
        let marked = scene.nodes().get(&node.name).await.unwrap();
        assert!(is_cordoned(&marked) && marked.annotations().contains_key(SCALE_DOWN_DISABLED));

        marks::apply(&scene.drainer, node, &[Mark::Uncordon, Mark::Unshield, Mark::RemoveSoftTaint]).await.unwrap();
        let after = scene.nodes().get(&node.name).await.unwrap();
        assert_eq!(
            (&after.spec, after.labels(), after.annotations()),
            (&before.spec, before.labels(), before.annotations())
        );
    }
}

#[tokio::test]
async fn a_withdrawn_order_leaves_no_trace_whichever_run_began_it() {
    let scene = Scene::with("withdrawn", Workload::deployment("web", 1).never_ready()).await;
    let (node, pod) = (scene.old_node().await, scene.pods("web").await.remove(0));

    for by_a_later_run in [false, true] {
        let mut drain = scene.start(scene.order());
        drain.until_waiting(1, Wait::Successor).await;
        let report = if by_a_later_run {
            drop(drain);
            scene.start(Order { withdrawn: true, ..scene.order() }).finish().await
        } else {
            drain.withdraw().await
        };

        assert_eq!(report.nodes[0].state, NodeState::Withdrawn);
        assert_restored(&scene, &pod).await;
        let now = scene.old_node().await;
        assert_eq!((&now.spec, now.labels(), now.annotations()), (&node.spec, node.labels(), node.annotations()));
    }
}

#[tokio::test]
async fn the_successor_must_take_traffic_and_the_node_must_leave_its_load_balancers() {
    let scene = Scene::with("traffic", Workload::deployment("web", 1)).await;
    let balancer = Balancer::default();
    let mut drain = Running::start(scene.drain(), vec![scene.order()], balancer.clone());

    drain.until_waiting(1, Wait::TargetHealth).await;
    assert!(scene.old_node().await.labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS));
    assert!(is_serving(&scene.held().await[0]));
    balancer.healthy.store(true, Ordering::SeqCst);
    drain.until_node(&scene.old, NodeState::Waiting(Wait::Deregistration)).await;
    balancer.deregistered.store(true, Ordering::SeqCst);

    assert_eq!(drain.drained().await[0].departure, Some(Departure::HandedOver));
}

#[tokio::test]
async fn load_balancers_that_cannot_be_read_are_waited_for_but_not_for_ever() {
    let scene = Scene::with("unreadable", Workload::deployment("web", 1)).await;
    let mut order = scene.order();
    (order.policy.patience.target_health, order.policy.patience.deregistration) = (seconds(2), seconds(2));

    let report = Running::start(scene.drain(), vec![order], Unreadable).finish().await;

    let node = &report.nodes[0];
    assert_eq!(node.state, NodeState::Drained);
    assert!(node.at >= node.pods[0].gone_at.unwrap() + seconds(2));
}

#[tokio::test]
async fn volumes_must_detach_but_for_those_of_pods_that_stay() {
    let scene = Scene::new("volumes").await;
    scene.run(with_claim(&scene, Workload::stateful_set("db", 1), "ReadWriteOnce").await).await;
    scene.run(with_claim(&scene, Workload::daemon_set("agent", 1), "ReadWriteOnce").await).await;
    let (leaving, _staying) = (attach(&scene, "db").await, attach(&scene, "agent").await);
    let mut drain = scene.start(scene.order());

    drain.until_node(&scene.old, NodeState::Waiting(Wait::Volumes { names: vec![leaving.clone()] })).await;
    Api::<VolumeAttachment>::all(scene.admin.clone()).delete(&leaving, &DeleteParams::default()).await.unwrap();

    drain.drained().await;
}

#[tokio::test]
async fn the_wait_for_a_volume_is_bounded_across_short_runs() {
    let scene = Scene::new("stuck-volume").await;
    attach(&scene, "db").await;
    let mut order = scene.order();
    order.policy.patience.detach = seconds(4);

    for _run in 0..10 {
        let brief = Drain { stop_when_idle: Some(std::time::Duration::from_millis(100)), ..scene.drain() };
        let report = Running::start(brief, vec![order.clone()], drover_drain::NoTraffic).finish().await;
        if report.nodes[0].state == NodeState::Drained {
            return assert!(report.nodes[0].at >= order.since + seconds(4));
        }
    }
    panic!("each run began the wait afresh");
}
