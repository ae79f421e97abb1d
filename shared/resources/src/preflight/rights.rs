//! What the stack does not let a spec do, and what would lock Drover out.

use drover_spec::{Endpoint, Problem};

use crate::{
    Scope, World,
    kinds::{AccessEntry, ManagedGroup},
};

pub fn check(scope: &Scope, world: &World) -> Vec<Problem> {
    let (spec, stack, mut problems) = (scope.spec, scope.owner.stack, Vec::new());
    // A role that is already in use is not passed again until something is made with it.
    let in_use: Vec<&String> = (world.cluster().map(|live| &live.state.role).into_iter())
        .chain(world.ours::<ManagedGroup>().map(|live| &live.state.shape.role))
        .chain(world.addons.all().iter().filter_map(|live| live.state.role.as_ref()))
        .collect();
    let groups = spec
        .node_groups
        .iter()
        .enumerate()
        .map(|(index, group)| (format!("nodeGroups[{index}].roleARN"), &group.role_arn));
    let addons = spec
        .addons
        .iter()
        .enumerate()
        .map(|(index, addon)| (format!("addons[{index}].serviceAccountRoleARN"), &addon.service_account_role_arn));
    for (path, role) in groups.chain(addons).chain([("controlPlane.roleARN".into(), &spec.control_plane.role_arn)]) {
        if let Some(role) = role.as_ref().filter(|role| !stack.passable_roles.contains(role) && !in_use.contains(role))
        {
            problems.push(
                Problem::new(path, format!("the stack may not pass `{role}`"))
                    .hint("add it to the stack's `PassableRoles`"),
            );
        }
    }

    for principal in spec.access.admins.iter().chain(spec.access.entries.iter().map(|entry| &entry.principal_arn)) {
        let ours = AccessEntry::functions(scope.owner).iter().any(|(_, role)| role == principal);
        if ours || spec.node_groups.iter().any(|group| group.role_arn.as_ref() == Some(principal)) {
            problems.push(Problem::new("access", format!("Drover keeps the access of `{principal}` itself")));
        }
    }

    let plane = &spec.control_plane;
    let (in_vpc, in_same_vpc) = (
        world.facts.function_vpc.is_some(),
        world.facts.function_vpc.is_some() && world.facts.function_vpc == spec.network.vpc_id,
    );
    let admits_others = plane.security_groups != Default::default();
    if plane.endpoint == Endpoint::Private && !in_same_vpc && !(in_vpc && admits_others) {
        let hint = "deploy the stack with `FunctionSubnets` in the cluster's VPC, or in a routed one that `controlPlane.securityGroups` admits";
        problems.push(
            Problem::new("controlPlane.endpoint", "Drover's functions could not reach a private endpoint").hint(hint),
        );
    }
    let limited = !plane.public_access_cidrs.is_empty()
        && plane.public_access_cidrs.iter().all(|range| range.to_string() != "0.0.0.0/0");
    // A public load balancer has no private side for the functions to use.
    if limited && (!in_same_vpc || spec.is_self_hosted()) && (!in_vpc || stack.egress_cidrs.is_empty()) {
        let hint = "deploy the stack with `FunctionSubnets` and `EgressCidrs`";
        problems.push(
            Problem::new("controlPlane.publicAccessCIDRs", "these ranges would lock Drover's functions out").hint(hint),
        );
    }
    problems
}
