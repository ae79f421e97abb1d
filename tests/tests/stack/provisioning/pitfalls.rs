//! Edits and conditions that are known to trip up provisioning tools, on the deployed stack.

use drover_store::{Stage, State};
use drover_tests::sandbox::{Cluster, Fault, Sandbox};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Request, assert_nothing_was_denied, edit, make_role, requests};

/// A cluster whose spec is edited step by step.
struct Story<'a> {
    cluster: Cluster<'a>,
    spec: String,
}

impl Story<'_> {
    /// Settles on the edited spec, and returns the writes that succeeded on the way.
    async fn edit(&mut self, edits: &[(&str, &str)]) -> Vec<Request> {
        let before = requests(&self.cluster).await.len();
        self.spec = edit(&self.spec, edits);
        self.cluster.settle(&self.spec).await;
        requests(&self.cluster).await.into_iter().skip(before).filter(|it| it.error.is_none()).collect()
    }

    async fn scaling_group(&self, group: &str) -> aws_sdk_autoscaling::types::AutoScalingGroup {
        let name = self.cluster.inventory().await.groups[group].current.clone().unwrap().auto_scaling_group;
        let describe = aws_sdk_autoscaling::Client::new(&self.cluster.aws).describe_auto_scaling_groups();
        describe.auto_scaling_group_names(name).send().await.unwrap().auto_scaling_groups.unwrap().remove(0)
    }

    /// The minimum, desired and maximum size.
    async fn sizes(&self, group: &str) -> [i32; 3] {
        let group = self.scaling_group(group).await;
        [group.min_size, group.desired_capacity, group.max_size].map(Option::unwrap)
    }

    /// What the autoscaler is told about the nodes of an empty group.
    async fn node_template(&self, group: &str) -> Vec<String> {
        let tags = self.scaling_group(group).await.tags.unwrap();
        let hints = tags.iter().filter_map(|tag| Some((tag.key()?.split_once("/node-template/")?.1, tag.value()?)));
        hints.map(|(key, value)| format!("{key}={value}")).sorted().collect()
    }
}

fn sent<'a>(writes: &'a [Request], action: &str) -> Vec<&'a Value> {
    writes.iter().filter(|it| it.action == action).map(|it| &it.params).collect()
}

#[tokio::test]
async fn a_running_cluster_takes_edit_after_edit() {
    let cluster = Sandbox::shared().cluster("edited").await;
    let spec = cluster.spec(
        "addons: [{ name: coredns, configurationValues: { replicaCount: 2 } }]
nodeDefaults: { instanceTypes: [m5.large] }
nodeGroups:
  - { name: main, minSize: 1, maxSize: 2 }
  - { name: idle, minSize: 0, maxSize: 9, labels: { a: b, c: d }, taints: [{ key: e, value: f, effect: NoSchedule }] }",
    );
    let mut story = Story { cluster, spec };

    let creation = story.edit(&[]).await;
    let first =
        |action: &str, holds: &str| creation.iter().position(|it| it.action == action && it.text().contains(holds));
    assert!(first("CreateAddon", "vpc-cni").unwrap() < first("CreateNodegroup", "").unwrap(), "nodes need the CNI");
    assert!(sent(&creation, "CreateAddon").iter().all(|it| it["resolveConflicts"] == "OVERWRITE"));

    a_busy_control_plane_gets_one_update_at_a_time(&mut story).await;
    the_size_has_one_owner(&mut story).await;
    an_empty_group_tells_the_autoscaler_about_its_nodes(&mut story).await;
    a_successor_whose_reply_is_lost_is_made_once(&mut story).await;
    an_entry_that_exists_is_adopted_with_its_path(&mut story).await;
    what_only_a_new_cluster_could_have_deletes_nothing(&story).await;

    let writes = story.edit(&[("\n  - { name: idle", "\n  # { name: idle")]).await;
    let deleted = writes.iter().map(|it| &it.action).sorted().collect_vec();
    assert_eq!(deleted, ["DeleteLaunchTemplate", "DeleteNodegroup"], "the shared role and its entry stay");
    assert_eq!((story.cluster.nodes(5).await.len(), story.cluster.machines().await.len()), (5, 5));
    assert_nothing_was_denied(&story.cluster).await;
}

async fn a_busy_control_plane_gets_one_update_at_a_time(story: &mut Story<'_>) {
    let busy = Fault::fail(409, "ResourceInUseException", "Cannot update: an update is in progress");
    let busy = story.cluster.inject(busy.on("eks", "UpdateClusterConfig").times(2)).await;
    let plane = "endpoint: public\n  deletionProtection: true\n  logging: { types: [audit] }";

    let writes = story.edit(&[("endpoint: public", plane), ("replicaCount: 2", "replicaCount: 3")]).await;

    assert!(busy.spent().await);
    let kinds = |params: &&Value| ["logging", "deletionProtection"].map(|key| params.get(key).is_some());
    assert_eq!(sent(&writes, "UpdateClusterConfig").iter().map(kinds).collect_vec(), [[true, false], [false, true]]);
    assert_eq!(sent(&writes, "UpdateAddon").iter().map(|it| &it["resolveConflicts"]).collect_vec(), ["PRESERVE"]);
}

