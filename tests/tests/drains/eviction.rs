//! Which pods leave, and in what order.

use drover_drain::names::{DO_NOT_DISRUPT, SAFE_TO_EVICT};
use drover_drain::{Departure, NodeState, Order, PodState, Stay, Wait};
use drover_tests::kubernetes::{RUN_FOR, Workload, is_serving};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::json;

use crate::scene::{Scene, patch, seconds};

#[tokio::test]
async fn a_budget_that_lets_one_go_at_a_time_is_followed_to_the_end() {
    let scene = Scene::with("one-by-one", Workload::replica_set("web", 10).starts_in(0.2)).await;
    scene.budget("web", json!({"maxUnavailable": 1})).await;
    let observer = scene.observe().await;

    let pods = scene.drained(scene.order()).await;

    assert!(pods.iter().all(|pod| pod.departure == Some(Departure::Evicted)));
    assert!(pods.iter().any(|pod| pod.held_up_by == [Wait::Budget { name: "web".into() }]));
    assert_eq!(observer.recovered().await.budget_breaches, [""; 0]);
}

#[tokio::test]
async fn a_pod_that_reuses_a_name_elsewhere_is_left_alone() {
    let scene = Scene::with("same-name", Workload::stateful_set("db", 1)).await;
    scene.run(Workload::bare_pod("anchor").pod_spec(json!({"nodeName": scene.old.name}))).await;
    scene.budget("db", json!({"maxUnavailable": 0})).await;
    let first = scene.pods("db").await[0].uid();
    let mut drain = scene.start(scene.order());
    drain.until_waiting(1, Wait::Budget { name: "db".into() }).await;

    scene.api::<Pod>().delete("db-0", &DeleteParams::default()).await.unwrap();
    let second = scene.until_pods("db", |pods| pods.iter().any(|pod| pod.uid() != first && is_serving(pod))).await;
    scene.api::<PodDisruptionBudget>().delete("db", &DeleteParams::default()).await.unwrap();
    scene.api::<Pod>().delete("anchor", &DeleteParams::default()).await.unwrap();

    assert_eq!(drain.drained().await[1].departure, Some(Departure::Other));
    let now = scene.pods("db").await.remove(0);
    assert!(is_serving(&now) && now.uid() == second[0].uid());
}

#[tokio::test]
async fn a_pod_bound_after_the_cordon_is_seen_and_its_opt_out_honoured() {
    let scene = Scene::with("latecomer", Workload::deployment("web", 1).never_ready()).await;
    let mut drain = scene.start(scene.order());
    drain.until_waiting(1, Wait::Successor).await;

    let late =
        Workload::bare_pod("late").annotate(SAFE_TO_EVICT, "false").pod_spec(json!({"nodeName": scene.old.name}));
    scene.run(late).await;
    scene.admit_successors("web", 1).await;

    drain.until_waiting(1, Wait::Annotation { key: SAFE_TO_EVICT.into() }).await;
    drain.until_node(&scene.old, NodeState::Waiting(Wait::Pods { count: 1 })).await;
    assert!(is_serving(&scene.pods("late").await[0]));
}

#[tokio::test]
async fn daemon_mirror_finished_and_returning_pods_do_not_keep_a_drain_going() {
    let scene = Scene::new("residents").await;
    scene.run(Workload::daemon_set("agent", 1)).await;
    let mirror = Workload::bare_pod("mirror").annotate("kubernetes.io/config.mirror", "1");
    scene.run(mirror.pod_spec(json!({"nodeName": scene.old.name}))).await;
    scene.run(Workload::deployment("tolerant", 1).pod_spec(json!({"tolerations": [{"operator": "Exists"}]}))).await;
    scene.run(Workload::bare_pod("done")).await;
    patch(&scene.api::<Pod>(), "done", json!({"metadata": {"annotations": {RUN_FOR: "0s"}}})).await;
    scene.until_pods("done", |pods| !is_serving(&pods[0])).await;
    let observer = scene.observe().await;

    let pods = scene.drained(scene.order()).await;

    assert!(pods.iter().all(|pod| matches!(pod.state, PodState::Gone | PodState::Stays(Stay::Returned))));
    let score = observer.recovered().await;
    let signalled: Vec<_> = score.pods.iter().filter(|pod| pod.signalled.is_some()).map(|pod| &pod.app).collect();
    assert_eq!(signalled, ["tolerant"], "it is evicted once, and left when it comes back");
}

