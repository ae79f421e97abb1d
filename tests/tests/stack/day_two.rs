//! Upgrades, drift, and the end of a cluster.

use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use drover_store::{Stage, State};
use drover_tests::kubernetes::{self as k8s, Observer, Workload};
use drover_tests::sandbox::{Cluster, Sandbox};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::by_hand::SUBNETS;
use crate::uploads::{assert_no_writes, assert_nothing_was_denied, scheduled_pass};

const BOTH_KINDS: &str = "nodeGroups:
  - {name: managed, instanceTypes: [m5.large], minSize: 1, maxSize: 4, labels: {tier: web}}
  - {name: plain, type: asg, instanceTypes: [m5.large], minSize: 1, maxSize: 1}";

async fn blocked_on(cluster: &Cluster<'_>, words: &str) {
    let says = async || {
        let resources = cluster.inventory().await.resources;
        resources.iter().any(|it| it.stage == Stage::Blocked && it.detail.iter().any(|text| text.contains(words)))
    };
    cluster.until(&format!("the status to say: {words}"), says).await;
}

async fn hooks(cluster: &Cluster<'_>, group: &str) -> Vec<String> {
    let request =
        aws_sdk_autoscaling::Client::new(&cluster.aws).describe_lifecycle_hooks().auto_scaling_group_name(group);
    request
        .send()
        .await
        .unwrap()
        .lifecycle_hooks()
        .iter()
        .filter_map(|it| it.lifecycle_hook_name.clone())
        .sorted()
        .collect()
}

#[tokio::test]
async fn two_minor_versions_are_crossed_in_order_with_no_loss() {
    let cluster = Sandbox::shared().cluster("upgraded").await;
    let at = |version: &str| cluster.spec(BOTH_KINDS).replace("1.34", version);
    cluster.settle(&at("1.33")).await;
    cluster.nodes(2).await;
    let kube = cluster.kube().await;
    for workload in [Workload::deployment("web", 4), Workload::deployment("single", 1)] {
        let workload = workload.starts_in(1.0).stops_in(0.5);
        workload.create(&kube, "default").await.unwrap();
        workload.ready(&kube, "default").await;
    }
    k8s::create(&kube, Some("default"), k8s::budget("web", json!({"maxUnavailable": 1}))).await.unwrap();
    let observer = Observer::start(&kube, Some("default")).await.unwrap();
    let finding = json!({"name": "Deprecated APIs", "status": "ERROR", "reason": "flowcontrol/v1beta3 is in use"});
    cluster.ask::<()>("set_insights", json!({"findings": [finding]})).await;
    let before = cluster.calls().await.len();

    let revision = cluster.upload(&at("1.35")).await;

    blocked_on(&cluster, "flowcontrol/v1beta3 is in use").await;
    assert_no_writes(&cluster, before).await;
    cluster.ask::<()>("set_insights", json!({"findings": []})).await;
    cluster.sandbox.fire_schedule().await;
    let between = async || cluster.inventory().await.groups["managed"].retiring.len() == 1;
    cluster.until("a successor", between).await;
    // An autoscaler grows the group midway.
    let successor = cluster.inventory().await.groups["managed"].current.clone().unwrap().auto_scaling_group;
    cluster
        .until("the first step to end", async || cluster.inventory().await.groups["managed"].retiring.is_empty())
        .await;
    let grow = aws_sdk_autoscaling::Client::new(&cluster.aws).set_desired_capacity().desired_capacity(2);
    grow.auto_scaling_group_name(successor).send().await.unwrap();
    cluster.settled_on(&revision).await;

    cluster.nodes(3).await;
    let nodes = Api::<Node>::all(kube.clone());
    let upgraded =
        |node: &Node| node.status.as_ref().unwrap().node_info.as_ref().unwrap().kubelet_version.starts_with("v1.35");
    cluster.until("only new nodes", async || nodes.list(&Default::default()).await.unwrap().iter().all(upgraded)).await;
    let score = observer.recovered().await;
    assert_eq!((score.replica_seconds_lost, score.budget_breaches), (0.0, Vec::new()));
    let milestones = ["UpdateClusterVersion", "UpdateAddon", "CreateNodegroup", "DeleteNodegroup"];
    let writes = cluster.writes(before).await.into_iter().filter(|call| call.error.is_none()).map(|call| call.action);
    assert_eq!(
        writes.filter(|action| milestones.contains(&action.as_str())).dedup().collect_vec(),
        milestones.repeat(2)
    );

    let downgrade = cluster.drover_with("apply", &at("1.34")).await;
    assert_eq!(downgrade.code, Some(2));
    assert!(downgrade.stderr.contains("the cluster runs 1.35, and Drover does not downgrade"), "{}", downgrade.stderr);

    // EKS upgrades a control plane whose support has ended.
    cluster.ask::<()>("force_upgrade", json!({"version": "1.36"})).await;
    let inventory = cluster.settle(&at("1.35")).await;
    assert!(inventory.notes.iter().any(|note| note.starts_with("EKS has upgraded the control plane to 1.36")));
    cluster
        .until("nodes to follow", async || !nodes.list(&Default::default()).await.unwrap().iter().any(upgraded))
        .await;
    assert_nothing_was_denied(&cluster).await;
}

