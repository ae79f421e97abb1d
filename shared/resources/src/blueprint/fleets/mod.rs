//! Node groups, and the fleets behind each: the current Auto Scaling group, and predecessors that are being emptied.
//!
//! Nothing here takes a node away. The planner only makes room; `rotate` moves the nodes, within their budgets.

mod managed;
mod plain;
mod sizing;

use std::collections::BTreeMap;

use drover_cloud::GROUP_TAG;
use drover_spec::{GroupKind, NodeGroup, Pairs, Version};
use drover_store::{Fleet, Group};
use jiff::Timestamp;

use self::sizing::Duty;
use super::{
    addons::Addons,
    machines::{Machines, group_tags},
    network::Network,
    self_hosted::Site,
};
use crate::{
    Action, Change, Effect, Gate, Live, Phase, Step,
    kinds::{
        AccessEntry, InstanceProfile, LaunchTemplate, ManagedGroup, Role, STANDARD_ENTRY, ScalingGroup, SecurityGroup,
        autoscaling::Sizes,
    },
    planner::{Planner, Ref},
};

const AUTOSCALER_TAGS: &str = "k8s.io/cluster-autoscaler/";

/// A fleet that exists.
#[derive(Clone, Copy)]
enum Existing<'a> {
    Managed(&'a Live<ManagedGroup>),
    Plain(&'a Live<ScalingGroup>),
}

/// The fleet that the spec asks for.
struct Wanted<'a> {
    existing: Option<Existing<'a>>,
    /// Set once rotation can use it.
    fleet: Option<Fleet>,
    /// Whether some of its own nodes are, or are about to be, outdated.
    outdated: bool,
}

impl<'a> Existing<'a> {
    /// The standing fleets of each group, oldest first.
    fn by_group(planner: &Planner<'a>) -> BTreeMap<&'a str, Vec<Self>> {
        let managed =
            planner.world.ours().map(|live: &Live<ManagedGroup>| (live.group(), &live.phase, Self::Managed(live)));
        let plain =
            planner.world.ours().map(|live: &Live<ScalingGroup>| (live.name.as_str(), &live.phase, Self::Plain(live)));
        let mut groups = BTreeMap::<&str, Vec<Self>>::new();
        // A group that EKS failed to create cannot be resized, so it is deleted, not emptied.
        for (group, _, fleet) in
            managed.chain(plain).filter(|(_, phase, _)| !matches!(phase, Phase::Deleting | Phase::CreateFailed { .. }))
        {
            groups.entry(group).or_default().push(fleet);
        }
        groups.values_mut().for_each(|fleets| fleets.sort_by_key(|fleet| fleet.created_at()));
        groups
    }

    fn id(self) -> &'a str {
        match self {
            Self::Managed(live) => &live.id,
            Self::Plain(live) => &live.id,
        }
    }

    fn created_at(self) -> Timestamp {
        match self {
            Self::Managed(live) => live.extra.created_at,
            Self::Plain(live) => live.extra.created_at,
        }
    }

    fn sizes(self) -> Sizes {
        match self {
            Self::Managed(live) => live.state.sizes,
            Self::Plain(live) => live.state.sizes,
        }
    }

    fn nodes(self) -> usize {
        let instances = match self {
            Self::Managed(live) => live.extra.instances,
            Self::Plain(live) => live.extra.instances.len(),
        };
        instances.max(self.sizes().desired as usize)
    }

    /// Whether its nodes have caught up with the control plane. Those of a custom image are taken on trust.
    fn is_level(self, planner: &Planner, version: Version) -> bool {
        match self {
            Self::Managed(live) => live.state.shape.version.is_none_or(|own| own >= version),
            Self::Plain(live) => planner.world.ours::<LaunchTemplate>().any(|template| {
                let latest = template.extra.to_string();
                let on_latest =
                    live.extra.versions.iter().chain([&live.state.template_version]).all(|used| *used == latest);
                template.id == live.state.template
                    && template.state.kubernetes.is_none_or(|own| own >= version && on_latest)
            }),
        }
    }

    /// Keeps it as it is, but for its size.
    fn keep(self, planner: &mut Planner, duty: Duty) -> Option<Fleet> {
        match self {
            Self::Managed(live) => managed::keep(planner, live, duty),
            Self::Plain(live) => plain::keep(planner, live, duty),
        }
    }
}