#[tokio::test]
async fn critical_pods_are_signalled_only_once_the_others_have_exited() {
    let scene = Scene::new("critical").await;
    let critical = json!({"priorityClassName": "system-cluster-critical"});
    scene.run(Workload::deployment("dns", 1).pod_spec(critical.clone())).await;
    scene.run(Workload::stateful_set("logs", 1).pod_spec(critical)).await;
    scene.run(Workload::deployment("web", 1).stops_in(2.0)).await;
    scene.node("spare").await;
    let observer = scene.observe().await;

    scene.drained(scene.order_within(600)).await;

    let score = observer.score().await;
    let first = |app| score.pods.iter().find(|pod| pod.app == app).unwrap();
    assert!(first("dns").signalled >= first("web").gone && first("logs").signalled >= first("web").gone);
}

#[tokio::test]
async fn opt_outs_hold_with_no_deadline_and_yield_to_one() {
    let scene = Scene::new("opt-outs").await;
    scene.run(Workload::deployment("karpenter", 1).annotate(DO_NOT_DISRUPT, "true")).await;
    scene.run(Workload::deployment("autoscaler", 1).annotate(SAFE_TO_EVICT, "false")).await;
    scene.run(Workload::deployment("lapsed", 1).annotate(DO_NOT_DISRUPT, "2s")).await;
    scene.node("spare").await;
    let order = scene.order();

    let mut drain = scene.start(order.clone());
    drain.until_node(&scene.old, NodeState::Waiting(Wait::Pods { count: 2 })).await;
    for key in [DO_NOT_DISRUPT, SAFE_TO_EVICT] {
        drain.until_waiting(1, Wait::Annotation { key: key.into() }).await;
    }
    drain.orders.send(vec![Order { deadline: Some(order.since + seconds(600)), ..order }]).unwrap();

    let pods = drain.drained().await;
    assert!(pods.iter().all(|pod| pod.departure == Some(Departure::HandedOver)));
    assert!(scene.events(&scene.name, &pods[0].name).await.contains(&"DrainBlocked".into()));
}

#[tokio::test]
async fn jobs_and_bare_pods_may_finish_until_their_time_is_up() {
    let scene = Scene::new("jobs").await;
    let job = scene.run(Workload::job("build")).await.remove(0);
    scene.run(Workload::bare_pod("endless")).await;
    let mut order = scene.order();
    let mut drain = scene.start(order.clone());
    drain.until_waiting(2, Wait::Finishing { until: order.since + order.policy.finish_within }).await;

    patch(&scene.api::<Pod>(), &job.name_any(), json!({"metadata": {"annotations": {RUN_FOR: "0s"}}})).await;
    drain.until_node(&scene.old, NodeState::Waiting(Wait::Pods { count: 1 })).await;
    order.policy.finish_within = order.since.duration_until(jiff::Timestamp::now()) + seconds(1);
    drain.orders.send(vec![order.clone()]).unwrap();

    let pods = drain.drained().await;
    assert_eq!([pods[0].departure, pods[1].departure], [Some(Departure::Finished), Some(Departure::Evicted)]);
    assert!(pods[1].signalled_at.unwrap() >= order.since + order.policy.finish_within);
}

#[tokio::test]
async fn a_stateful_set_moves_one_member_at_a_time_and_settles_between() {
    let db = Workload::stateful_set("db", 3).spec(json!({"podManagementPolicy": "Parallel"}));
    let scene = Scene::with("members", db).await;
    let observer = scene.observe().await;
    let mut order = scene.order();
    order.policy.settle = seconds(2);

    scene.drained(order).await;

    let score = observer.recovered().await;
    let ready_at = |pod: &Pod| {
        let conditions = pod.status.clone().unwrap().conditions.unwrap();
        conditions.into_iter().find(|it| it.type_ == "Ready").unwrap().last_transition_time.unwrap().0
    };
    let moved = scene.pods("db").await;
    for (earlier, later) in [(2, 1), (1, 0)] {
        assert!(score.pods[later].signalled.unwrap() >= ready_at(&moved[earlier]) + seconds(2), "{score:#?}");
    }
}
