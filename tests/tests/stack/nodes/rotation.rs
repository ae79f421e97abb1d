use drover_drain::names::{DUE_TAINT, EXCLUDE_FROM_LOAD_BALANCERS, SCALE_DOWN_DISABLED};
use drover_nodes::{Ledger, status::Phase};
use drover_tests::kubernetes::{Workload, is_serving};
use drover_tests::sandbox::Fault;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::target_group::TargetGroup;
use super::{NAMESPACE, Scene, assert_lossless, is_cordoned, is_marked};

const PAST_ITS_LIMIT: SignedDuration = SignedDuration::from_hours(8 * 24);

fn is_soft_tainted(node: &Node) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == DUE_TAINT)
}

#[tokio::test]
async fn a_full_group_is_rotated_with_no_loss_although_replies_are_lost() {
    let groups = "[{name: main, instanceTypes: [m5.large], minSize: 1, initialSize: 5, maxSize: 5, maxLifetime: 7d}]";
    let (scene, old) = Scene::start("aged", groups, 5).await;
    scene.run(&Workload::deployment("web", 5).starts_in(1.0).stops_in(0.5)).await;
    scene.run(&Workload::deployment("solo", 1).starts_in(1.0)).await;
    scene.budget("web", json!({"maxUnavailable": 1})).await;
    // A pod that no node will ever take is none of rotation's business.
    Workload::deployment("pending", 1).on("gpu", "none").create(&scene.kube, "kube-public").await.unwrap();
    let observer = scene.observe().await;
    let lost_raise = scene.inject(Fault::lose_reply().on("autoscaling", "SetDesiredCapacity")).await;
    let lost_end = scene.inject(Fault::lose_reply().on("autoscaling", "TerminateInstanceInAutoScalingGroup")).await;

    for machine in &old {
        scene.sandbox.age(&machine.id, PAST_ITS_LIMIT).await;
    }
    scene.tick().await;

    let is_old = |node: &&Node| old.iter().any(|machine| machine.node == node.name_any());
    let mut saw_shield = false;
    scene
        .until("every old node to go", async || {
            let (nodes, machines) = (scene.all_nodes().await, scene.machines().await);
            let in_service = |node: &&Node| machines.iter().any(|it| it.node == node.name_any() && it.in_service());
            let draining: Vec<_> = nodes.iter().filter(in_service).filter(|node| is_cordoned(node)).collect();
            let excluded =
                nodes.iter().filter(in_service).filter(|it| it.labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS));
            assert!(draining.len() <= 1 && excluded.count() <= 1, "more than the budget is out of service");
            let waiting: Vec<_> =
                nodes.iter().filter(in_service).filter(is_old).filter(|it| !is_cordoned(it)).collect();
            assert!(draining.is_empty() || waiting.iter().all(|node| is_soft_tainted(node)));
            saw_shield |= nodes.iter().any(|node| node.annotations().contains_key(SCALE_DOWN_DISABLED));

            !nodes.iter().any(|node| is_old(&node))
        })
        .await;

    assert!(saw_shield && lost_end.spent().await && lost_raise.spent().await);
    scene.until("the size and maximum to be right", async || scene.size(&old[0].group).await == (5, 5)).await;
    scene.nodes(5).await;
    scene.rest().await;
    assert_lossless(&observer.recovered().await);
    assert!(!scene.all_nodes().await.iter().any(is_marked));
    assert_eq!(scene.size(&old[0].group).await, (5, 5));
}

#[tokio::test]
async fn an_autoscalers_change_during_a_rotation_is_kept() {
    let groups = "[{name: main, type: asg, instanceTypes: [m5.large], minSize: 1, initialSize: 3, maxSize: 9}]";
    let (scene, old) = Scene::start("scaled", groups, 3).await;
    let fleet = &old[0].group;
    scene.run(&Workload::deployment("web", 3).starts_in(1.0)).await;
    let observer = scene.observe().await;

    // The first replacement is held back, so that the autoscaler acts while the surge is on the books.
    scene.block_joins(true).await;
    scene.drover(&["rotate", &scene.name]).await;
    let surge = async || Ledger::load(&scene.store, &scene.name).await.unwrap().surge("main");
    scene.until("the surge", async || surge().await == 1).await;
    scene.autoscale("main", 6).await;
    scene.block_joins(false).await;
    scene.terminated(&old[0].id).await;
    scene.kill("rotate").await;
    for machine in &old {
        scene.terminated(&machine.id).await;
    }

    scene.rest().await;
    scene.nodes(5).await;
    assert_eq!((scene.size(fleet).await.0, surge().await), (5, 0));
    assert_lossless(&observer.recovered().await);
    let image = scene.roster().await.groups["main"].image.clone().unwrap();
    assert!(image.created.is_some() && image.newer.is_none());
}

