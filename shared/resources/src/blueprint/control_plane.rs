//! The control plane, what it needs first, and the pace of its upgrades.

use std::collections::BTreeSet;

use drover_spec::{Endpoint, Rule};
use itertools::Itertools;

use super::network::Network;
use crate::{
    Change, Gate, Phase,
    kinds::{Cluster, Key, LogGroup, Role, SECRETS_KEY},
    planner::{Planner, Ref, Want},
    policy::Policy,
};

pub fn want(planner: &mut Planner, network: &Network) -> Ref {
    let (spec, stack, live) = (planner.inputs.spec, planner.inputs.stack, planner.world.cluster());
    let plane = &spec.control_plane;
    let own_key = (plane.secrets_encryption.create_key)
        .then(|| planner.want(Want::new(SECRETS_KEY, Key { enabled: true, rotation: true, aliased: true })));
    let key = own_key.as_ref().map(|key| key.id.clone()).or_else(|| plane.secrets_encryption.key_arn.clone());
    if !plane.logging.types.is_empty() {
        planner.want(Want::new(
            spec.name(),
            LogGroup { retention_days: Some(plane.logging.retention_days.into()).filter(|days| *days > 0) },
        ));
    }
    let role = plane.role_arn.clone().unwrap_or_else(|| want_role(planner, key.as_deref(), own_key.as_ref()));
    // Inside the cluster's VPC even a public endpoint's name leads to the private one.
    let functions_inside = planner.world.facts.function_vpc.as_ref() == Some(&network.vpc);
    let from_functions =
        functions_inside.then(|| Rule::inbound(443, "Drover", &[], std::slice::from_ref(&stack.security_group)));
    let public = (plane.endpoint != Endpoint::Private).then(|| match plane.public_access_cidrs.is_empty() {
        // EKS opens an IPv6 cluster to `::/0` too, unasked.
        true => live
            .and_then(|live| live.state.public.clone())
            .filter(is_open)
            .unwrap_or_else(|| ["0.0.0.0/0".into()].into()),
        false => plane
            .public_access_cidrs
            .iter()
            .map(|range| range.trunc().to_string())
            .chain(stack.egress_cidrs.clone())
            .collect(),
    });
    let version = planner.version();
    let cluster = Cluster {
        version: if planner.is_behind() { version.next() } else { version },
        role,
        vpc: network.vpc.clone(),
        subnets: network.control_plane_subnets(&plane.subnets),
        security_groups: network.security_groups(planner, "control-plane", &plane.security_groups, from_functions),
        private: plane.endpoint != Endpoint::PublicOnly,
        public,
        logs: plane.logging.types.iter().map(ToString::to_string).collect(),
        key,
        service_cidr: plane
            .service_ipv4_cidr
            .map(|range| range.to_string())
            .or_else(|| live?.state.service_cidr.clone()),
        ip_family: plane.ip_family.to_string().to_lowercase(),
        support_type: plane.support_type.to_string().to_uppercase(),
        deletion_protection: plane.deletion_protection,
    };
    publish(planner);
    planner.want(Want::new(spec.name(), cluster))
}

fn is_open(ranges: &BTreeSet<String>) -> bool {
    ranges.contains("0.0.0.0/0") && ranges.iter().all(|range| range.ends_with("/0"))
}

fn want_role(planner: &mut Planner, key: Option<&str>, own_key: Option<&Ref>) -> String {
    let (spec, owner) = (planner.inputs.spec, planner.owner());
    let trust = Policy::trusting_service("eks.amazonaws.com", &["sts:AssumeRole", "sts:TagSession"]);
    let mut role = Role::new(owner, trust, &spec.control_plane.iam);
    role.attach(owner, "AmazonEKSClusterPolicy");
    if spec.node_groups.iter().any(|group| group.ami_family.is_windows()) {
        role.attach(owner, "AmazonEKSVPCResourceController");
    }
    if let Some(key) = key {
        role.grant_secrets_key(key);
    }
    // The boundary keeps some rights for the role of this name.
    planner.want(Want::new("cluster", role).after(own_key)).id
}

fn publish(planner: &mut Planner) {
    let Some((live, found)) = planner.world.cluster().and_then(|live| Some((live, live.extra.endpoints.as_ref()?)))
    else {
        return;
    };
    let always = [
        ("arn", &live.id),
        ("endpoint", &found.endpoint),
        ("issuer", &found.issuer),
        ("securityGroup", &found.security_group),
        ("serviceCIDR", &found.service_cidr),
        ("role", &live.state.role),
        ("vpc", &live.state.vpc),
    ];
    for (name, value) in always.into_iter().chain(live.state.key.as_ref().map(|key| ("secretsKey", key))) {
        planner.output(name, value);
    }
}

/// Holds the next minor version back until the add-ons and nodes have caught up with this one.
pub fn pace_upgrade(planner: &mut Planner, cluster: &Ref, addons_are_level: bool, nodes_are_level: bool) {
    let Some(live) = planner.world.cluster() else { return };
    let (version, goal) = (live.state.version, planner.inputs.spec.control_plane.version);
    if version > goal {
        planner
            .plan
            .notes
            .push(format!("EKS has upgraded the control plane to {version}; raise `controlPlane.version` to match"));
    }
    if version >= goal {
        return;
    }
    planner
        .plan
        .notes
        .push(format!("upgrading to {goal}, one minor version at a time: control plane, add-ons, then every node"));
    let (blocking, warnings): (Vec<_>, Vec<_>) = live.extra.findings.iter().partition(|finding| finding.blocks);
    planner
        .plan
        .notes
        .extend(warnings.iter().map(|finding| format!("EKS warns of {}: {}", version.next(), finding.text)));
    let gate = if !addons_are_level {
        Gate::Waiting(format!("waits for the add-ons to suit {version}"))
    } else if !nodes_are_level {
        Gate::Waiting(format!("waits for the nodes to reach {version}"))
    } else if !blocking.is_empty() {
        let findings = blocking.iter().map(|finding| &finding.text).join("; ");
        Gate::Blocked(format!("EKS finds the cluster not ready for {}: {findings}", version.next()))
    } else {
        planner.plan.upgrading = true;
        return;
    };
    planner.plan.upgrading |= live.phase == Phase::Updating;
    // Other changes go ahead, since a cluster makes one at a time and the version last.
    let others = |change: &Change| change.field != "version" && change.field != "tags";
    let step = planner.plan.steps.iter_mut().find(|step| step.address == cluster.address);
    if let Some(step) = step.filter(|step| step.gate == Gate::Open && !step.changes.iter().any(others)) {
        step.gate = gate;
    }
}
