//! The images and address families that the other scenarios leave out.

use aws_sdk_ec2::types::AttributeBooleanValue;
use drover_tests::sandbox::{Cluster, Sandbox};
use ipnet::Ipv6Net;
use itertools::Itertools;

use super::{assert_nothing_was_denied, requests};

#[tokio::test]
async fn every_family_and_architecture_joins() {
    let cluster = Sandbox::shared().cluster("families").await;
    let spec = cluster.spec(
        "nodeDefaults: { minSize: 1, maxSize: 1, availabilityZones: [us-east-1a] }
nodeGroups:
  - { name: gpu, instanceTypes: [g4dn.xlarge] }
  - { name: rocket, instanceTypes: [m6g.large], amiFamily: Bottlerocket }
  - { name: windows, instanceTypes: [m5.large], amiFamily: WindowsServer2022CoreContainer }
  - { name: plain-rocket, type: asg, instanceTypes: [g4dn.xlarge], amiFamily: Bottlerocket }
  - { name: plain-windows, type: asg, instanceTypes: [m5.large], amiFamily: WindowsServer2025FullContainer }",
    );

    cluster.settle(&spec).await;

    cluster.nodes(5).await;
    let sent = requests(&cluster).await;
    assert_eq!(
        sent.iter().filter_map(|it| it.params["amiType"].as_str()).sorted().dedup().collect_vec(),
        ["AL2023_x86_64_NVIDIA", "BOTTLEROCKET_ARM_64", "WINDOWS_CORE_2022_x86_64"]
    );
    assert_nothing_was_denied(&cluster).await;
}

#[tokio::test]
async fn nodes_join_an_ipv6_cluster_once_their_subnets_give_them_addresses() {
    let cluster = Sandbox::shared().cluster("sixth").await;
    let (vpc, subnets) = dual_stack_vpc(&cluster).await;
    let spec = format!(
        "apiVersion: drover/v1
kind: Cluster
metadata: {{ name: sixth }}
controlPlane: {{ version: '1.34', endpoint: public, ipFamily: IPv6 }}
network: {{ vpcId: {vpc}, publicSubnets: [{}] }}
access: {{ admins: [arn:aws:iam::111122223333:role/Admin] }}
nodeDefaults: {{ instanceTypes: [m5.large], minSize: 1, maxSize: 1, privateNetworking: false }}
nodeGroups: [{{ name: managed }}, {{ name: plain, type: asg }}]",
        subnets.join(", ")
    );
    let refused = cluster.drover_with("plan", &spec).await;
    assert!(refused.code == Some(2) && refused.stderr.contains("IPv6"), "{refused:?}");
    for subnet in &subnets {
        let modify = aws_sdk_ec2::Client::new(&cluster.aws).modify_subnet_attribute().subnet_id(subnet);
        modify.assign_ipv6_address_on_creation(on()).send().await.unwrap();
    }

    cluster.settle(&spec).await;

    cluster.nodes(2).await;
    let templates = requests(&cluster).await.into_iter().filter(|it| it.action == "CreateLaunchTemplate");
    assert_eq!(templates.filter(|it| it.text().contains(r#""HttpProtocolIpv6":"enabled""#)).count(), 2);
    assert_nothing_was_denied(&cluster).await;
}

fn on() -> AttributeBooleanValue {
    AttributeBooleanValue::builder().value(true).build()
}

/// A VPC with two public subnets, which have IPv6 ranges but do not yet hand out addresses from them.
async fn dual_stack_vpc(cluster: &Cluster<'_>) -> (String, Vec<String>) {
    let ec2 = aws_sdk_ec2::Client::new(&cluster.aws);
    let create = ec2.create_vpc().cidr_block("10.66.0.0/16").amazon_provided_ipv6_cidr_block(true);
    let made = create.send().await.unwrap().vpc.unwrap();
    let range: Ipv6Net = made.ipv6_cidr_block_association_set()[0].ipv6_cidr_block().unwrap().parse().unwrap();
    let vpc = made.vpc_id.unwrap();
    ec2.modify_vpc_attribute().vpc_id(&vpc).enable_dns_hostnames(on()).send().await.unwrap();
    let gateway = ec2.create_internet_gateway().send().await.unwrap().internet_gateway.unwrap().internet_gateway_id;
    ec2.attach_internet_gateway().vpc_id(&vpc).set_internet_gateway_id(gateway.clone()).send().await.unwrap();
    let table =
        ec2.create_route_table().vpc_id(&vpc).send().await.unwrap().route_table.unwrap().route_table_id.unwrap();
    let route = ec2.create_route().route_table_id(&table).destination_cidr_block("0.0.0.0/0");
    route.set_gateway_id(gateway).send().await.unwrap();

    let mut subnets = Vec::new();
    for (index, (zone, range)) in ["us-east-1a", "us-east-1b"].into_iter().zip(range.subnets(64).unwrap()).enumerate() {
        let create = ec2.create_subnet().vpc_id(&vpc).availability_zone(zone).cidr_block(format!("10.66.{index}.0/24"));
        let subnet = create.ipv6_cidr_block(range.to_string()).send().await.unwrap().subnet.unwrap().subnet_id.unwrap();
        ec2.modify_subnet_attribute().subnet_id(&subnet).map_public_ip_on_launch(on()).send().await.unwrap();
        ec2.associate_route_table().route_table_id(&table).subnet_id(&subnet).send().await.unwrap();
        subnets.push(subnet);
    }
    (vpc, subnets)
}
