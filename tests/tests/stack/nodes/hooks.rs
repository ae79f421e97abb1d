use drover_drain::Wait;
use drover_tests::kubernetes::Workload;
use drover_tests::sandbox::Machine;
use jiff::{Timestamp, ToSpan};
use serde_json::json;

use super::{Scene, event};

#[tokio::test]
async fn our_hooks_hold_an_instance_for_as_long_as_it_needs_and_no_longer() {
    let groups = "[{name: main, type: asg, instanceTypes: [m5.large], minSize: 0, initialSize: 2, maxSize: 5}]";
    let (scene, machines) = Scene::start("hooked", groups, 2).await;
    let state = async |machine: &Machine| scene.machine(&machine.id).await.lifecycle.unwrap_or_default();
    let scale_in = async |machine: &Machine| {
        let terminate = scene.autoscaling.terminate_instance_in_auto_scaling_group().instance_id(&machine.id);
        terminate.should_decrement_desired_capacity(true).send().await.unwrap();
    };

    // Three launches that cannot join yet: one is terminated, one times out, and the rest wait for Ready.
    scene.block_joins(true).await;
    scene.autoscale("main", 5).await;
    let held = async || {
        let launched = scene.machines().await.split_off(2);
        let waits = |it: &Machine| it.lifecycle.as_deref() == Some("Pending:Wait") && it.problem.is_some();
        <[Machine; 3]>::try_from(launched).ok().filter(|launched| launched.iter().all(waits))
    };
    let [unwanted, overdue, slow] = scene.eventually("three launches to be held", held).await;
    scale_in(&unwanted).await;
    scene.terminated(&unwanted.id).await;
    scene.send(event("launch-hook", &overdue, Timestamp::now() - 20.minutes())).await;
    scene.terminated(&overdue.id).await;
    assert_eq!(state(&slow).await, "Pending:Wait");
    scene.block_joins(false).await;
    scene.nodes(4).await;

    // A pod that may not be evicted keeps its instance, with heartbeats, until the limit.
    let busy = &machines[0];
    scene.run_on(busy, Workload::deployment("stubborn", 1).grace(5)).await;
    scene.budget("stubborn", json!({"maxUnavailable": 0})).await;
    let observer = scene.observe().await;
    scale_in(busy).await;
    scene.until("the hook", async || state(busy).await == "Terminating:Wait").await;
    scene.send(event("terminate-hook", busy, Timestamp::now() - 30.minutes())).await;
    scene.until("a heartbeat", async || scene.count("RecordLifecycleActionHeartbeat").await > 0).await;
    let named = async || {
        let drains = scene.drains().await;
        drains
            .reports
            .iter()
            .flat_map(|it| it.blockers())
            .any(|(_, wait)| *wait == Wait::Budget { name: "stubborn".into() })
    };
    scene.until("the budget to be named", named).await;
    assert_eq!(state(busy).await, "Terminating:Wait");

    scene.send(event("terminate-hook", busy, Timestamp::now() - 3580.seconds())).await;
    scene.terminated(&busy.id).await;
    assert_eq!(observer.score().await.pods[0].grace_seconds, Some(5));
    scene.rest().await;
}
