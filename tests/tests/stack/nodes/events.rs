use drover_drain::Departure;
use drover_nodes::{Causes, PerInstance};
use drover_tests::kubernetes::{self as k8s, Workload};
use drover_tests::sandbox::{Fault, Machine};
use jiff::{Timestamp, ToSpan};
use serde_json::json;

use super::{Scene, assert_lossless, event};

#[tokio::test]
async fn a_warned_asg_node_is_replaced_at_once_and_loses_nothing() {
    let groups = "[{name: main, type: asg, spot: true, instanceTypes: [m5.large], minSize: 1, maxSize: 1}]";
    let (scene, machines) = Scene::start("reclaimed", groups, 1).await;
    let doomed = &machines[0];
    scene.run(&Workload::deployment("web", 1).starts_in(1.0).stops_in(0.5)).await;
    scene.budget("web", json!({"minAvailable": 1})).await;
    let observer = scene.observe().await;

    // The only node: its pod survives only if the replacement starts at the warning.
    scene.sandbox.interrupt(&[&doomed.id], 120.0).await;
    scene.terminated(&doomed.id).await;

    assert_lossless(&observer.recovered().await);
    scene.nodes(1).await;
    assert_eq!(scene.size(&doomed.group).await, (1, 1));
    scene.rest().await;
    let report = scene.drains().await.reports.remove(0);
    assert_eq!((report.node.name.as_str(), report.pods[0].departure), (&*doomed.node, Some(Departure::HandedOver)));

    // Late events about a machine that is gone change nothing. Advice about its replacement marks their end.
    let (before, replacement) = (scene.calls().await.len(), scene.nodes(1).await.remove(0));
    for sample in ["state-change", "spot-warning", "terminate-hook"] {
        scene.send(event(sample, doomed, Timestamp::now())).await;
    }
    scene.sandbox.advise_rebalance(&replacement.id).await;
    scene.until("the advice", async || scene.roster().await.nodes().any(|it| it.causes == ["rebalance"])).await;
    scene.rest().await;
    let about_it =
        |call: &&drover_tests::sandbox::Call| call.action == "PutObject" && call.resource.contains(&doomed.id);
    assert_eq!(scene.calls().await[before..].iter().filter(about_it).count(), 0);
    // The replacement is young, so the advice is not acted on either.
    assert!(scene.writes(before).await.is_empty());
    assert!(!scene.is_cordoned(&replacement.node).await);
}