#[tokio::test]
async fn edits_by_hand_are_repaired_and_reported_unless_the_cluster_is_paused() {
    let cluster = Sandbox::shared().cluster("drifted").await;
    let spec = cluster.spec(BOTH_KINDS);
    let inventory = cluster.settle(&spec).await;
    let machines = cluster.nodes(2).await;
    let (iam, scaling) = (aws_sdk_iam::Client::new(&cluster.aws), aws_sdk_autoscaling::Client::new(&cluster.aws));
    let role = inventory.outputs["role"].rsplit('/').next().unwrap();
    let plain = &inventory.outputs["nodeGroups.plain.autoScalingGroup"];
    let rights = Api::<ClusterRole>::all(cluster.kube().await);

    cluster.sandbox.drover(&["pause", "drifted", "--reason", "an incident", "--for", "1h"]).await.success();
    cluster.until("the pause", async || cluster.inventory().await.state == State::Paused).await;
    let before = cluster.calls().await.len();
    let stray = "arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess";
    iam.attach_role_policy().role_name(role).policy_arn(stray).send().await.unwrap();
    let theirs = aws_sdk_iam::types::Tag::builder().key("backup").value("daily").build().unwrap();
    iam.tag_role().role_name(role).tags(theirs).send().await.unwrap();
    scaling
        .delete_lifecycle_hook()
        .auto_scaling_group_name(plain)
        .lifecycle_hook_name("drover-terminate")
        .send()
        .await
        .unwrap();
    rights.delete("drover:notice", &Default::default()).await.unwrap();
    let paused = cluster.drover_with("apply", &spec).await;
    assert!(paused.code == Some(1) && paused.stderr.contains("`drifted` is paused"), "{}", paused.stderr);
    assert!(cluster.sandbox.drover(&["status", "drifted"]).await.success().contains("an incident"));
    assert_no_writes(&cluster, before).await;

    cluster.sandbox.drover(&["resume", "drifted"]).await.success();
    cluster.settled_on(cluster.record().await.revision().unwrap()).await;
    assert_eq!(hooks(&cluster, plain).await, ["drover-launch", "drover-terminate"]);
    assert!(rights.get_opt("drover:notice").await.unwrap().is_some());

    iam.attach_role_policy().role_name(role).policy_arn(stray).send().await.unwrap();
    scheduled_pass(&cluster).await;
    cluster.until("a repair", async || !cluster.inventory().await.repairs.is_empty()).await;
    let attached = iam.list_attached_role_policies().role_name(role).send().await.unwrap();
    assert_eq!(
        attached.attached_policies().iter().map(|it| it.policy_name().unwrap()).collect_vec(),
        ["AmazonEKSClusterPolicy"]
    );
    assert!(
        iam.get_role().role_name(role).send().await.unwrap().role.unwrap().tags().iter().any(|tag| tag.key == "backup")
    );
    assert!(cluster.sandbox.drover(&["status", "drifted"]).await.success().contains("role/cluster: put back policies"));

    // Lost records come back from the bucket's versions.
    let before = cluster.calls().await.len();
    for document in ["record.json", "inventory.json"] {
        cluster.store.delete(&format!("clusters/drifted/{document}")).await.unwrap();
    }
    scheduled_pass(&cluster).await;
    cluster.until("the records", async || cluster.inventory().await.state == State::Settled).await;
    assert_no_writes(&cluster, before).await;
    assert_eq!(
        cluster.nodes(2).await.iter().map(|it| &it.id).collect_vec(),
        machines.iter().map(|it| &it.id).collect_vec()
    );
}

