//! Subnets, zones and security groups.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::LocationType;
use drover_cloud::Result;
use drover_spec::{IpFamily, Problem, Spec};
use ipnet::Ipv4Net;
use itertools::Itertools;

use crate::{
    Scope, World,
    blueprint::network::Network,
    facts::SubnetFacts,
    kinds::{Vpc, VpcDns, ec2},
};

/// Zones in which EKS places no control plane.
pub const BARRED_ZONES: [&str; 3] = ["use1-az3", "usw1-az2", "cac1-az3"];
const ADDRESSES_FOR_CONTROL_PLANE: i32 = 6;

pub async fn check(scope: &Scope<'_>, world: &World) -> Result<Vec<Problem>> {
    let (spec, built) = (scope.spec, world.ours::<Vpc>().next());
    let mut problems;
    if let Some(vpc) = &spec.network.vpc_id {
        if let Some(built) = built {
            let message = format!("Drover built `{}` for this cluster, and would take it down", built.id);
            let hint = format!("put back `cidr: {}`, or destroy the cluster first", built.state.cidr);
            return Ok(vec![Problem::new("network.vpcId", message).hint(hint)]);
        }
        problems = named_subnets(spec, &world.facts.subnets);
        if problems.is_empty() {
            let network = Network::existing(spec, &world.facts);
            if !spec.is_self_hosted() {
                problems.extend(control_plane(spec, world, &network));
            }
            problems.extend(groups(scope, world, &network).await?);
            if world.cluster().is_none() {
                problems.extend(existing_vpc(scope, vpc).await?);
            }
        }
    } else {
        problems = if built.is_none() { new_zones(scope).await? } else { Vec::new() };
        if problems.is_empty() {
            problems = groups(scope, world, &Network::sketch(&spec.network.availability_zones)).await?;
        }
    }
    problems.extend(security_groups(scope, spec.network.vpc_id.as_ref().or(built.map(|vpc| &vpc.id))).await?);
    Ok(problems)
}

/// The zones of a VPC to build. Each account has its own names for them, so the barred ones are known by ID.
async fn new_zones(scope: &Scope<'_>) -> Result<Vec<Problem>> {
    let reply = scope.aws.ec2().describe_availability_zones().send().await?;
    let ordinary = reply.availability_zones().iter().filter(|zone| zone.zone_type() == Some("availability-zone"));
    let ids: BTreeMap<&str, &str> = ordinary.filter_map(|zone| zone.zone_name().zip(zone.zone_id())).collect();
    let usable = ids.iter().filter(|(_, id)| !BARRED_ZONES.contains(id)).map(|(name, _)| name).join(", ");
    let problems = scope.spec.network.availability_zones.iter().enumerate().filter_map(|(index, zone)| {
        let message = match ids.get(zone.as_str()) {
            None => format!("`{zone}` is not an availability zone of `{}`", scope.owner.stack.region),
            Some(id) if BARRED_ZONES.contains(id) => format!("`{zone}` is `{id}`, where EKS places no control plane"),
            Some(_) => return None,
        };
        Some(Problem::new(format!("network.availabilityZones[{index}]"), message).hint(format!("choose from {usable}")))
    });
    Ok(problems.collect())
}

async fn existing_vpc(scope: &Scope<'_>, vpc: &str) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    if VpcDns::of(scope, vpc).await? != VpcDns::ON {
        let message = format!("nodes in `{vpc}` could not look up the cluster's endpoint");
        problems.push(Problem::new("network.vpcId", message).hint("turn on its DNS resolution and DNS hostnames"));
    }
    if let Some(services) = scope.spec.control_plane.service_ipv4_cidr {
        let reply = scope.aws.ec2().describe_vpcs().vpc_ids(vpc).send().await?;
        let blocks = reply.vpcs().iter().flat_map(|vpc| vpc.cidr_block_association_set());
        let ranges = blocks
            .filter(|block| {
                block.cidr_block_state().and_then(|it| it.state()).is_some_and(|it| it.as_str() == "associated")
            })
            .filter_map(|block| block.cidr_block()?.parse::<Ipv4Net>().ok());
        for range in ranges.filter(|range| range.contains(&services) || services.contains(range)) {
            problems.push(Problem::new("controlPlane.serviceIPv4CIDR", format!("it overlaps `{range}` of the VPC")));
        }
    }
    Ok(problems)
}