#[tokio::test]
async fn warnings_find_their_node_whatever_else_goes_wrong() {
    let groups = "[{name: main, spot: true, instanceTypes: [m5.large], minSize: 6, maxSize: 6}]";
    let (scene, machines) = Scene::start("noticed", groups, 6).await;
    let [renamed, throttled, retried, late, spared, bystander] = &machines[..] else { panic!() };
    scene.run_on(late, Workload::deployment("stubborn", 1).grace(5)).await;
    scene.budget("stubborn", json!({"maxUnavailable": 0})).await;
    let observer = scene.observe().await;
    let cordoned =
        async |node: &str| scene.until(&format!("a cordon on {node}"), async || scene.is_cordoned(node).await).await;

    // The instance's Node has a name of its own, and another machine has inherited its usual one.
    let mut node = scene.nodes.get(&renamed.node).await.unwrap();
    scene.nodes.delete(&renamed.node, &Default::default()).await.unwrap();
    node.metadata = kube::api::ObjectMeta { name: Some("worker-7".into()), ..Default::default() };
    scene.nodes.create(&Default::default(), &node).await.unwrap();
    let mut heir = k8s::node(&renamed.node, json!({}));
    heir["spec"] = json!({"providerID": "aws:///us-east-1a/i-0ffffffffffffffff"});
    k8s::create(&scene.kube, None, heir).await.unwrap();

    let stranger = Machine { id: "i-0eeeeeeeeeeeeeeee".into(), ..bystander.clone() };
    scene.send("{not json").await;
    scene.send(event("test-notification", bystander, Timestamp::now())).await;
    scene.send(event("spot-warning", &stranger, Timestamp::now())).await;
    scene.send(event("terminate-hook-of-eks", bystander, Timestamp::now())).await;
    scene.send(event("state-change", bystander, Timestamp::now() - 5.minutes())).await;
    scene.send(event("spot-warning", bystander, Timestamp::now() - 1.hour())).await;
    scene.send(event("spot-warning-through-sns", renamed, Timestamp::now())).await;
    cordoned("worker-7").await;
    assert!(!scene.is_cordoned(&renamed.node).await);

    let fault = scene.inject(Fault::throttle(1.0).on("ec2", "DescribeInstances").by("notice")).await;
    scene.send(event("spot-warning", throttled, Timestamp::now())).await;
    cordoned(&throttled.node).await;
    fault.withdraw().await;

    // A cause that could not be stored brings its message back.
    let refusal = Fault::fail(403, "AccessDenied", "Access Denied").on("s3", "PutObject").touching(&retried.id);
    let fault = scene.inject(refusal).await;
    scene.send(event("spot-warning", retried, Timestamp::now())).await;
    let causes =
        async |machine: &Machine| scene.store.get::<Causes>(&Causes::key(&scene.name, &machine.id)).await.unwrap();
    scene.eventually("the cause", async || causes(retried).await).await;
    assert!(fault.spent().await);

    // The deadline counts from the event's time, so a blocked pod goes now, with all its grace.
    scene.send(event("spot-warning", late, Timestamp::now() - 100.seconds())).await;
    let deleted = async || observer.score().await.pods.into_iter().find(|pod| pod.signalled.is_some());
    assert_eq!(scene.eventually("the blocked pod to be deleted", deleted).await.grace_seconds, Some(5));

    // When no reclaim comes, our cordon is lifted and an operator's stays.
    scene.patch(&spared.node, json!({"spec": {"unschedulable": true}})).await;
    scene.send(event("spot-warning", spared, Timestamp::now())).await;
    scene.eventually("the drain", async || causes(spared).await?.drained).await;
    for machine in [late, spared] {
        let backdate = |causes: &mut Causes| causes.interruption = Some(Timestamp::now() - 1.hour());
        scene.store.update(&Causes::key(&scene.name, &machine.id), backdate).await.unwrap();
    }
    scene.tick().await;
    scene.until("our cordon to be lifted", async || !scene.is_cordoned(&late.node).await).await;
    scene.loop_ended("drain").await;
    assert!(scene.is_cordoned(&spared.node).await);

    assert_eq!((causes(bystander).await, causes(&stranger).await), (None, None));
    assert!(!scene.is_cordoned(&bystander.node).await);
    assert_eq!(
        scene.count("CompleteLifecycleAction").await + scene.count("TerminateInstanceInAutoScalingGroup").await,
        0
    );
}

#[tokio::test]
async fn advice_and_maintenance_replace_nodes_before_anything_happens() {
    let groups = "[{name: ours, type: asg, spot: true, instanceTypes: [m5.large], minSize: 2, maxSize: 4},
        {name: theirs, spot: true, instanceTypes: [m5.large], minSize: 1, maxSize: 4}]";
    let (scene, machines) = Scene::start("advised", groups, 3).await;
    let (ours, theirs): (Vec<_>, Vec<_>) = machines.iter().partition(|it| it.group.contains("ours"));
    for (index, machine) in machines.iter().enumerate() {
        scene.sandbox.age(&machine.id, jiff::SignedDuration::from_hours(5)).await;
        scene.run_on(machine, Workload::deployment(&format!("app{index}"), 1).starts_in(1.0)).await;
    }
    let observer = scene.observe().await;

    let mut maintenance = event("maintenance-scheduled", ours[0], Timestamp::now());
    maintenance["detail"]["startTime"] = (Timestamp::now() + 24.hours()).to_string().into();
    scene.sandbox.emit(maintenance).await;
    scene.sandbox.advise_rebalance(&ours[1].id).await;
    scene.sandbox.advise_rebalance(&theirs[0].id).await;
    for machine in &machines {
        scene.terminated(&machine.id).await;
    }

    scene.nodes(3).await;
    assert_lossless(&observer.recovered().await);
    // Capacity Rebalancing replaced its own, and Drover only handed the pod over.
    assert!(
        scene
            .writes(0)
            .await
            .iter()
            .all(|call| call.caller == "reconcile" || !call.resource.contains(&theirs[0].group))
    );
    assert_eq!(scene.machines().await.len(), 6);
}