#[tokio::test]
async fn destroy_clears_what_is_ours_in_order_and_nothing_brings_it_back() {
    let cluster = Sandbox::shared().cluster("doomed").await;
    let spec = cluster
        .spec(BOTH_KINDS)
        .replace("endpoint: public", "endpoint: public\n  secretsEncryption: {createKey: true}");
    let spec = spec
        .replace("access:", "  nodeSecurityGroups: {rules: [{direction: ingress, ports: 80, self: true}]}\naccess:");
    let inventory = cluster.settle(&spec).await;
    cluster.nodes(2).await;
    let (kube, ec2) = (cluster.kube().await, aws_sdk_ec2::Client::new(&cluster.aws));
    let elb = aws_sdk_elasticloadbalancingv2::Client::new(&cluster.aws);

    // A budget that no drain could meet, a Service with its balancer, and interfaces that outlive their nodes.
    Workload::deployment("dns", 2).create(&kube, "default").await.unwrap();
    k8s::create(&kube, Some("default"), k8s::budget("dns", json!({"maxUnavailable": 0}))).await.unwrap();
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "finalizers": ["example.com/balancer"]},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
    k8s::create(&kube, Some("default"), service).await.unwrap();
    let tag =
        |key: &str, value: &str| aws_sdk_elasticloadbalancingv2::types::Tag::builder().key(key).value(value).build();
    let balancer =
        elb.create_load_balancer().name("doomed-web").r#type("network".into()).subnets(SUBNETS[0]).subnets(SUBNETS[1]);
    let balancer =
        balancer.tags(tag("elbv2.k8s.aws/cluster", "doomed")).tags(tag("service.k8s.aws/stack", "default/web"));
    let balancer = balancer.send().await.unwrap().load_balancers.unwrap().remove(0).load_balancer_arn;
    let ours = Filter::builder().name("tag:drover.dev/cluster").values("doomed").build();
    let groups = ec2.describe_security_groups().filters(ours.clone());
    let group = groups.clone().send().await.unwrap().security_groups.unwrap().remove(0).group_id.unwrap();
    let interface = async |owner: &str| {
        let tag = Tag::builder().key("cluster.k8s.amazonaws.com/name").value(owner).build();
        let tags = TagSpecification::builder().resource_type(ResourceType::NetworkInterface).tags(tag).build();
        let made =
            ec2.create_network_interface().subnet_id(SUBNETS[0]).groups(&group).tag_specifications(tags).send().await;
        made.unwrap().network_interface.unwrap().network_interface_id.unwrap()
    };
    let (left_behind, foreign) = (interface("doomed").await, interface("another").await);

    for unconfirmed in [&["destroy", "doomed"][..], &["destroy", "doomed", "--confirm", "other"]] {
        assert_eq!(cluster.sandbox.drover(unconfirmed).await.code, Some(2));
    }
    assert!(cluster.record().await.ending.is_none());
    let before = cluster.calls().await.len();
    cluster.sandbox.drover(&["destroy", "doomed", "--confirm", "doomed", "--no-wait"]).await.success();

    let services = Api::<Service>::namespaced(kube, "default");
    cluster
        .until("the Service's deletion", async || {
            services.get("web").await.unwrap().metadata.deletion_timestamp.is_some()
        })
        .await;
    services
        .patch("web", &PatchParams::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}})))
        .await
        .unwrap();
    let lists =
        async |address: &str| cluster.inventory().await.resources.iter().any(|it| it.address.starts_with(address));
    cluster.until("the Service to go", async || !lists("exposure/").await).await;
    assert!(lists("load-balancer/doomed-web").await);
    cluster.nodes(2).await;
    cluster.kill("reconcile").await;
    elb.delete_load_balancer().set_load_balancer_arn(balancer).send().await.unwrap();

    let names_it = async || {
        cluster.inventory().await.resources.iter().any(|it| it.detail.iter().any(|text| text.contains(&foreign)))
    };
    cluster.until("the foreign interface to be named", names_it).await;
    let interfaces =
        ec2.describe_network_interfaces().filters(Filter::builder().name("group-id").values(&group).build());
    let interfaces = interfaces.send().await.unwrap().network_interfaces.unwrap();
    assert_eq!(
        interfaces.iter().map(|it| it.network_interface_id().unwrap()).collect_vec(),
        [&foreign],
        "not {left_behind}"
    );
    ec2.delete_network_interface().network_interface_id(&foreign).send().await.unwrap();
    cluster.until("the end", async || cluster.inventory().await.state == State::Destroyed).await;

    let order = ["DeleteNodegroup", "DeleteCluster"];
    let writes = cluster.writes(before).await.into_iter().filter(|call| call.error.is_none()).map(|call| call.action);
    assert_eq!(writes.filter(|action| order.contains(&action.as_str())).collect_vec(), order);
    let roles =
        aws_sdk_iam::Client::new(&cluster.aws).list_roles().path_prefix("/drover/drover/doomed/").send().await.unwrap();
    let templates = ec2.describe_launch_templates().filters(ours).send().await.unwrap();
    assert_eq!(
        (roles.roles().len(), templates.launch_templates().len(), groups.send().await.unwrap().security_groups().len()),
        (0, 0, 0)
    );
    cluster.nodes(0).await;
    let key = aws_sdk_kms::Client::new(&cluster.aws).describe_key().key_id(&inventory.outputs["secretsKey"]);
    let logs = aws_sdk_cloudwatchlogs::Client::new(&cluster.aws)
        .describe_log_groups()
        .log_group_name_prefix("/aws/eks/doomed/");
    let data = async || {
        (
            key.clone().send().await.unwrap().key_metadata.unwrap().enabled,
            logs.clone().send().await.unwrap().log_groups().len(),
        )
    };
    assert_eq!(data().await, (true, 1));

    let before = cluster.calls().await.len();
    cluster.sandbox.fire_schedule().await;
    cluster
        .until("the schedule", async || cluster.calls().await[before..].iter().any(|it| it.caller == "intake"))
        .await;
    cluster.sandbox.drover(&["destroy", "doomed", "--confirm", "doomed", "--delete-data"]).await.success();
    assert_eq!(data().await, (false, 0));
    assert!(cluster.writes(before).await.iter().all(|call| !call.action.starts_with("Create")));
    assert_nothing_was_denied(&cluster).await;
}

