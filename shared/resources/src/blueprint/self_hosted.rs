//! A control plane on EC2: the way to its API, and what its groups have that those of EKS do not.

use std::collections::{BTreeMap, BTreeSet};

use drover_cloud::{CONTROL_PLANE_TAG, Stack};
use drover_spec::{Direction, Endpoint, LoadBalancer, NodeGroup, Process, Protocol, Rule};
use ipnet::{IpNet, Ipv4Net};
use jiff::SignedDuration;
use serde_json::json;

use super::{
    addons::Addons,
    fleets,
    machines::{Identity, Origin, trust_ec2},
    network::Network,
};
use crate::{
    Action, Gate, Step,
    boot::pointer::{self, Object},
    brought::boot_key,
    kinds::{
        ApiBalancer, ApiName, ApiTargets, InstanceProfile, LaunchTemplate, Role, ScalingGroup, SecurityGroup,
        TargetCheck, elb::API,
    },
    planner::{Planner, Ref, Want, address},
    policy::Policy,
    world::Seen,
};

/// The one object of the boot bucket that the stack's boundary lets a role read.
const BOOT_TAG: &str = "drover.dev/boot";
/// How long a new control plane may take to answer before that counts as a fault.
const TIME_TO_START: SignedDuration = SignedDuration::from_mins(20);
const DNS_TTL: i64 = 30;

/// What the cluster's groups are built on.
pub struct Site {
    /// The security group of all instances.
    shared: Ref,
    /// The one that admits the load balancer to members.
    members: Ref,
    targets: Ref,
}

pub fn want(planner: &mut Planner) {
    let plane = &planner.inputs.spec.control_plane;
    let settings = plane.load_balancer.clone().unwrap_or_default();
    let network = super::network::want(planner);
    let shared = want_shared_group(planner, &network);
    let front = want_front_group(planner, &network, &shared, settings.port);

    let check_port = plane.health_check.as_ref().and_then(|check| check.port).unwrap_or(settings.target_port);
    let from_balancer = |port| Rule::inbound(port, "Load balancer", &[], std::slice::from_ref(&front.id));
    let members = SecurityGroup::new(&network.vpc, &[settings.target_port, check_port].map(from_balancer));
    let members = planner.want(Want::new("control-plane", members));
    let targets = want_targets(planner, &network, &settings, check_port);

    let balancer = ApiBalancer {
        endpoint: plane.endpoint,
        subnets: balancer_subnets(plane, &network).into_values().collect(),
        security_groups: plane.security_groups.attach_ids.iter().chain([&front.id]).cloned().collect(),
        port: Some(settings.port.into()),
        targets: Some(targets.id.clone()),
    };
    let balancer = planner.want(Want::new(API, balancer).after(&network.routes));
    let name = plane.dns.as_ref().map(|dns| {
        let record = ApiName { zone: dns.hosted_zone_id.clone(), target: balancer.id.clone(), ttl: DNS_TTL };
        planner.want(Want::new(&dns.name, record))
    });
    let host = plane.dns.as_ref().map_or(&balancer.id, |dns| &dns.name);
    planner.output("endpoint", &format!("https://{host}:{}", settings.port));
    planner.output("loadBalancer", &balancer.id);
    planner.output("clusterSecurityGroup", &shared.id);

    await_api(planner);
    let before_nodes = Addons { before_nodes: name.into_iter().chain([balancer]).collect(), are_level: true };
    let site = Site { shared, members, targets };
    fleets::want(planner, &network, &site.shared, &before_nodes, Some(&site));
}

/// One subnet for each zone, which is all that a load balancer takes.
pub fn balancer_subnets(plane: &drover_spec::ControlPlane, network: &Network) -> BTreeMap<String, String> {
    let offered = match plane.endpoint {
        Endpoint::Public if plane.subnets.is_empty() => network.public.clone(),
        _ => network.control_plane_subnets(&plane.subnets),
    };
    offered.into_iter().rev().map(|id| (network.zones.get(&id).unwrap_or(&id).clone(), id)).collect()
}

fn anywhere() -> IpNet {
    Ipv4Net::default().into()
}

fn all_traffic(direction: Direction, cidrs: &[IpNet]) -> Rule {
    Rule {
        direction,
        protocol: Protocol::All,
        ports: None,
        itself: cidrs.is_empty(),
        ..Rule::inbound(0, "", cidrs, &[])
    }
}

/// Cloud controllers find this group by its tag and admit their load balancers to it, so rules are only ever added.
fn want_shared_group(planner: &mut Planner, network: &Network) -> Ref {
    let rules = [all_traffic(Direction::Ingress, &[]), all_traffic(Direction::Egress, &[anywhere()])];
    let mut group = SecurityGroup::new(&network.vpc, &rules);
    group
        .rules
        .extend(planner.world.find::<SecurityGroup>("cluster").into_iter().flat_map(|it| it.state.rules.clone()));
    let tag = (format!("kubernetes.io/cluster/{}", planner.inputs.spec.name()), "owned".into());
    planner.want(Want::new("cluster", group).tags([tag]))
}

/// Who may reach the load balancer.
fn want_front_group(planner: &mut Planner, network: &Network, shared: &Ref, port: u16) -> Ref {
    let (plane, stack) = (&planner.inputs.spec.control_plane, planner.inputs.stack);
    let mut rules = plane.security_groups.rules.clone();
    rules.push(all_traffic(Direction::Egress, &[anywhere()]));
    rules.push(Rule::inbound(port, "Nodes", &[], std::slice::from_ref(&shared.id)));
    if planner.world.facts.function_vpc.as_ref() == Some(&network.vpc) {
        rules.push(Rule::inbound(port, "Drover", &[], std::slice::from_ref(&stack.security_group)));
    }
    if plane.endpoint == Endpoint::Public {
        let functions = stack.egress_cidrs.iter().filter_map(|range| range.parse().ok());
        let ranges = match plane.public_access_cidrs.is_empty() {
            true => vec![anywhere()],
            false => plane.public_access_cidrs.iter().copied().chain(functions).collect(),
        };
        rules.push(Rule::inbound(port, "Public access", &ranges, &[]));
    }
    planner.want(Want::new(API, SecurityGroup::new(&network.vpc, &rules)))
}

