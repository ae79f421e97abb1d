//! The cluster-wide part of an eksctl file. Where eksctl's default differs from Drover's, it is written out.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    TODO, groups, identity,
    ledger::{Keys, items, or, switch},
};

const LOG_TYPES: [&str; 5] = ["api", "audit", "authenticator", "controllerManager", "scheduler"];
const NOT_RUN: [(&str, &str); 6] = [
    ("autoModeConfig", "Drover does not set up Auto Mode"),
    ("fargateProfiles", "Drover makes no Fargate profile, so these pods need a node group"),
    ("gitops", "install Flux yourself, or list it under `kubernetes`"),
    ("karpenter", "install Karpenter yourself; Drover leaves its nodes alone"),
    ("outpost", "Drover does not place control planes on Outposts"),
    ("remoteNetworkConfig", "Drover does not set up hybrid nodes"),
];

/// The subnets that groups may name by an alias or a zone.
pub type SubnetAliases = Vec<(String, Value)>;

pub fn convert(mut root: Keys, admins: &[String]) -> Value {
    root.carry("apiVersion");
    root.carry("kind");
    let mut spec = json!({ "apiVersion": "drover/v1", "kind": "Cluster" });
    let (mut metadata, mut vpc, mut iam) = (root.section("metadata"), root.section("vpc"), root.section("iam"));
    metadata.copy("name region tags", &mut spec["metadata"]);

    let mut plane = control_plane(&mut root, &mut vpc);
    plane["version"] = match metadata.peek("version").as_str() {
        Some("latest" | "default" | "auto") => {
            metadata.change("version", "a spec names its version, since a moving one would start upgrades");
            TODO.into()
        }
        _ => or(metadata.carry("version"), TODO),
    };
    plane["roleARN"] = iam.change("serviceRoleARN", identity::PASSABLE);
    spec["controlPlane"] = plane;

    let mut aliases = SubnetAliases::new();
    spec["network"] = network(&mut root, &mut vpc, &mut aliases);
    spec["access"] = identity::access(&mut root, admins);
    spec["iam"] = json!({ "serviceAccounts": identity::service_accounts(&mut iam) });
    spec["addons"] = root.list("addons").into_iter().map(identity::addon).collect();
    let mut node_groups = Vec::new();
    for (key, managed) in [("managedNodeGroups", true), ("nodeGroups", false)] {
        for group in root.list(key) {
            node_groups.push(groups::convert(group, managed, node_groups.len(), &aliases));
        }
    }
    spec["nodeGroups"] = node_groups.into();
    NOT_RUN.into_iter().for_each(|(key, note)| root.refuse(key, note));
    spec
}

fn control_plane(root: &mut Keys, vpc: &mut Keys) -> Value {
    let mut plane = json!({ "subnets": vpc.carry("controlPlaneSubnetIDs") });
    let mut endpoints = vpc.section("clusterEndpoints");
    let closed = root.section("privateCluster").flag("enabled") == Some(true);
    let public = endpoints.flag("publicAccess").unwrap_or(!closed);
    let limited = !vpc.peek("publicAccessCIDRs").is_null();
    plane["endpoint"] = match (public, switch(endpoints.peek("privateAccess")) == Some(true)) {
        (false, _) => "private",
        (true, true) => "public",
        (true, false) if limited => {
            endpoints.change("privateAccess", "it is turned on, so that nodes need no place among the ranges");
            "public"
        }
        (true, false) => "public-only",
    }
    .into();
    endpoints.carry("privateAccess");
    plane["publicAccessCIDRs"] = vpc.change("publicAccessCIDRs", "the stack needs `FunctionSubnets` and `EgressCidrs`");
    let attached = [vpc.carry("securityGroup"), vpc.carry("controlPlaneSecurityGroupIDs")];
    plane["securityGroups"]["attachIDs"] = attached.into_iter().flat_map(items).collect();

    let mut logging = root.section("cloudWatch").section("clusterLogging");
    let types = items(logging.carry("enableTypes"));
    let all = types.iter().any(|it| it == "*" || it == "all");
    let for_ever = (!types.is_empty()).then_some(0);
    plane["logging"] = json!({
        "types": if all { json!(LOG_TYPES) } else { json!(types) },
        "retentionDays": or(logging.carry("logRetentionInDays"), for_ever),
    });
    plane["secretsEncryption"]["keyARN"] = root.section("secretsEncryption").carry("keyARN");
    root.section("kubernetesNetworkConfig").copy("ipFamily serviceIPv4CIDR", &mut plane);
    root.section("upgradePolicy").copy("supportType", &mut plane);
    let mut addons = root.section("addonsConfig");
    addons.copy("disableDefaultAddons", &mut plane);
    addons.change("autoApplyPodIdentityAssociations", identity::OWN_ROLES);
    plane
}

fn network(root: &mut Keys, vpc: &mut Keys, aliases: &mut SubnetAliases) -> Value {
    let mut subnets = vpc.section("subnets");
    let (private, public) = (subnets.entries("private"), subnets.entries("public"));
    let exists = !vpc.peek("id").is_null() || private.iter().chain(&public).any(|(_, it)| !it.peek("id").is_null());
    let mut network = json!({ "nodeSecurityGroups": { "attachIDs": items(vpc.carry("sharedNodeSecurityGroup")) } });
    if exists {
        network["vpcId"] = or(vpc.carry("id"), TODO);
        vpc.change("cidr", "it is read from the VPC");
        vpc.change("nat", "an existing VPC keeps its own routes");
        for (key, subnets) in [("privateSubnets", private), ("publicSubnets", public)] {
            let id = |(alias, mut subnet): (Option<String>, Keys)| {
                let id = or(subnet.carry("id"), TODO);
                ["az", "cidr"].into_iter().for_each(|key| drop(subnet.change(key, "it is read from the subnet")));
                aliases.extend(alias.map(|alias| (alias, id.clone())));
                id
            };
            network[key] = subnets.into_iter().map(id).collect();
        }
        return network;
    }

    let zone = |(alias, mut subnet): (Option<String>, Keys)| {
        subnet.change("cidr", "Drover divides the VPC's range itself");
        or(subnet.carry("az"), alias)
    };
    let of_subnets = private.into_iter().chain(public).map(zone).collect_vec();
    let zones = items(root.carry("availabilityZones")).into_iter().chain(of_subnets);
    let zones = zones.unique_by(Value::to_string).collect_vec();
    network["availabilityZones"] = if zones.is_empty() { json!([TODO]) } else { zones.into() };
    network["cidr"] = or(vpc.carry("cidr"), "192.168.0.0/16");
    let mut nat = vpc.section("nat");
    if nat.peek("gateway") == "Disable" {
        nat.change("gateway", "a VPC that Drover builds has at least one NAT gateway");
    }
    network["singleNatGateway"] = (nat.carry("gateway") != "HighlyAvailable").into();
    network
}