fn named_subnets(spec: &Spec, subnets: &BTreeMap<String, SubnetFacts>) -> Vec<Problem> {
    let lists = [
        ("network.privateSubnets".to_owned(), &spec.network.private_subnets),
        ("network.publicSubnets".into(), &spec.network.public_subnets),
        ("controlPlane.subnets".into(), &spec.control_plane.subnets),
    ];
    let of_groups = spec
        .node_groups
        .iter()
        .enumerate()
        .map(|(index, group)| (format!("nodeGroups[{index}].subnets"), &group.subnets));
    let each = lists.into_iter().chain(of_groups).flat_map(|(path, ids)| ids.iter().map(move |id| (path.clone(), id)));
    each.filter_map(|(path, id)| {
        let fault = match subnets.get(id) {
            None => "does not exist in this account and region".into(),
            Some(subnet) if Some(&subnet.vpc) != spec.network.vpc_id.as_ref() => {
                format!("is in `{}`, not in `network.vpcId`", subnet.vpc)
            }
            Some(subnet) if spec.control_plane.ip_family == IpFamily::IPv6 && !subnet.has_ipv6 => {
                "has no IPv6 range".into()
            }
            Some(_) => return None,
        };
        Some(Problem::new(path, format!("`{id}` {fault}")))
    })
    .collect()
}

fn control_plane(spec: &Spec, world: &World, network: &Network) -> Vec<Problem> {
    let path = if spec.control_plane.subnets.is_empty() { "network.privateSubnets" } else { "controlPlane.subnets" };
    let (wanted, live) =
        (network.control_plane_subnets(&spec.control_plane.subnets), world.cluster().map(|live| &live.state.subnets));
    let zones =
        |ids: &BTreeSet<String>| ids.iter().filter_map(|id| network.zones.get(id)).cloned().collect::<BTreeSet<_>>();
    let mut problems = Vec::new();
    if zones(&wanted).len() < 2 {
        problems.push(Problem::new(path, "EKS needs subnets in at least two zones"));
    }
    if let Some(before) = live.map(zones).filter(|before| *before != zones(&wanted)) {
        let problem =
            Problem::new(path, format!("the control plane must stay in the zones {}", before.iter().join(", ")));
        problems.push(problem.hint("list its present subnets in `controlPlane.subnets`"));
    }
    let added = wanted.iter().filter(|id| live.is_none_or(|live| !live.contains(*id)));
    for (id, subnet) in added.filter_map(|id| Some((id, world.facts.subnets.get(id)?))) {
        if BARRED_ZONES.contains(&subnet.zone_id.as_str()) {
            let problem = Problem::new(
                path,
                format!("`{id}` is in the zone `{}`, where EKS places no control plane", subnet.zone_id),
            );
            problems.push(problem.hint("list the other subnets in `controlPlane.subnets`"));
        }
        if subnet.free_addresses < ADDRESSES_FOR_CONTROL_PLANE {
            let message = format!(
                "`{id}` has {} free addresses, and EKS needs {ADDRESSES_FOR_CONTROL_PLANE}",
                subnet.free_addresses
            );
            problems.push(Problem::new(path, message));
        }
    }
    problems
}

