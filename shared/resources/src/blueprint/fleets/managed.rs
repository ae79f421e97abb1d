//! The managed group that a node group of the spec asks for.

use drover_cloud::STACK_TAG;
use drover_spec::NodeGroup;
use drover_store::Fleet;

use super::{AUTOSCALER_TAGS, Duty, Existing, Wanted, scaling_tags, sizing::sizes};
use crate::{
    Gate, Live, Phase,
    blueprint::{
        addons::Addons,
        machines::{Machine, group_tags},
    },
    image::ImageKind,
    kinds::{GroupTags, LaunchTemplate, ManagedGroup, Shape, TEMPLATE_TAG},
    owner::digest,
    planner::{Planner, Want},
};

pub fn want<'a>(
    planner: &mut Planner<'a>,
    group: &NodeGroup,
    machine: &Machine,
    kind: ImageKind,
    fleets: &[Existing<'a>],
    addons: &Addons,
    gate: Gate,
) -> Wanted<'a> {
    let stock = group.ami.is_none();
    let latest = kind
        .release_parameter()
        .filter(|_| group.follow_latest_image)
        .and_then(|name| planner.world.facts.parameters.get(&name));
    let mut shape = Shape {
        instance_types: group.instance_types.clone(),
        spot: group.spot,
        subnets: machine.subnets.clone(),
        role: machine.identity.role.clone(),
        ami_type: stock.then(|| kind.ami_type()),
        version: stock.then_some(kind.version),
        // A pin is meant for the spec's Kubernetes version.
        release: group
            .release_version
            .clone()
            .filter(|_| kind.version == planner.inputs.spec.control_plane.version)
            .or(latest.cloned()),
        template_fingerprint: machine.fingerprint.clone(),
    };

    // A failed group blocks, so that it is not made again and again, until the spec is uploaded anew.
    let counts = |live: &&Live<ManagedGroup>| match live.phase {
        Phase::Deleting => false,
        Phase::CreateFailed { at, .. } => at >= planner.inputs.uploaded_at,
        _ => true,
    };
    let world = planner.world;
    let own = || world.ours::<ManagedGroup>().filter(counts).filter(|live| live.group() == group.name);
    let live = own().filter(|live| shape.is_met_by(&live.state.shape)).max_by_key(|live| live.extra.created_at);
    let needs_template =
        live.is_none_or(|live| !live.is_adopted()) || planner.world.find::<LaunchTemplate>(&group.name).is_some();
    let template = needs_template.then(|| planner.want(machine.template.clone()));
    let name = match live {
        Some(live) => {
            shape = live.state.shape.clone();
            live.name.clone()
        }
        None => {
            // A successor keeps the release unless something asks for another.
            let same_image = own().filter(|live| {
                (&live.state.shape.ami_type, live.state.shape.version) == (&shape.ami_type, shape.version)
            });
            let release =
                same_image.max_by_key(|live| live.extra.created_at).and_then(|live| live.state.shape.release.clone());
            shape.release = shape.release.or(release);
            match &template {
                Some(template) if template.usable => unused_name(planner, group, &shape),
                _ => format!("{}-*", group.name),
            }
        }
    };

    let duty =
        Duty::Serving { group, shared: fleets.iter().any(|fleet| live.is_none_or(|live| live.id != fleet.id())) };
    let tags = group_tags(group).into_iter().chain([(TEMPLATE_TAG.into(), machine.fingerprint.clone())]);
    let state = ManagedGroup {
        shape,
        sizes: sizes(planner, duty, live.map(|live| live.state.sizes)),
        labels: if live.is_some_and(Live::is_adopted) { group.labels.clone() } else { group.node_labels() },
        taints: group.taints.iter().cloned().collect(),
        template: live
            .map(|live| live.state.template.clone())
            .or(template.map(|template| template.id))
            .unwrap_or_default(),
        template_version: machine.template_version,
    };
    planner.want(Want::new(name, state).tags(tags).after(&addons.before_nodes).gate(if live.is_some() {
        Gate::Open
    } else {
        gate
    }));
    let fleet = live.and_then(|live| tag_scaling_group(planner, live, duty));
    Wanted { existing: live.map(Existing::Managed), fleet, outdated: false }
}

/// A name that follows from the shape, so that a create which is repeated makes no second group.
fn unused_name(planner: &Planner, group: &NodeGroup, shape: &Shape) -> String {
    let names = (0..).map(|attempt: u32| format!("{:.54}-{}", group.name, digest(&(&group.name, shape, attempt))));
    names.into_iter().find(|name| planner.world.find::<ManagedGroup>(name).is_none()).unwrap_or_default()
}

pub fn keep(planner: &mut Planner, live: &Live<ManagedGroup>, duty: Duty) -> Option<Fleet> {
    let state = ManagedGroup { sizes: sizes(planner, duty, Some(live.state.sizes)), ..live.state.clone() };
    planner.want(Want::new(&live.name, state).keeping(live));
    tag_scaling_group(planner, live, duty)
}

/// Returns the fleet once it stands and its Auto Scaling group has the tag that rotation's rights hang on.
fn tag_scaling_group(planner: &mut Planner, live: &Live<ManagedGroup>, duty: Duty) -> Option<Fleet> {
    let present = &planner.world.find::<GroupTags>(&live.name)?.state.tags;
    let (spec, mut tags) = (planner.inputs.spec, present.clone());
    // The autoscaler reads an adopted group's labels and taints from EKS, and whatever else its owner told it stays.
    let is_owners = |key: &str| live.is_adopted() && key.starts_with(&format!("{AUTOSCALER_TAGS}node-template/"));
    let mut ours = scaling_tags(spec.name(), duty);
    ours.retain(|key, _| !is_owners(key) || planner.may_remove_tag(key));
    tags.retain(|key, _| !planner.may_remove_tag(key) && (is_owners(key) || !key.starts_with(AUTOSCALER_TAGS)));
    tags.extend(spec.metadata.tags.clone().into_iter().chain(ours).chain(planner.owner().tags()));
    planner.want(Want::new(&live.name, GroupTags { tags }));
    let auto_scaling_group =
        live.extra.scaling_group.clone().filter(|_| live.phase.is_standing() && present.contains_key(STACK_TAG))?;
    Some(Fleet { auto_scaling_group, managed_group: Some(live.name.clone()), template_version: None })
}
