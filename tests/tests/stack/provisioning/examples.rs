//! Each example is created, changed, found settled and destroyed by the deployed functions.

use aws_sdk_ec2::types::Filter;
use drover_tests::sandbox::{Cluster, Fault, Sandbox, example};
use itertools::Itertools;

use super::{assert_nothing_was_denied, edit, requests};

/// Applies the changed spec twice, and returns the calls that the first time made. The second must make none.
async fn change(cluster: &Cluster<'_>, spec: &str) -> Vec<String> {
    let before = cluster.calls().await.len();
    cluster.settle(spec).await;
    let (made, after) = (cluster.writes(before).await, cluster.calls().await.len());
    cluster.settle(spec).await;
    assert_eq!(cluster.writes(after).await.iter().join("\n"), "");
    made.into_iter().filter(|call| call.error.is_none()).map(|call| call.action).sorted().dedup().collect()
}

async fn destroy(cluster: &Cluster<'_>) {
    cluster.sandbox.drover(&["destroy", &cluster.name, "--confirm", &cluster.name]).await.success();
    assert!(aws_sdk_eks::Client::new(&cluster.aws).describe_cluster().name(&cluster.name).send().await.is_err());
    cluster.nodes(0).await;
    assert_nothing_was_denied(cluster).await;
}

async fn refusal(cluster: &Cluster<'_>, spec: &str) -> String {
    let run = cluster.drover_with("plan", spec).await;
    assert_eq!(run.code, Some(2), "{run:?}");
    run.stderr.split_whitespace().filter(|word| *word != "│" && *word != "|").join(" ")
}

#[tokio::test]
async fn a_new_vpc() {
    let (cluster, spec) = (Sandbox::shared().cluster("starter").await, example("new-vpc"));
    // The first NAT gateway is held up, so that whatever does not wait for it shows.
    let slow = Fault::throttle(1.0).on("ec2", "CreateNatGateway");
    let slow = cluster.inject(slow).await;
    cluster.inject(Fault::lose_reply().on("ec2", "CreateVpc")).await;
    let revision = cluster.upload(&spec).await;
    let asked = async |action: &str| requests(&cluster).await.iter().any(|it| it.action == action);
    cluster.until("add-ons, without NAT", async || asked("CreateAddon").await).await;
    assert!(!asked("CreateLaunchTemplate").await);
    slow.withdraw().await;
    let outputs = cluster.settled_on(&revision).await.outputs;
    assert_eq!(outputs["network.natAddresses"].split(',').count(), 2);
    assert_eq!(cluster.nodes(2).await.iter().map(|it| &it.zone).unique().count(), 2);

    for (from, to) in [("10.42.0.0", "10.43.0.0"), ("us-east-1b]", "us-east-1b, us-east-1c]")] {
        assert!(refusal(&cluster, &edit(&spec, &[(from, to)])).await.contains("cannot change"));
    }
    let as_existing = format!("vpcId: {}\n  privateSubnets: [{}]", outputs["vpc"], outputs["network.privateSubnets"]);
    let as_existing =
        edit(&spec, &[("cidr: 10.42.0.0/16\n  availabilityZones: [us-east-1a, us-east-1b]", &as_existing)]);
    assert!(refusal(&cluster, &as_existing).await.contains("would take it down"));

    let cheaper = edit(&spec, &[("[us-east-1a, us-east-1b]", "[us-east-1b, us-east-1a]\n  singleNatGateway: true")]);
    assert_eq!(change(&cluster, &cheaper).await, ["DeleteNatGateway", "ReleaseAddress", "ReplaceRoute"]);
    let mut order = requests(&cluster).await.into_iter().map(|it| it.action);
    assert_eq!(order.find(|it| it == "ReplaceRoute" || it == "DeleteNatGateway").unwrap(), "ReplaceRoute");

    destroy(&cluster).await;
    let ours = Filter::builder().name("tag:drover.dev/cluster").values("starter").build();
    let ec2 = aws_sdk_ec2::Client::new(&cluster.aws);
    assert_eq!(ec2.describe_vpcs().filters(ours.clone()).send().await.unwrap().vpcs(), []);
    assert_eq!(ec2.describe_addresses().filters(ours).send().await.unwrap().addresses(), []);
}