fn want_targets(planner: &mut Planner, network: &Network, settings: &LoadBalancer, check_port: u16) -> Ref {
    let declared = planner.inputs.spec.control_plane.health_check.as_ref();
    let check = TargetCheck {
        protocol: declared.map_or("TCP".into(), |check| check.protocol.to_string().to_uppercase()),
        port: check_port.to_string(),
        path: declared.and_then(|check| check.path.clone()),
    };
    let attributes = ApiTargets::attributes(settings.deregistration_delay.0.as_secs());
    let targets = ApiTargets { vpc: network.vpc.clone(), port: settings.target_port.into(), check, attributes };
    planner.want(Want::new(API, targets))
}

/// The cluster is reachable once its stored kubeconfig works.
fn await_api(planner: &mut Planner) {
    let Seen::Failed(error) = &planner.world.function_rights else {
        planner.plan.reachable = true;
        return;
    };
    let members = planner.world.ours::<ScalingGroup>().filter(|group| group.tags.contains_key(CONTROL_PLANE_TAG));
    let gate = match members.map(|group| group.extra.created_at).min() {
        None => Gate::Waiting("waits for its members".into()),
        Some(at) if planner.inputs.now.duration_since(at) < TIME_TO_START => {
            Gate::Underway(format!("the API does not answer yet: {error}"))
        }
        Some(_) => Gate::Unread(error.to_string()),
    };
    planner.plan.steps.push(Step::passive(format!("cluster/{}", planner.inputs.spec.name()), Action::Keep, gate));
}

impl Site {
    /// Adds to a control-plane group what makes it one.
    pub fn adapt(&self, mut group: NodeGroup) -> NodeGroup {
        if group.runs_control_plane() {
            group.target_group_arns.insert(self.targets.id.clone());
            // It would terminate members without regard to the others' health.
            group.asg_suspend_processes.insert(Process::AZRebalance);
            group.tags.extend([CONTROL_PLANE_TAG, "k8s.io/role/control-plane"].map(|key| (key.into(), "1".into())));
        }
        group
    }

    pub fn origin(&self, planner: &mut Planner, group: &NodeGroup, arm: bool, gate: &mut Gate) -> Origin {
        let (owner, world) = (planner.owner(), planner.world);
        let (live, brought) = (world.find::<LaunchTemplate>(&group.name), world.facts.brought.get(&group.name));
        let (brought, boot) = (brought.cloned().unwrap_or_default(), group.boot.as_ref());
        let is_early = if live.is_none() { !planner.plan.reachable } else { members_are_changing(planner) };
        if is_early && !group.runs_control_plane() {
            *gate = Gate::Waiting("waits for the control plane".into());
        }
        let mut block = |reason| *gate = Gate::Blocked(reason);

        let (newest, own_image) = brought.image(owner, group, arm).map_err(&mut block).ok().unzip();
        let kept = live.zip(own_image.as_ref()).filter(|(live, own)| live.state.image_comes_from(&own.source));
        let image =
            kept.filter(|_| !group.follow_latest_image).and_then(|(live, _)| live.state.image.clone()).or(newest);

        let key = boot.map(|boot| boot_key(owner, boot)).unwrap_or_default();
        let user_data = boot.and_then(|boot| {
            let version = brought.boot_version(owner, boot).map_err(&mut block).ok()?;
            let Stack { region, boot_bucket: bucket, .. } = owner.stack;
            Some(pointer::render(boot.format, Object { region, bucket, key: &key, version }))
        });
        let members = group.runs_control_plane().then_some(&self.members);
        Origin {
            identity: want_identity(planner, group, key),
            security_groups: BTreeSet::from_iter(members.into_iter().chain([&self.shared]).map(|it| it.id.clone())),
            image,
            image_source: None,
            own_image,
            user_data,
        }
    }
}

/// Whether the plan so far replaces members. Until it has, a worker made from newer settings may be too new for them.
fn members_are_changing(planner: &Planner) -> bool {
    let groups = planner.inputs.spec.groups().into_iter().filter(NodeGroup::runs_control_plane);
    let addresses: Vec<_> =
        groups.flat_map(|group| [address::<LaunchTemplate>(&group.name), format!("nodes/{}", group.name)]).collect();
    planner.plan.steps.iter().any(|step| step.action != Action::Keep && addresses.contains(&step.address))
}

/// Each group has a role of its own, so that it alone can read its boot configuration.
fn want_identity(planner: &mut Planner, group: &NodeGroup, key: String) -> Identity {
    let (owner, name) = (planner.owner(), format!("nodes/{}", group.name));
    let object = format!("arn:{}:s3:::{}/{key}", owner.stack.partition, owner.stack.boot_bucket);
    let mut role = Role::new(owner, trust_ec2(owner), &group.iam);
    let read = json!({ "Effect": "Allow", "Action": "s3:GetObjectVersion", "Resource": object });
    role.inline.insert("boot".into(), Policy::of([read]));
    let role = planner.want(Want::new(&name, role).tags([(BOOT_TAG.into(), key)])).id;
    let profile = planner.want(Want::new(&name, InstanceProfile { role: Some(role.clone()) })).id;
    planner.output(format!("nodeGroups.{}.role", group.name), &role);
    Identity { role, profile: Some(profile), entry: None }
}
