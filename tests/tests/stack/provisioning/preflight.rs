//! What AWS would refuse minutes later is refused before anything is made, at its line.

use aws_sdk_ec2::types::{ResourceType, Tag, TagSpecification};
use drover_loops::review::review;
use drover_store::Record;
use drover_tests::sandbox::Sandbox;
use itertools::Itertools;

use super::{context, edit};

const VPC: &str = "vpc-0a1b2c3d4e5f60718";
const SUBNET: &str = "subnet-0a1b2c3d4e5f60713";

#[tokio::test]
async fn refusals() {
    let cluster = Sandbox::shared().cluster("refused").await;
    let context = context(cluster.aws.clone()).await;
    let (ec2, kms) = (context.aws.ec2(), context.aws.kms());

    let zones = ec2.describe_availability_zones().send().await.unwrap().availability_zones.unwrap();
    let barred = zones.iter().find(|zone| zone.zone_id() == Some("use1-az3")).unwrap().zone_name().unwrap();
    let subnet = async |vpc: &str, zone: &str, cidr: &str| {
        let made = ec2.create_subnet().vpc_id(vpc).availability_zone(zone).cidr_block(cidr).send().await.unwrap();
        made.subnet.unwrap().subnet_id.unwrap()
    };
    let in_barred = subnet(VPC, barred, "10.0.250.0/24").await;
    let tiny = subnet(VPC, "us-east-1c", "10.0.251.0/28").await;
    for _ in 0..6 {
        ec2.create_network_interface().subnet_id(&tiny).send().await.unwrap();
    }
    let bare = ec2.create_vpc().cidr_block("10.9.0.0/16").send().await.unwrap().vpc.unwrap().vpc_id.unwrap();
    let in_bare = [subnet(&bare, "us-east-1a", "10.9.0.0/24").await, subnet(&bare, "us-east-1b", "10.9.1.0/24").await];
    let tag = Tag::builder().key("kubernetes.io/cluster/refused").value("owned").build();
    let tag = TagSpecification::builder().resource_type(ResourceType::SecurityGroup).tags(tag).build();
    let create = ec2.create_security_group().vpc_id(VPC).group_name("refused").description("Tagged");
    let tagged = create.tag_specifications(tag).send().await.unwrap().group_id.unwrap();
    let key = async || kms.create_key().send().await.unwrap().key_metadata.unwrap().arn.unwrap();
    let (closed_key, disabled_key) = (key().await, key().await);
    kms.disable_key().key_id(&disabled_key).send().await.unwrap();

    let good =
        cluster.spec("nodeGroups:\n  - name: main\n    minSize: 1\n    maxSize: 2\n    instanceTypes: [m5.large]");
    let with = |from: &str, to: &str| edit(&good, &[(from, to)]);
    let group = |line: &str| format!("{good}    {line}\n");
    let plane = |line: &str| with("endpoint: public", &format!("endpoint: public\n  {line}"));
    let network = |text: &str| {
        let (before, rest) = good.split_once("  vpcId").unwrap();
        format!("{before}  {text}\naccess{}", rest.split_once("access").unwrap().1)
    };
    let built = |zones: &str| network(&format!("cidr: 10.1.0.0/16\n  availabilityZones: [{zones}]"));
    let admin = "arn:aws:iam::111122223333:role/Admin";
    let cases = [
        ("a subnet in a barred zone", with(SUBNET, &in_barred)),
        ("too few addresses", with(SUBNET, &tiny)),
        ("an unknown subnet", with(SUBNET, "subnet-0dead0000")),
        ("a subnet of another VPC", with(SUBNET, &in_bare[0])),
        ("a VPC without DNS names", network(&format!("vpcId: {bare}\n  privateSubnets: [{}]", in_bare.join(", ")))),
        ("barred and unknown zones for a new VPC", built(&format!("us-east-1a, {barred}, us-east-1z"))),
        ("a type that a zone lacks", format!("{}    subnets: [{in_barred}]\n", with("m5.large", "m6g.large"))),
        ("an unknown type, in a new VPC", edit(&built("us-east-1a, us-east-1b"), &[("m5.large", "m99.large")])),
        ("two architectures", with("[m5.large]", "[m5.large, m6g.large]")),
        ("a zone without a subnet", group("availabilityZones: [us-east-1d]")),
        ("an unknown image", group("ami: ami-0dead0000")),
        ("a release of another version", group("releaseVersion: 1.33.1-20261202")),
        ("a disk key that Auto Scaling may not use", group(&format!("volumeKmsKeyID: {closed_key}"))),
        ("a disabled disk key", group(&format!("volumeKmsKeyID: {disabled_key}"))),
        ("a second tagged security group", group(&format!("securityGroups: {{ attachIDs: [{tagged}] }}"))),
        ("a role that the stack may not pass", group("roleARN: arn:aws:iam::111122223333:role/Nodes")),
        ("too much user data", group(&format!("preBootstrapCommands: [{}]", "x".repeat(14_000)))),
        ("a name too long", edit(&group("perInstanceType: true"), &[("main", &"n".repeat(60))])),
        ("a Service range inside the VPC", plane("serviceIPv4CIDR: 10.0.128.0/20")),
        ("IPv6 in IPv4 subnets", plane("ipFamily: IPv6")),
        ("a version that EKS lacks", with("1.34", "1.9")),
        ("a version that looks like the number 1.3", with("\"1.34\"", "1.30")),
        ("an add-on version that EKS lacks", format!("{good}addons: [{{ name: coredns, version: v0.0.1 }}]\n")),
        ("a private endpoint out of Drover's reach", with("endpoint: public", "endpoint: private")),
        ("ranges that lock Drover out", plane("publicAccessCIDRs: [198.51.100.0/24]")),
        ("no administrator", with(admin, "")),
        ("Drover's own access", with(admin, &context.stack.roles.reconcile)),
        ("another region", with("name: refused", "name: refused\n  region: eu-west-1")),
        ("another account", with("name: refused", "name: refused\n  account: \"444455556666\"")),
    ];

    let problems = async |spec: &str| match drover_spec::parse(spec.as_bytes()) {
        Ok(parsed) => Box::pin(review(&context, &parsed, &Record::default())).await.unwrap().err().unwrap_or_default(),
        Err(problems) => problems,
    };
    let before = cluster.calls().await.len();
    assert_eq!(problems(&good).await, []);
    let mut report = String::new();
    for (title, spec) in &cases {
        let found = problems(spec).await;
        assert!(!found.is_empty() && found.iter().all(|it| it.position.is_some()), "{title}: {found:?}");
        report += &format!("{title}\n  {}\n", found.iter().join("\n  "));
    }
    assert!(cluster.calls().await[before..].iter().all(|call| !call.write));

    let made = [
        in_barred,
        tiny,
        in_bare[0].clone(),
        bare,
        tagged,
        closed_key,
        disabled_key,
        context.stack.roles.reconcile.clone(),
    ];
    let names = ["barred", "tiny", "foreign", "bare", "tagged", "closed", "disabled", "reconcile"];
    insta::assert_snapshot!(
        made.iter().zip(names).fold(report, |text, (id, name)| text.replace(id, &format!("<{name}>")))
    );
}