async fn the_size_has_one_owner(story: &mut Story<'_>) {
    let writes = story.edit(&[("minSize: 1, maxSize: 2", "minSize: 3, maxSize: 6")]).await;
    let scaling = sent(&writes, "UpdateNodegroupConfig").iter().map(|it| it["scalingConfig"].clone()).collect_vec();
    assert_eq!(scaling, [json!({ "minSize": 3, "desiredSize": 3, "maxSize": 6 })]);

    story.cluster.autoscale("main", 4).await;
    story.edit(&[("maxSize: 6", "maxSize: 7")]).await;
    assert_eq!(story.sizes("main").await, [3, 4, 7]);

    // As EKS leaves it when it abandons an update.
    let raise = aws_sdk_autoscaling::Client::new(&story.cluster.aws).update_auto_scaling_group().max_size(13);
    raise.set_auto_scaling_group_name(story.scaling_group("main").await.auto_scaling_group_name).send().await.unwrap();
    story.edit(&[]).await;
    assert_eq!(story.sizes("main").await, [3, 4, 7]);

    story.edit(&[("maxSize: 7", "maxSize: 7, size: 5")]).await;
    assert_eq!(story.sizes("main").await, [3, 5, 7]);
}

async fn an_empty_group_tells_the_autoscaler_about_its_nodes(story: &mut Story<'_>) {
    let (own, taint) = ("label/drover.dev/group=idle", "taint/e=f:NoSchedule");
    assert_eq!(story.node_template("idle").await, ["label/a=b", "label/c=d", own, taint]);
    story.edit(&[(", c: d", "")]).await;
    assert_eq!(story.node_template("idle").await, ["label/a=b", own, taint]);
}

async fn a_successor_whose_reply_is_lost_is_made_once(story: &mut Story<'_>) {
    let lost = story.cluster.inject(Fault::lose_reply().on("eks", "CreateNodegroup").until_withdrawn()).await;
    let writes = story.edit(&[("name: idle,", "name: idle, spot: true,")]).await;
    lost.withdraw().await;

    let names = |action| sent(&writes, action).iter().map(|it| it["nodegroupName"].to_string()).unique().collect_vec();
    let (made, deleted) = (names("CreateNodegroup"), names("DeleteNodegroup"));
    assert!(made.len() == 1 && deleted.len() == 1 && made != deleted, "{made:?} {deleted:?}");
}

async fn an_entry_that_exists_is_adopted_with_its_path(story: &mut Story<'_>) {
    let [old, new] =
        [make_role(&story.cluster, "/team/", "Readers").await, make_role(&story.cluster, "/team/", "Auditors").await];
    let eks = aws_sdk_eks::Client::new(&story.cluster.aws);
    eks.create_access_entry().cluster_name("edited").principal_arn(&old).send().await.unwrap();
    let entry = |arn| format!("{{ principalARN: {arn}, accessPolicies: [{{ name: AmazonEKSViewPolicy }}] }}");

    let writes = story.edit(&[("access:", &format!("access:\n  entries: [{}, {}]", entry(&old), entry(&new)))]).await;

    assert_eq!(sent(&writes, "CreateAccessEntry").iter().map(|it| &it["principalArn"]).collect_vec(), [&json!(new)]);
    let policies =
        eks.list_associated_access_policies().cluster_name("edited").principal_arn(&old).send().await.unwrap();
    assert!(policies.associated_access_policies()[0].policy_arn().unwrap().ends_with("/AmazonEKSViewPolicy"));
}

async fn what_only_a_new_cluster_could_have_deletes_nothing(story: &Story<'_>) {
    let plan = async |line: &str| {
        let file =
            story.cluster.file(&edit(&story.spec, &[("endpoint: public", &format!("endpoint: public\n  {line}"))]));
        story.cluster.sandbox.drover(&["plan", "--format", "json", &file.to_string_lossy()]).await
    };
    let refused = plan("serviceIPv4CIDR: 172.29.0.0/16").await;
    assert!(refused.code == Some(2) && format!("{refused:?}").contains("cannot change"), "{refused:?}");

    let planned: Value = serde_json::from_str(&plan("disableDefaultAddons: true").await.success()).unwrap();
    let step = planned["steps"].as_array().unwrap().iter().find(|step| step["address"] == "cluster/edited").unwrap();
    assert_eq!(step["action"], "keep");
}