/// Returns whether every node has caught up with the control plane's version.
pub fn want(planner: &mut Planner, network: &Network, cluster: &Ref, addons: &Addons, site: Option<&Site>) -> bool {
    let (mut existing, version) = (Existing::by_group(planner), planner.version());
    let level = existing.values().flatten().all(|fleet| fleet.is_level(planner, version));
    let mut machines = Machines::new(planner, network, cluster, site);
    let mut groups = planner.inputs.spec.groups();
    groups.sort_by_key(|group| !group.runs_control_plane());
    for group in groups {
        let group = if let Some(site) = site { site.adapt(group) } else { group };
        let fleets = existing.remove(group.name.as_str()).unwrap_or_default();
        want_group(planner, &mut machines, addons, &group, &fleets);
    }
    for (name, fleets) in existing {
        let retiring = retire(planner, name, &fleets);
        report_nodes(planner, name, "drained", fleets.iter().map(|fleet| fleet.nodes()).sum());
        if !retiring.is_empty() {
            planner.plan.groups.insert(name.into(), Group { retiring, ..Group::default() });
        }
    }
    if planner.plan.needs_rotation {
        // An instance keeps what its own template version named, which the latest version no longer shows.
        let reason = "waits for old nodes to go";
        planner.hold::<AccessEntry>(reason, |entry| entry.state.kind != STANDARD_ENTRY);
        planner.hold::<InstanceProfile>(reason, |_| true);
        planner.hold::<SecurityGroup>(reason, |_| true);
        planner.hold::<Role>(reason, |role| role.name.starts_with("nodes"));
    }
    level
}

fn want_group<'a>(
    planner: &mut Planner<'a>,
    machines: &mut Machines,
    addons: &Addons,
    group: &NodeGroup,
    fleets: &[Existing<'a>],
) {
    let version = planner.version();
    let gate = match fleets.last() {
        Some(_) if !addons.are_level => Gate::Waiting("waits for the add-ons to be upgraded".into()),
        // The next version will replace these nodes anyway, and a pinned image may be too new for this one.
        Some(_) if planner.is_behind() && fleets.iter().all(|fleet| fleet.is_level(planner, version)) => {
            Gate::Waiting("waits for the control plane to be upgraded".into())
        }
        _ => Gate::Open,
    };
    let kind = planner.world.facts.image_kind(group, version);
    let machine = machines.want(planner, group, kind, gate.clone());
    let wanted = match group.kind {
        GroupKind::Managed => managed::want(planner, group, &machine, kind, fleets, addons, gate),
        GroupKind::Asg => plain::want(planner, group, &machine, fleets, addons),
    };

    let mut others: Vec<Existing> =
        fleets.iter().copied().filter(|fleet| wanted.existing.map(Existing::id) != Some(fleet.id())).collect();
    let replaced =
        others.iter().chain(wanted.existing.iter().filter(|_| wanted.outdated)).map(|fleet| fleet.nodes()).sum();
    // Until its successor stands, the newest predecessor goes on serving.
    let current =
        wanted.fleet.or_else(|| others.pop()?.keep(planner, Duty::Serving { group, shared: fleets.len() > 1 }));
    let retiring = retire(planner, &group.name, &others);
    report_nodes(planner, &group.name, "replaced", replaced);
    if replaced == 0 {
        report_nodes(planner, &group.name, "drained", sizing::excess(planner, group, fleets));
    }
    if let Some(fleet) = &current {
        planner.output(format!("nodeGroups.{}.autoScalingGroup", group.name), &fleet.auto_scaling_group);
        let latest_image_parameter = (group.ami.is_none() && group.image.is_none()).then(|| kind.id_parameter());
        planner
            .plan
            .groups
            .insert(group.name.clone(), Group { current, retiring, latest_image_parameter, entry: None });
    }
}

/// Keeps the fleets that still have nodes. The rest are left unwanted, which deletes them.
fn retire(planner: &mut Planner, group: &str, fleets: &[Existing]) -> Vec<Fleet> {
    fleets
        .iter()
        .filter(|fleet| fleet.nodes() > 0)
        .filter_map(|fleet| fleet.keep(planner, Duty::Retiring { group }))
        .collect()
}

/// Shows in the plan, and waits for, what `rotate` will do.
fn report_nodes(planner: &mut Planner, group: &str, fate: &str, count: usize) {
    if count > 0 {
        planner.plan.needs_rotation = true;
        let changes =
            vec![Change { field: fate.into(), from: ().into(), to: count.into(), effect: Effect::RollsNodes }];
        let gate = Gate::Waiting(format!("old nodes are being {fate}"));
        planner.plan.steps.push(Step { changes, ..Step::passive(format!("nodes/{group}"), Action::Update, gate) });
    }
}

/// The tags of a fleet's Auto Scaling group, beyond the cluster's.
fn scaling_tags(cluster: &str, duty: Duty) -> Pairs {
    let mut tags = Pairs::new();
    match duty {
        Duty::Retiring { group } => drop(tags.insert(GROUP_TAG.into(), group.into())),
        Duty::Serving { group, .. } => {
            if group.autoscaling && group.size.is_none() {
                let labels =
                    group.node_labels().into_iter().map(|(key, value)| (format!("node-template/label/{key}"), value));
                let taints = group.taints.iter().map(|taint| {
                    (format!("node-template/taint/{}", taint.key), format!("{}:{}", taint.value, taint.effect))
                });
                let all = [("enabled".into(), "true".into()), (cluster.into(), "owned".into())]
                    .into_iter()
                    .chain(labels)
                    .chain(taints);
                tags.extend(all.map(|(key, value): (String, String)| (format!("{AUTOSCALER_TAGS}{key}"), value)));
            }
            tags.extend(group_tags(group));
        }
    }
    tags.insert(format!("kubernetes.io/cluster/{cluster}"), "owned".into());
    tags
}
