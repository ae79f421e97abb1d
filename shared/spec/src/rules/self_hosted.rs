//! Rules for a control plane on EC2 and its groups.

use super::Findings;
use crate::{CheckProtocol, Endpoint, GroupKind, GroupRotation, ImageLookup, NodeGroup, Spec};

pub fn check(spec: &Spec, findings: &mut Findings) {
    let plane = &spec.control_plane;
    findings.refuse(
        plane.endpoint == Endpoint::PublicOnly,
        "controlPlane.endpoint",
        "the load balancer is either `public` or `private`",
    );
    let network = &spec.network;
    findings.refuse(
        plane.endpoint == Endpoint::Public
            && network.vpc_id.is_some()
            && network.public_subnets.is_empty()
            && plane.subnets.is_empty(),
        "controlPlane.endpoint",
        "a public load balancer needs `network.publicSubnets`",
    );
    findings.refuse(
        plane.load_balancer.as_ref().is_some_and(|balancer| balancer.deregistration_delay.0.as_secs() > 3600),
        "controlPlane.loadBalancer.deregistrationDelay",
        "the longest delay is `1h`",
    );
    if let Some(check) = &plane.health_check {
        let (path, is_tcp) = ("controlPlane.healthCheck.path", check.protocol == CheckProtocol::Tcp);
        findings.refuse(is_tcp && check.path.is_some(), path, "`tcp` takes no `path`");
        findings.refuse(!is_tcp && check.path.is_none(), path, format!("`{}` needs `path`", check.protocol));
    }
    let has_members = spec.node_groups.iter().any(NodeGroup::runs_control_plane);
    findings.refuse(!has_members, "nodeGroups", "an `ec2` cluster needs a group with `role: control-plane`");

    for (index, group) in spec.node_groups.iter().enumerate() {
        let mut refuse = |broken: bool, key: &str, message: &str| {
            findings.refuse(broken, format!("nodeGroups[{index}].{key}"), message)
        };
        refuse(group.kind == GroupKind::Managed, "type", "only EKS has managed groups");
        let names_one_image = matches!(
            (&group.ami, &group.image),
            (Some(_), None)
                | (None, Some(ImageLookup { parameter: Some(_), owner: None, name: None }))
                | (None, Some(ImageLookup { parameter: None, owner: Some(_), name: Some(_) }))
        );
        refuse(!names_one_image, "image", "give one of `ami`, `image.parameter`, and `image.owner` with `image.name`");
        if !group.runs_control_plane() {
            continue;
        }
        refuse(group.size.is_none_or(|size| size == 0), "size", "a control-plane group needs a `size` of 1 or more");
        let unchecked = "Drover replaces members only once `controlPlane.healthCheck` says how to tell a well one";
        refuse(plane.health_check.is_none() && group.max_lifetime.is_some(), "maxLifetime", unchecked);
        let alone = "members are replaced one at a time, and only while the others are healthy";
        refuse(group.rotation.budget != GroupRotation::default().budget, "rotation.budget", alone);
        refuse(group.rotation.force, "rotation.force", alone);
        let rebalances = group.instances_distribution.as_ref().is_some_and(|mix| mix.capacity_rebalance);
        refuse(rebalances, "instancesDistribution.capacityRebalance", alone);
        refuse(!group.target_group_arns.is_empty(), "targetGroupARNs", "members serve the API's load balancer alone");
    }
}