async fn groups(scope: &Scope<'_>, world: &World, network: &Network) -> Result<Vec<Problem>> {
    let types: BTreeSet<&String> = world.facts.hardware.keys().collect();
    if types.is_empty() {
        return Ok(Vec::new());
    }
    let request = scope.aws.ec2().describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
    let offerings =
        request.filters(ec2::filter("instance-type", types)).into_paginator().items().send().try_collect().await?;
    let offered: BTreeSet<(&str, &str)> =
        offerings.iter().filter_map(|one| Some((one.instance_type()?.as_str(), one.location()?))).collect();

    let mut problems = Vec::new();
    for (index, entry) in scope.spec.node_groups.iter().enumerate() {
        for group in entry.fan_out() {
            let mut refuse =
                |key: &str, message: String| problems.push(Problem::new(format!("nodeGroups[{index}].{key}"), message));
            let subnets = network.group_subnets(&group);
            let zones: BTreeSet<&String> = subnets.iter().filter_map(|id| network.zones.get(id)).collect();
            for zone in group.availability_zones.iter().filter(|zone| !zones.contains(zone)) {
                refuse("availabilityZones", format!("the group has no subnet in `{zone}`"));
            }
            let known = group.instance_types.iter().all(|name| world.facts.hardware.contains_key(name));
            for zone in zones
                .iter()
                .filter(|zone| known && !group.instance_types.iter().any(|name| offered.contains(&(name, zone))))
            {
                refuse(
                    "instanceTypes",
                    format!("`{zone}` offers none of these types; leave it out with `availabilityZones`"),
                );
            }
            let needs_ipv6 = scope.spec.control_plane.ip_family == IpFamily::IPv6
                && group.network_interfaces.first().is_none_or(|primary| primary.ipv6_address_count.is_none());
            let without_ipv6 = |id: &&String| world.facts.subnets.get(*id).is_some_and(|subnet| !subnet.assigns_ipv6);
            for id in subnets.iter().filter(without_ipv6).filter(|_| needs_ipv6) {
                refuse("subnets", format!("`{id}` gives instances no IPv6 address, so they could not join"));
            }
            let asks_for_address =
                group.network_interfaces.iter().any(|interface| interface.associate_public_ip_address == Some(true));
            let without_address =
                |id: &&String| world.facts.subnets.get(*id).is_some_and(|subnet| !subnet.assigns_public_addresses);
            for id in subnets.intersection(&network.public).filter(without_address).filter(|_| !asks_for_address) {
                refuse(
                    "privateNetworking",
                    format!("the public subnet `{id}` gives instances no public address, so they could not join"),
                );
            }
        }
    }
    Ok(problems)
}

async fn security_groups(scope: &Scope<'_>, vpc: Option<&String>) -> Result<Vec<Problem>> {
    let spec = scope.spec;
    let of_groups = spec
        .node_groups
        .iter()
        .enumerate()
        .map(|(index, group)| (format!("nodeGroups[{index}].securityGroups"), &group.security_groups));
    let shared = [
        ("controlPlane.securityGroups".into(), &spec.control_plane.security_groups),
        ("network.nodeSecurityGroups".into(), &spec.network.node_security_groups),
    ];
    let attached = of_groups
        .chain(shared)
        .flat_map(|(path, section)| section.attach_ids.iter().map(move |id| (format!("{path}.attachIDs"), id)))
        .collect_vec();
    if attached.is_empty() {
        return Ok(Vec::new());
    }
    let request = scope
        .aws
        .ec2()
        .describe_security_groups()
        .filters(ec2::filter("group-id", attached.iter().map(|(_, id)| *id).unique()));
    let found = request.into_paginator().items().send().try_collect().await?;
    let cluster_tag = format!("kubernetes.io/cluster/{}", spec.name());
    let eks_own =
        scope.cluster().await?.and_then(|cluster| cluster.resources_vpc_config()?.cluster_security_group_id());
    let shares_a_node = |path: &str| {
        let mut groups = spec.node_groups.iter().enumerate().filter(|(_, group)| group.attach_cluster_security_group);
        groups.any(|(index, _)| path.starts_with("network") || path.starts_with(&format!("nodeGroups[{index}]")))
    };
    let problems = attached.into_iter().filter_map(|(path, id)| {
        let fault = match found.iter().find(|group| group.group_id() == Some(id)) {
            None => "does not exist in this account and region".into(),
            Some(group) if group.vpc_id.as_ref() != vpc => "is not in the cluster's VPC".into(),
            Some(group)
                if shares_a_node(&path)
                    && eks_own != Some(id)
                    && ec2::pairs(group.tags()).contains_key(&cluster_tag) =>
            {
                format!(
                    "has the tag `{cluster_tag}`, as {} does, and load balancers need exactly one such group on a node",
                    eks_own.unwrap_or("EKS's own group")
                )
            }
            Some(_) => return None,
        };
        Some(Problem::new(path, format!("`{id}` {fault}")))
    });
    Ok(problems.collect())
}
