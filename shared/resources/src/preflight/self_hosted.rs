//! What a control plane on EC2 needs from its user, and what cannot change once it runs.

use drover_cloud::{CONTROL_PLANE_TAG, Result, ResultExt};
use drover_spec::{Problem, Spec};

use crate::{
    Scope, World,
    blueprint::{network::Network, self_hosted::balancer_subnets},
    kinds::{ApiName, ScalingGroup},
};

/// Why `spec` cannot follow the one in force.
pub fn changes(spec: &Spec, in_force: Option<&Spec>) -> Vec<Problem> {
    let Some(before) = in_force.filter(|before| !before.control_plane.observe_only) else { return Vec::new() };
    let path = if before.is_self_hosted() != spec.is_self_hosted() {
        "controlPlane.type"
    } else if before.control_plane.dns.is_some() && before.control_plane.dns != spec.control_plane.dns {
        "controlPlane.dns"
    } else {
        return Vec::new();
    };
    vec![
        Problem::new(path, "it cannot change on a running cluster")
            .hint("put it back, or make a cluster of another name"),
    ]
}

pub async fn check(scope: &Scope<'_>, world: &World) -> Result<Vec<Problem>> {
    let (spec, owner, mut problems) = (scope.spec, scope.owner, name(scope, world).await?);
    if scope.aws.eks().describe_cluster().name(spec.name()).send().await.found()?.is_some() {
        problems.push(Problem::new("metadata.name", "EKS has a cluster of this name").hint("choose another name"));
    }
    let network = Network::existing(spec, &world.facts);
    let served = balancer_subnets(&spec.control_plane, &network);
    for (index, entry) in spec.node_groups.iter().enumerate() {
        let mut refuse =
            |key: &str, message| problems.push(Problem::new(format!("nodeGroups[{index}].{key}"), message));
        for group in entry.fan_out() {
            let brought = world.facts.brought.get(&group.name).cloned().unwrap_or_default();
            let arm = world.facts.image_kind(&group, spec.control_plane.version).hardware.arm;
            if let Err(reason) = brought.image(owner, &group, arm) {
                refuse(if group.ami.is_some() { "ami" } else { "image" }, reason);
            }
            if let Some(Err(reason)) = group.boot.as_ref().map(|boot| brought.boot_version(owner, boot)) {
                refuse("boot.file", reason);
            }
            let live = world.find::<ScalingGroup>(&group.name);
            if live.is_some_and(|live| live.tags.contains_key(CONTROL_PLANE_TAG) != group.runs_control_plane()) {
                refuse("role", "it cannot change; add a group of another name".into());
            }
            let subnets = network.group_subnets(&group);
            let zones = subnets.iter().filter_map(|id| network.zones.get(id));
            for zone in zones.filter(|zone| group.runs_control_plane() && !served.contains_key(*zone)) {
                refuse(
                    "subnets",
                    format!("the load balancer has no subnet in `{zone}`, so could not reach a member there"),
                );
            }
        }
    }
    Ok(problems)
}

async fn name(scope: &Scope<'_>, world: &World) -> Result<Vec<Problem>> {
    let Some(dns) = &scope.spec.control_plane.dns else { return Ok(Vec::new()) };
    let reply = scope.aws.route53().get_hosted_zone().id(&dns.hosted_zone_id).send().await;
    let zone = reply.unless(|error| error.is("NoSuchHostedZone"))?.and_then(|reply| reply.hosted_zone);
    let (key, message) = match zone.as_ref().map(|zone| zone.name().trim_end_matches('.')) {
        None => ("hostedZoneID", format!("`{}` does not exist in this account", dns.hosted_zone_id)),
        Some(zone) if !dns.name.ends_with(&format!(".{zone}")) => ("name", format!("it is not a name under `{zone}`")),
        _ if world.find::<ApiName>(&dns.name).is_some_and(|live| !live.ours) => {
            ("name", "a record of this name exists, and Drover did not make it".into())
        }
        _ => return Ok(Vec::new()),
    };
    Ok(vec![Problem::new(format!("controlPlane.dns.{key}"), message)])
}
