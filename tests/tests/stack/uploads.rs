//! From an upload to a settled cluster, and what may go wrong on the way.

use aws_sdk_eks::types::{ClusterStatus, Nodegroup};
use drover_tests::sandbox::{Cluster, Fault, Sandbox};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};

/// One managed group of one node, labelled `tier`.
fn spec(cluster: &Cluster, tier: &str, max_size: u16) -> String {
    cluster.spec(&format!(
        "nodeGroups: [{{name: main, instanceTypes: [m5.large], minSize: 1, maxSize: {max_size}, labels: {{tier: {tier}}}}}]"
    ))
}

async fn node_group(cluster: &Cluster<'_>) -> Nodegroup {
    let name = cluster.inventory().await.groups["main"].current.clone().unwrap().managed_group;
    let describe = aws_sdk_eks::Client::new(&cluster.aws).describe_nodegroup().cluster_name(&cluster.name);
    describe.set_nodegroup_name(name).send().await.unwrap().nodegroup.unwrap()
}

async fn tier(cluster: &Cluster<'_>) -> String {
    node_group(cluster).await.labels.unwrap()["tier"].clone()
}

pub async fn assert_no_writes(cluster: &Cluster<'_>, skip: usize) {
    let writes = cluster.writes(skip).await;
    assert!(writes.is_empty(), "unexpected writes:\n{}", writes.iter().join("\n"));
}

pub async fn assert_nothing_was_denied(cluster: &Cluster<'_>) {
    let denied = cluster.calls().await.into_iter().filter(|call| call.denied()).join("\n");
    assert!(denied.is_empty(), "IAM denied:\n{denied}");
}

/// Fires the schedule, and waits until `reconcile` has looked at the cluster again and ended.
pub async fn scheduled_pass(cluster: &Cluster<'_>) {
    let before = cluster.calls().await.len();
    cluster.sandbox.fire_schedule().await;
    let looked =
        async || cluster.calls().await[before..].iter().any(|it| it.caller == "reconcile" && it.service == "eks");
    cluster.until("a scheduled pass", looked).await;
    cluster.loop_ended("reconcile").await;
}

#[tokio::test]
async fn a_plain_put_makes_a_cluster_and_the_same_spec_again_writes_nothing() {
    let cluster = Sandbox::shared().cluster("plainput").await;
    let spec = spec(&cluster, "web", 2);
    let destination = format!("s3://{}/{}", cluster.sandbox.output("SpecBucket"), cluster.key());

    cluster.sandbox.run("aws", &["s3", "cp", &cluster.file(&spec).to_string_lossy(), &destination]).await.success();

    let accepted = cluster.eventually("intake", async || cluster.record().await.accepted).await;
    cluster.settled_on(&accepted.upload.revision).await;
    let machine = cluster.nodes(1).await.remove(0);
    let node = Api::<Node>::all(cluster.kube().await).get(&machine.node).await.unwrap();
    assert_eq!(node.labels()["tier"], "web");
    assert_nothing_was_denied(&cluster).await;

    let before = cluster.calls().await.len();
    cluster.settle(&spec).await;
    scheduled_pass(&cluster).await;
    assert_no_writes(&cluster, before).await;
}

#[tokio::test]
async fn a_label_a_bound_and_an_addon_change_in_place_in_one_upload() {
    let cluster = Sandbox::shared().cluster("inplace").await;
    let with_dns = |spec: String, version: &str| format!("{spec}addons: [{{name: coredns, version: {version}}}]\n");
    cluster.apply(&with_dns(spec(&cluster, "web", 2), "v1.12.3-eksbuild.1")).await;
    let machine = cluster.nodes(1).await.remove(0);
    let before = cluster.calls().await.len();

    cluster.apply(&with_dns(spec(&cluster, "batch", 5), "v1.12.4-eksbuild.1")).await;

    let group = node_group(&cluster).await;
    assert_eq!(group.labels.unwrap()["tier"], "batch");
    assert_eq!(group.scaling_config.map(|it| (it.desired_size, it.max_size)), Some((Some(1), Some(5))));
    let describe =
        aws_sdk_eks::Client::new(&cluster.aws).describe_addon().cluster_name("inplace").addon_name("coredns");
    assert_eq!(describe.send().await.unwrap().addon.unwrap().addon_version.unwrap(), "v1.12.4-eksbuild.1");
    assert_eq!(cluster.machines().await.into_iter().map(|it| it.id).collect_vec(), [machine.id]);
    let writes = cluster.writes(before).await;
    let replaces = |action: &str| ["Create", "Delete"].iter().any(|verb| action.starts_with(verb));
    assert!(!writes.iter().any(|it| it.service == "eks" && replaces(&it.action)), "{}", writes.iter().join("\n"));
    assert_nothing_was_denied(&cluster).await;
}