#[tokio::test]
async fn a_streaming_platform() {
    let (cluster, spec) = (Sandbox::shared().cluster("streaming").await, example("streaming-platform"));
    let ec2 = aws_sdk_ec2::Client::new(&cluster.aws);
    let tagged = async |key: &str| {
        let filter = Filter::builder().name("tag-key").values(key).build();
        let in_vpc = Filter::builder().name("vpc-id").values("vpc-0a1b2c3d4e5f60718").build();
        ec2.describe_subnets().filters(filter).filters(in_vpc).send().await.unwrap().subnets().len()
    };

    let inventory = cluster.settle(&spec).await;
    assert_eq!(inventory.groups.len(), 6);
    assert!(inventory.groups.contains_key("brokers-m5-2xlarge-us-east-1b"));
    assert_eq!(tagged("kubernetes.io/cluster/streaming").await, 6);
    cluster.nodes(2).await;

    let made = change(&cluster, &edit(&spec, &[("Team: messaging", "Team: data")])).await;
    assert!(made.iter().all(|action| action.contains("Tag")), "{made:?}");
    let group = ec2.describe_security_groups().group_ids(&inventory.outputs["securityGroup"]).send().await.unwrap();
    assert!(group.security_groups()[0].tags().iter().any(|tag| tag.value() == Some("data")));
    assert!(cluster.nodes(2).await.iter().all(|machine| machine.tags["Team"] == "data"));

    destroy(&cluster).await;
    assert_eq!((tagged("kubernetes.io/cluster/streaming").await, tagged("kubernetes.io/role/elb").await), (0, 3));
}

#[tokio::test]
async fn tuned_nodes() {
    let (cluster, spec) = (Sandbox::shared().cluster("tuned").await, example("tuned-nodes"));
    cluster.settle(&spec).await;
    cluster.nodes(2).await;

    let changed = edit(&spec, &[("ports: 9200", "ports: 9201"), ("0.05", "0.06"), ("Between search", "Among search")]);
    let expected = [
        "AuthorizeSecurityGroupIngress",
        "RevokeSecurityGroupIngress",
        "UpdateAutoScalingGroup",
        "UpdateSecurityGroupRuleDescriptionsIngress",
    ];
    assert_eq!(change(&cluster, &changed).await, expected);

    destroy(&cluster).await;
}

#[tokio::test]
async fn a_private_endpoint() {
    let parameters = [
        "FunctionSubnets=subnet-0a1b2c3d4e5f60711,subnet-0a1b2c3d4e5f60712",
        "FunctionSecurityGroup=sg-0a1b2c3d4e5f60731",
        "EgressCidrs=203.0.113.10/32",
    ];
    let sandbox = Sandbox::start(&parameters).unwrap();
    let (cluster, spec) = (sandbox.cluster("vault").await, example("private"));
    let endpoint = async || {
        let described = aws_sdk_eks::Client::new(&cluster.aws).describe_cluster().name("vault").send().await.unwrap();
        described.cluster.unwrap().resources_vpc_config.unwrap()
    };

    cluster.inject(Fault::lose_reply().on("kms", "CreateKey")).await;

    assert!(cluster.settle(&spec).await.reachable);
    assert_eq!(requests(&cluster).await.iter().filter(|it| it.action == "CreateKey").count(), 1);
    assert!(!endpoint().await.endpoint_public_access);
    cluster.nodes(2).await;

    change(
        &cluster,
        &edit(&spec, &[("endpoint: private", "endpoint: public\n  publicAccessCIDRs: [198.51.100.0/24]")]),
    )
    .await;
    assert_eq!(endpoint().await.public_access_cidrs(), ["198.51.100.0/24", "203.0.113.10/32"]);

    destroy(&cluster).await;
}
