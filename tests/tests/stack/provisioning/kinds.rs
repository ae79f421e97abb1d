//! What every kind of resource must do, checked on one cluster that has one of each.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{AttributeBooleanValue, Filter};
use drover_resources::{Action, Gate, Plan, World};
use drover_store::End;
use drover_tests::sandbox::{Cluster, Fault, Sandbox};
use itertools::Itertools;

use super::{
    driver::{Driver, is_settled, kind, parse},
    edit, requests,
};

const SPEC: &str = r#"
apiVersion: drover/v1
kind: Cluster
metadata: { name: everykind, tags: { first: one } }
controlPlane: { version: "1.34", endpoint: public, secretsEncryption: { createKey: true } }
network:
  cidr: 10.77.0.0/20
  availabilityZones: [us-east-1a, us-east-1b]
  singleNatGateway: true
  nodeSecurityGroups: { rules: [{ direction: ingress, ports: 80, cidrs: [10.0.0.0/8], description: web }] }
access:
  admins: [arn:aws:iam::111122223333:role/Admin]
  accounts: ["444455556666"]
kubernetes: { storageClasses: [{ name: fast }] }
iam:
  serviceAccounts: [{ namespace: apps, name: web, podIdentity: true, presets: [external-dns] }]
nodeDefaults: { instanceTypes: [m5.large], minSize: 0, maxSize: 2 }
nodeGroups: [{ name: managed }, { name: plain, type: asg }]
"#;

/// Kinds that this spec cannot ask for. Drover never makes the first four, and the rest have scenarios of their own.
const ELSEWHERE: &[&str] = &[
    "exposure",
    "load-balancer",
    "interface",
    "disruption-budget",
    "authentication",
    "serviceAccount",
    "subnet-tags",
    "api-balancer",
    "target-group",
    "dns",
];
/// Kinds that AWS does not let anyone delete from under a cluster, or that would lock this test out.
const PINNED: [&str; 7] = ["access-entry", "cluster", "elastic-ip", "internet-gateway", "key", "subnet", "vpc"];

fn addresses(plan: &Plan) -> BTreeSet<String> {
    plan.steps.iter().map(|step| step.address.clone()).collect()
}

#[tokio::test]
async fn every_kind_resumes_settles_repairs_drift_and_is_deleted_twice() {
    let cluster = Sandbox::shared().cluster("everykind").await;
    let mut driver = Driver::new(&cluster, SPEC).await;

    // Every write goes through and loses its reply, so each step is cut short after each of its calls.
    let lost = cluster.inject(Fault::lose_reply().by("Admin").writes_only().until_withdrawn()).await;
    let made = driver.settle().await;
    assert_made_once(&cluster).await;
    let kinds: BTreeSet<&str> = made.steps.iter().map(kind).collect();
    let untested = World::KINDS.iter().filter(|name| !kinds.contains(*name) && !ELSEWHERE.contains(name)).collect_vec();
    assert!(untested.is_empty(), "add these kinds to the spec: {untested:?}");
    assert!(made.notes.contains(&"addon/coredns: it has no node to run on".into()), "{:?}", made.notes);

    driver.spec = parse(&edit(SPEC, &[("first: one", "second: two")]));
    let retagging = driver.plan().await;
    assert!(retagging.changes().flat_map(|step| &step.changes).all(|change| change.field == "tags"));
    assert_eq!(addresses(&driver.settle().await), addresses(&made));
    lost.withdraw().await;

    edit_by_hand(&cluster).await;
    let drifted = driver.plan().await.changes().map(|step| step.address.clone()).collect_vec();
    for address in ["vpc/main", "subnet/public-us-east-1a", "route-table/public", "route-table/private-us-east-1a"] {
        assert!(drifted.iter().any(|it| it == address), "{address} is not in {drifted:?}");
    }
    driver.settle().await;

    driver.end = Some(End::Destroy { delete_data: true });
    let mut teardown = driver.plan().await;
    for step in teardown.steps.iter_mut().filter(|step| !PINNED.contains(&kind(step))) {
        step.gate = Gate::Open;
        driver.attempt(step).await;
    }
    driver.end = None;
    assert!(!is_settled(&driver.plan().await));
    let repaired = driver.settle().await;
    assert_eq!(repaired.steps.iter().map(kind).counts(), made.steps.iter().map(kind).counts());

    driver.end = Some(End::Destroy { delete_data: true });
    let twice = async |step: &drover_resources::Step| {
        assert_eq!(step.action, Action::Delete);
        driver.perform(step).await.unwrap_or_else(|error| panic!("{} went too early: {error}", step.address));
        driver.attempt(step).await;
    };
    driver.run(|plan| plan.steps.is_empty(), twice).await;
}

async fn assert_made_once(cluster: &Cluster<'_>) {
    let creates = requests(cluster).await.into_iter().filter(|it| it.error.is_none());
    let creates = creates.filter(|it| it.action.starts_with("Create") || it.action == "AllocateAddress");
    let without_tokens = creates.map(|mut it| {
        it.params.as_object_mut().unwrap().retain(|key, _| !key.ends_with("Token"));
        format!("{} {}", it.action, it.text())
    });
    assert_eq!(without_tokens.duplicates().collect_vec(), [""; 0]);
}

/// Drift in the kinds that cannot be deleted.
async fn edit_by_hand(cluster: &Cluster<'_>) {
    let ec2 = aws_sdk_ec2::Client::new(&cluster.aws);
    let named = |name: &str| Filter::builder().name("tag:Name").values(format!("everykind-{name}")).build();
    let subnet =
        async |name| ec2.describe_subnets().filters(named(name)).send().await.unwrap().subnets.unwrap().remove(0);
    let table = async |name| {
        ec2.describe_route_tables().filters(named(name)).send().await.unwrap().route_tables.unwrap().remove(0)
    };
    let (public_subnet, off) =
        (subnet("public-us-east-1a").await, || AttributeBooleanValue::builder().value(false).build());

    ec2.modify_vpc_attribute().set_vpc_id(public_subnet.vpc_id).enable_dns_hostnames(off()).send().await.unwrap();
    ec2.modify_subnet_attribute()
        .set_subnet_id(public_subnet.subnet_id)
        .map_public_ip_on_launch(off())
        .send()
        .await
        .unwrap();
    let public = table("public").await.route_table_id;
    ec2.delete_route().set_route_table_id(public.clone()).destination_cidr_block("0.0.0.0/0").send().await.unwrap();
    let association = table("private-us-east-1a").await.associations()[0].route_table_association_id.clone();
    ec2.replace_route_table_association()
        .set_association_id(association)
        .set_route_table_id(public)
        .send()
        .await
        .unwrap();
}
