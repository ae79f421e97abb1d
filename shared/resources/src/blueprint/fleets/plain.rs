//! The Auto Scaling group that an `asg` node group of the spec asks for.

use drover_spec::NodeGroup;
use drover_store::Fleet;

use super::{AUTOSCALER_TAGS, Duty, Existing, Wanted, scaling_tags, sizing::sizes};
use crate::{
    Live,
    blueprint::{addons::Addons, machines::Machine},
    kinds::{Hooks, Purchase, ScalingGroup},
    planner::{Planner, Want},
};

pub fn want<'a>(
    planner: &mut Planner<'a>,
    group: &NodeGroup,
    machine: &Machine,
    fleets: &[Existing<'a>],
    addons: &Addons,
) -> Wanted<'a> {
    let live = fleets.iter().find_map(|fleet| if let Existing::Plain(live) = fleet { Some(*live) } else { None });
    let duty = Duty::Serving { group, shared: fleets.len() > usize::from(live.is_some()) };
    let mix = group.instances_distribution.clone().unwrap_or_default();
    let state = ScalingGroup {
        template: planner.want(machine.template.clone()).id,
        template_version: machine.template_version.to_string(),
        instance_types: group.instance_types.clone(),
        purchase: Purchase {
            on_demand_base: mix.on_demand_base_capacity.into(),
            on_demand_percent: if group.spot { mix.on_demand_percentage_above_base_capacity.into() } else { 100 },
            spot_strategy: mix.spot_allocation_strategy.to_string(),
            max_price: mix.max_price,
            capacity_rebalance: mix.capacity_rebalance,
        },
        subnets: machine.subnets.clone(),
        sizes: sizes(planner, duty, live.map(|live| live.state.sizes)),
        suspended: group.asg_suspend_processes.iter().map(ToString::to_string).collect(),
        target_groups: group.target_group_arns.clone(),
    };
    let outdated =
        live.is_some_and(|live| live.extra.versions.iter().any(|version| *version != state.template_version));
    let is_left = group.runs_control_plane() && planner.inputs.spec.control_plane.health_check.is_none();
    if outdated && is_left {
        let note = format!("`{}` has outdated members, which stay until `controlPlane.healthCheck` is set", group.name);
        planner.plan.notes.push(note);
    }
    let tags = scaling_tags(planner.inputs.spec.name(), duty);
    let needs = addons.before_nodes.iter().chain(&machine.identity.entry);
    planner.want(Want::new(&group.name, state).tags(tags).pruning(AUTOSCALER_TAGS).after(needs));
    Wanted {
        existing: live.map(Existing::Plain),
        fleet: live.map(|live| hook(planner, live)),
        outdated: outdated && !is_left,
    }
}

pub fn keep(planner: &mut Planner, live: &Live<ScalingGroup>, duty: Duty) -> Option<Fleet> {
    let state = ScalingGroup { sizes: sizes(planner, duty, Some(live.state.sizes)), ..live.state.clone() };
    let tags = scaling_tags(planner.inputs.spec.name(), duty);
    planner.want(Want::new(&live.name, state).keeping(live).tags(tags).pruning(AUTOSCALER_TAGS));
    Some(hook(planner, live))
}

fn hook(planner: &mut Planner, live: &Live<ScalingGroup>) -> Fleet {
    planner.want(Want::new(&live.id, Hooks::for_group(&live.tags)));
    Fleet {
        auto_scaling_group: live.id.clone(),
        managed_group: None,
        template_version: Some(live.state.template_version.clone()),
    }
}