#[tokio::test]
async fn a_released_cluster_runs_on_and_a_new_stack_takes_it_back() {
    let mut sandbox = Sandbox::start(&[]).unwrap();
    let cluster = sandbox.cluster("released").await;
    let spec = cluster.spec(BOTH_KINDS);
    let plain = cluster.settle(&spec).await.outputs["nodeGroups.plain.autoScalingGroup"].clone();
    let machines = cluster.nodes(2).await.into_iter().map(|it| it.id).collect_vec();

    sandbox.drover(&["release", "released", "--confirm", "released"]).await.success();

    let entries =
        aws_sdk_eks::Client::new(&cluster.aws).list_access_entries().cluster_name("released").send().await.unwrap();
    let names = entries
        .access_entries()
        .iter()
        .map(|arn| arn.rsplit('/').next().unwrap())
        .filter(|name| !name.starts_with("released-nodes"));
    assert_eq!(names.filter(|name| !name.starts_with("AWSServiceRole")).collect_vec(), ["Admin"]);
    assert_eq!(hooks(&cluster, &plain).await, [""; 0]);
    assert!(Api::<ClusterRole>::all(cluster.kube().await).get_opt("drover:drain").await.unwrap().is_none());

    // Dropping it would discard the cluster.
    std::mem::forget(cluster);
    sandbox.reinstall().unwrap();
    let cluster = sandbox.cluster("released").await;
    cluster.apply(&spec).await;
    assert_eq!(hooks(&cluster, &plain).await, ["drover-launch", "drover-terminate"]);
    assert_eq!(cluster.nodes(2).await.into_iter().map(|it| it.id).collect_vec(), machines);
}

#[tokio::test]
async fn a_newer_image_is_only_reported_until_the_spec_follows_it_and_a_pin_rolls_back() {
    let sandbox = Sandbox::start(&[]).unwrap();
    let cluster = sandbox.cluster("imaged").await;
    let spec = |managed: &str, plain: &str| {
        cluster.spec(
            &BOTH_KINDS
                .replace("name: managed,", &format!("name: managed, {managed}"))
                .replace("type: asg,", &format!("type: asg, {plain}")),
        )
    };
    let ec2 = aws_sdk_ec2::Client::new(&cluster.aws);
    let images = async || {
        let ids = cluster.nodes(2).await.into_iter().map(|machine| machine.id).collect();
        let reply = ec2.describe_instances().set_instance_ids(Some(ids)).send().await.unwrap();
        reply
            .reservations()
            .iter()
            .flat_map(|it| it.instances())
            .map(|it| it.image_id.clone().unwrap())
            .unique()
            .collect_vec()
    };
    let group = cluster.settle(&spec("", "")).await.groups["managed"].current.clone().unwrap().managed_group;
    let describe = aws_sdk_eks::Client::new(&cluster.aws).describe_nodegroup().cluster_name("imaged");
    let release = describe.set_nodegroup_name(group).send().await.unwrap().nodegroup.unwrap().release_version.unwrap();
    let (first, before) = (images().await, cluster.calls().await.len());

    sandbox.publish_image().await;
    scheduled_pass(&cluster).await;
    cluster
        .until("a newer image in the status", async || {
            sandbox.drover(&["status", "imaged"]).await.stdout.contains("is newer")
        })
        .await;
    assert!(cluster.writes(before).await.iter().all(|call| call.caller == "drain"), "only a launch hook may end");

    cluster.settle(&spec("followLatestImage: true,", "followLatestImage: true,")).await;
    let second = images().await;
    assert!(second.len() == 1 && second != first, "{first:?} became {second:?}");

    cluster.settle(&spec(&format!("releaseVersion: {release},"), &format!("ami: {},", first[0]))).await;
    assert_eq!(images().await, first);
}