#[tokio::test]
async fn lag_and_throttling_are_waited_out_but_a_real_refusal_is_not() {
    let cluster = Sandbox::shared().cluster("throttled").await;
    let groups = (0..20).map(|index| format!("{{ name: g{index} }}")).join(", ");
    let defaults = "nodeDefaults: { instanceTypes: [m5.large], minSize: 0, maxSize: 1 }";
    let spec = cluster.spec(&format!("{defaults}\nnodeGroups: [{groups}]"));
    let refuse = |message| Fault::fail(400, "InvalidParameterException", message);
    let unseen =
        refuse("Role with arn: arn:aws:iam::111122223333:role/new, could not be assumed because it does not exist");
    let unseen = cluster.inject(unseen.on("eks", "CreateCluster").times(2)).await;
    let throttle = cluster.inject(Fault::throttle(0.3).on("eks", "DescribeNodegroup")).await;
    cluster.inject(Fault::throttle(0.3).on("eks", "CreateNodegroup")).await;

    cluster.settle(&spec).await;

    assert!(unseen.spent().await);
    throttle.withdraw().await;
    let made = requests(&cluster).await.into_iter().filter(|it| it.error.is_none()).counts_by(|it| it.action);
    assert_eq!((made["CreateCluster"], made["CreateLaunchTemplate"], made["CreateNodegroup"]), (1, 20, 20));
    // A round reads each group once, however long creation takes.
    let reads = cluster.calls().await.into_iter().filter(|it| it.error.is_none()).counts_by(|it| it.action);
    assert!(reads["DescribeNodegroup"] <= 20 * (reads["ListNodegroups"] + 5), "{reads:?}");

    cluster.inject(refuse("That log type is not valid").on("eks", "UpdateClusterConfig").until_withdrawn()).await;
    cluster.upload(&edit(&spec, &[("endpoint: public", "endpoint: public\n  logging: { types: [api] }")])).await;
    cluster.until("the refusal to block", async || cluster.inventory().await.state == State::Blocked).await;
    cluster.loop_ended("reconcile").await;
    assert_eq!(requests(&cluster).await.iter().filter(|it| it.action == "UpdateClusterConfig").count(), 1);
}

#[tokio::test]
async fn a_failed_group_is_not_made_again_and_again_nor_a_busy_one_touched() {
    let sandbox = Sandbox::start(&[]).unwrap();
    sandbox.set_delays(json!({ "join_limit": 3 })).await;
    let cluster = sandbox.cluster("stalled").await;
    let spec = cluster.spec("nodeGroups: [{ name: main, instanceTypes: [m5.large], minSize: 1, maxSize: 2 }]");
    let count = async |action: &str| requests(&cluster).await.iter().filter(|it| it.action == action).count();
    let looks_again = async || {
        let before = cluster.calls().await.len();
        sandbox.fire_schedule().await;
        let rounds = async || cluster.calls().await[before..].iter().any(|it| it.action == "ListAddons");
        cluster.until("another look", rounds).await;
    };

    cluster.fail_launches(Some("Client.InvalidKMSKey.InvalidState")).await;
    cluster.upload(&spec).await;
    let surfaced = async || {
        let resources = cluster.inventory().await.resources;
        resources.iter().any(|it| it.stage == Stage::Blocked && it.detail.iter().any(|text| text.contains("KMSKey")))
    };
    cluster.until("the launch failure to show", surfaced).await;
    looks_again().await;
    assert_eq!(count("CreateNodegroup").await, 1);

    sandbox.set_delays(json!({ "join_limit": 240 })).await;
    cluster.fail_launches(None).await;
    let fleet = cluster.settle(&spec).await.groups["main"].current.clone().unwrap();

    // While EKS updates a group, it raises the maximum for itself. This update never ends.
    sandbox.set_delays(json!({ "boot": 3600 })).await;
    let update = aws_sdk_eks::Client::new(&cluster.aws).update_nodegroup_version().cluster_name("stalled");
    update.set_nodegroup_name(fleet.managed_group).send().await.unwrap();
    let raise = aws_sdk_autoscaling::Client::new(&cluster.aws).update_auto_scaling_group().max_size(8);
    raise.auto_scaling_group_name(fleet.auto_scaling_group).send().await.unwrap();
    let before = cluster.calls().await.len();
    looks_again().await;
    let waits = async || cluster.inventory().await.resources.iter().any(|it| it.stage == Stage::Updating);
    cluster.until("Drover to wait for EKS", waits).await;
    looks_again().await;
    assert_eq!(cluster.writes(before).await.iter().filter(|it| it.caller == "reconcile").join("\n"), "");
}
