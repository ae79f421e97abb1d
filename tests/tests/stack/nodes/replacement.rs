use drover_tests::kubernetes::Workload;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{NAMESPACE, Scene, assert_lossless, is_marked};

const EKS_LABEL: &str = "eks.amazonaws.com/nodegroup";

#[tokio::test]
async fn a_new_instance_type_takes_over_the_live_size_with_no_loss() {
    let groups = |kind: &str| {
        format!(
            "[{{name: main, instanceTypes: [{kind}], minSize: 1, initialSize: 2, maxSize: 9, rotation: {{budget: 2}}}}]"
        )
    };
    let (scene, _) = Scene::start("resized", &groups("m5.large"), 2).await;
    scene.autoscale("main", 5).await;
    let old = scene.nodes(5).await;
    scene.run(&Workload::deployment("web", 6).starts_in(1.0).stops_in(0.5)).await;
    scene.budget("web", json!({"maxUnavailable": 1})).await;
    let old_group = scene.all_nodes().await[0].labels()[EKS_LABEL].clone();
    let apps = Api::<Deployment>::namespaced(scene.kube.clone(), "kube-public");
    let tied = Workload::deployment("tied", 1).on("kubernetes.io/hostname", &old[0].node).on(EKS_LABEL, &old_group);
    tied.create(&scene.kube, "kube-public").await.unwrap();
    tied.ready(&scene.kube, "kube-public").await;
    let observer = scene.observe().await;

    scene.change(&groups("c5.xlarge")).await;

    // A pod that only the old group can run holds the last node, and the group with it.
    for machine in &old[1..] {
        scene.terminated(&machine.id).await;
    }
    scene.blocked_by("pod `kube-public/tied").await;
    assert_eq!((scene.count("DeleteNodegroup").await, scene.is_cordoned(&old[0].node).await), (0, false));

    let successor = scene.machines().await.pop().unwrap().group;
    scene.autoscale("main", scene.size(&successor).await.0 + 2).await;
    apps.delete("tied", &Default::default()).await.unwrap();
    scene.until("the old group to be deleted", async || scene.count("DeleteNodegroup").await > 0).await;

    assert!(scene.nodes(7).await.iter().all(|machine| machine.group == successor));
    scene.rest().await;
    assert_eq!(scene.size(&successor).await, (7, 9));
    assert_lossless(&observer.recovered().await);
    let nodes = scene.all_nodes().await;
    assert!(nodes.iter().all(|it| !is_marked(it) && it.labels()["node.kubernetes.io/instance-type"] == "c5.xlarge"));
}

#[tokio::test]
async fn shrinking_and_removing_groups_drain_first_and_strand_no_pod() {
    let main = |max: u32, labels: &str| {
        format!(
            "{{name: main, type: asg, instanceTypes: [m5.large], minSize: 1, initialSize: {max}, maxSize: {max}, labels: {{{labels}}}}}"
        )
    };
    let batch = "{name: batch, instanceTypes: [m5.large], minSize: 1, maxSize: 1, labels: {work: batch}}";
    let (scene, _) = Scene::start("shrunk", &format!("[{}, {batch}]", main(3, "")), 4).await;
    scene.run(&Workload::deployment("web", 4).starts_in(1.0)).await;
    let picky = Workload::deployment("picky", 1).on("work", "batch").starts_in(1.0);
    scene.run(&picky).await;
    let observer = scene.observe().await;

    scene.change(&format!("[{}]", main(1, ""))).await;
    scene.blocked_by("no other node can hold pod `default/picky").await;
    let left = scene.nodes(2).await;
    assert_eq!(scene.count("DeleteNodegroup").await, 0);

    // A new label is a new template for an `asg` group, so its node is replaced, and the pod has a place.
    scene.change(&format!("[{}]", main(1, "work: batch"))).await;
    for machine in &left {
        scene.terminated(&machine.id).await;
    }
    let last = scene.nodes(1).await.remove(0);
    scene.until("the group to be deleted", async || !scene.inventory().await.groups.contains_key("batch")).await;
    scene.until("the maximum to be put back", async || scene.size(&last.group).await == (1, 1)).await;
    picky.ready(&scene.kube, NAMESPACE).await;
    assert_lossless(&observer.recovered().await);
}