#[tokio::test]
async fn what_stops_a_rotation_is_named_and_leaves_the_old_nodes_serving() {
    let groups = "[{name: main, type: asg, instanceTypes: [m5.large], minSize: 2, maxSize: 4, maxLifetime: 7d}]";
    let (scene, old) = Scene::start("stalled", groups, 2).await;
    let fleet = &old[0].group;
    scene.run_on(&old[0], Workload::deployment("stubborn", 1)).await;
    scene.budget("stubborn", json!({"maxUnavailable": 0})).await;
    scene.run_on(&old[1], Workload::deployment("slow", 1).starts_in(1.0)).await;
    let observer = scene.observe().await;

    // A node that cannot be emptied is not cordoned, gets no replacement, and raises the alarm.
    scene.sandbox.age(&old[0].id, PAST_ITS_LIMIT).await;
    scene.tick().await;
    scene.blocked_by("disruption budget `stubborn` allows no eviction").await;
    assert!(scene.logs().await.iter().any(|it| it.line.contains(r#""OverdueNodes":1"#)));
    assert_eq!((scene.size(fleet).await.0, scene.is_cordoned(&old[0].node).await), (2, false));

    // While pods cannot be listed, nothing is done.
    let roles = Api::<ClusterRole>::all(scene.kube.clone());
    let mut all = roles.list(&Default::default()).await.unwrap().into_iter();
    let mut role = all.find(|role| role.name_any().contains("drover") && role.name_any().ends_with("rotate")).unwrap();
    role.metadata.resource_version = None;
    let mut blind = role.clone();
    blind
        .rules
        .iter_mut()
        .flatten()
        .flat_map(|rule| &mut rule.resources)
        .for_each(|it| it.retain(|kind| kind != "pods"));
    scene.rest().await;
    // The request also wakes `reconcile`, which would give the right back.
    let refusal = Fault::fail(400, "InvalidRequestException", "Not now").on("eks", "DescribeCluster").by("reconcile");
    let no_repair = scene.inject(refusal.until_withdrawn()).await;
    roles.replace(&role.name_any(), &Default::default(), &blind).await.unwrap();
    scene.fail_launches(Some("We currently do not have sufficient m5.large capacity.")).await;
    scene.drover(&["rotate", &scene.name, "--node", &old[1].node]).await;
    scene
        .until("a pass to fail", async || scene.logs().await.iter().any(|it| it.line.contains("pods is forbidden")))
        .await;
    assert_eq!(scene.size(fleet).await.0, 2);
    roles.replace(&role.name_any(), &Default::default(), &role).await.unwrap();
    no_repair.withdraw().await;

    // AWS's own reason is shown, and cancelling gives back the unit that it could not fill.
    scene.blocked_by("We currently do not have sufficient m5.large capacity.").await;
    assert_eq!(scene.size(fleet).await.0, 3);
    scene.drover(&["rotate", &scene.name, "--cancel"]).await;
    scene.until("the surge to be given back", async || scene.size(fleet).await.0 == 2).await;

    // A load balancer keeps the drained node from being terminated, which leaves time to pause.
    let by_instance = TargetGroup::create(&scene, "instance").await;
    by_instance.register(&old[1].id).await;
    let (by_address, slow) = (TargetGroup::create(&scene, "ip").await, Workload::deployment("slow", 1));
    let pods = Api::<Pod>::namespaced(scene.kube.clone(), NAMESPACE);
    let address = |pod: Pod| pod.status.unwrap().pod_ip.unwrap();
    let first = slow.ready(&scene.kube, NAMESPACE).await.remove(0);
    by_address.register(&address(first.clone())).await;
    scene.fail_launches(None).await;
    scene.drover(&["rotate", &scene.name, "--node", &old[1].node]).await;

    // The pod stays until its successor is a healthy target.
    let successor = async || {
        let all = pods.list(&ListParams::default().labels("app=slow")).await.unwrap();
        all.into_iter().find(|pod| pod.uid() != first.uid() && is_serving(pod))
    };
    let successor = scene.eventually("the successor", successor).await;
    let asked = async || scene.sandbox.calls().await.iter().filter(|it| it.action == "DescribeTargetHealth").count();
    let before = asked().await;
    scene.until("the drain to ask again", async || asked().await > before + 2).await;
    assert!(is_serving(&pods.get(&first.name_any()).await.unwrap()));
    by_address.register(&address(successor)).await;

    let deregistering = async || {
        scene.drains().await.reports.iter().any(|it| it.state.to_string() == "it is still a load balancer target")
    };
    scene.until("the drain to wait for the load balancer", deregistering).await;
    assert!(scene.nodes.get(&old[1].node).await.unwrap().labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS));
    scene.drover(&["pause", &scene.name, "--reason", "an incident"]).await;
    scene.until("the cordon to be lifted", async || !scene.is_cordoned(&old[1].node).await).await;

    scene.drover(&["resume", &scene.name]).await;
    scene
        .until("the drain to resume", async || scene.roster().await.nodes().any(|it| it.phase == Phase::Draining))
        .await;
    assert!(scene.machine(&old[1].id).await.in_service());
    by_instance.deregister(&old[1].id).await;
    scene.terminated(&old[1].id).await;
    scene.nodes(2).await;
    assert!(scene.machine(&old[0].id).await.in_service());
    assert_lossless(&observer.recovered().await);
}