#[tokio::test]
async fn of_two_racing_uploads_the_newer_wins() {
    let cluster = Sandbox::shared().cluster("racing").await;
    // The older upload has been read, and is about to be recorded, when the newer overtakes it.
    let held = Fault::hang(5.0).by("intake").on("s3", "PutObject").touching("record.json");
    let held = cluster.inject(held).await;
    cluster.upload(&spec(&cluster, "older", 2)).await;
    cluster.until("intake to be held", async || held.spent().await).await;

    let newer = cluster.upload(&spec(&cluster, "newer", 2)).await;

    let lost_the_race = async || {
        let refused = |error: &String| error.starts_with("PreconditionFailed");
        cluster.calls().await.iter().any(|it| it.caller == "intake" && it.error.iter().any(refused))
    };
    cluster.until("the older upload to lose", lost_the_race).await;
    cluster.settled_on(&newer).await;
    assert_eq!(cluster.record().await.accepted.unwrap().upload.revision, newer);
    assert_eq!(tier(&cluster).await, "newer");
}

#[tokio::test]
async fn an_invalid_upload_is_refused_with_its_reason_and_the_cluster_stays_tended() {
    let cluster = Sandbox::shared().cluster("misspelt").await;
    let good = spec(&cluster, "web", 2);
    let revision = cluster.upload(&good).await;
    cluster.settled_on(&revision).await;

    cluster.upload(&good.replace("maxSize", "maxSise")).await;

    cluster.until("the refusal", async || cluster.record().await.refused.is_some()).await;
    let status = cluster.sandbox.drover(&["status", "misspelt"]).await;
    assert!(status.stdout.contains("refused") && status.stdout.contains("maxSise"), "{status:?}");
    assert_eq!(cluster.record().await.accepted.unwrap().upload.revision, revision);

    let logs = aws_sdk_cloudwatchlogs::Client::new(&cluster.aws);
    let group = "/aws/eks/misspelt/cluster";
    let retention = async || {
        let listed = logs.describe_log_groups().log_group_name_prefix(group).send().await.unwrap();
        listed.log_groups()[0].retention_in_days
    };
    let wanted = retention().await;
    logs.put_retention_policy().log_group_name(group).retention_in_days(1).send().await.unwrap();
    cluster.sandbox.fire_schedule().await;
    cluster.until("the drift to be repaired", async || retention().await == wanted).await;
}

#[tokio::test]
async fn deleting_a_spec_deletes_nothing() {
    let cluster = Sandbox::shared().cluster("orphaned").await;
    cluster.settle(&spec(&cluster, "web", 2)).await;
    let before = cluster.calls().await.len();

    let delete = aws_sdk_s3::Client::new(&cluster.aws).delete_object().bucket(cluster.sandbox.output("SpecBucket"));
    delete.key(cluster.key()).send().await.unwrap();
    scheduled_pass(&cluster).await;

    assert_no_writes(&cluster, before).await;
    assert!(cluster.record().await.tended_spec().is_some());
    cluster.nodes(1).await;
}

#[tokio::test]
async fn two_clusters_share_a_stack_and_leave_each_other_alone() {
    let (left, right) = (Sandbox::shared().cluster("castor").await, Sandbox::shared().cluster("pollux").await);
    let specs = (spec(&left, "web", 2), spec(&right, "batch", 2));
    tokio::join!(left.settle(&specs.0), right.settle(&specs.1));
    let before = right.calls().await.len();

    left.settle(&spec(&left, "cache", 2)).await;

    assert_eq!([tier(&left).await, tier(&right).await], ["cache", "batch"]);
    assert_no_writes(&right, before).await;
    for cluster in [&left, &right] {
        let nodes = Api::<Node>::all(cluster.kube().await).list(&Default::default()).await.unwrap();
        assert_eq!(nodes.iter().map(Node::name_any).collect_vec(), [cluster.nodes(1).await.remove(0).node]);
    }
}

#[tokio::test]
async fn a_lease_holder_killed_mid_pass_is_succeeded_and_nothing_is_made_twice() {
    let cluster = Sandbox::shared().cluster("crashed").await;
    // The call goes through after its caller has died.
    let held = cluster.inject(Fault::hang(8.0).on("eks", "CreateCluster")).await;
    let with_key = "endpoint: public\n  secretsEncryption: {createKey: true}";
    let revision = cluster.upload(&spec(&cluster, "web", 2).replace("endpoint: public", with_key)).await;
    cluster.until("the pass to be under way", async || held.spent().await).await;

    assert!(cluster.kill("reconcile").await > 0);

    cluster.settled_on(&revision).await;
    let described = aws_sdk_eks::Client::new(&cluster.aws).describe_cluster().name("crashed").send().await.unwrap();
    assert_eq!(described.cluster.unwrap().status, Some(ClusterStatus::Active));
    cluster.nodes(1).await;
    let made = cluster.writes(0).await.into_iter().filter(|it| it.error.is_none()).counts_by(|it| it.action);
    for once in ["CreateKey", "CreateCluster", "CreateLaunchTemplate", "CreateNodegroup"] {
        assert_eq!(made.get(once), Some(&1), "{once}");
    }
}
