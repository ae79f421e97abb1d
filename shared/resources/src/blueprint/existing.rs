//! A cluster that something else built. Drover adds its own access, and hooks on the plain groups that it tends.

use drover_spec::NodeGroup;
use drover_store::{Fleet, Group};
use itertools::Itertools;

use super::access::{want_authentication, want_function_access};
use crate::{
    Action, Gate, Plan, Step,
    foreign::ForeignGroup,
    kinds::{Authentication, Hooks},
    planner::{Planner, Want},
    world::Seen,
};

pub fn want(planner: &mut Planner) {
    let (spec, world) = (planner.inputs.spec, planner.world);
    if spec.control_plane.kubeconfig_secret.is_none() {
        let authentication = want_authentication(planner);
        if authentication.is_none() {
            let gate = Gate::Blocked("EKS has no active cluster of this name that the stack may reach".into());
            return planner.plan.steps.push(Step::passive(format!("cluster/{}", spec.name()), Action::Keep, gate));
        }
        want_function_access(planner, authentication.as_ref());
    } else if let Seen::Failed(error) = &world.function_rights {
        planner.plan.steps.push(Step::passive(
            format!("cluster/{}", spec.name()),
            Action::Keep,
            Gate::Unread(error.to_string()),
        ));
    } else {
        planner.plan.reachable = true;
    }
    if world.ours::<Authentication>().any(|live| live.extra) {
        planner.plan.notes.push("EKS Auto Mode looks after its own nodes, and Drover leaves them to it".into());
    }

    let mut unused = spec.node_groups.iter().map(|entry| &entry.name).collect_vec();
    for group in &world.facts.foreign_groups {
        let Some(entry) = spec.node_groups.iter().find(|entry| takes(entry, group)) else { continue };
        unused.retain(|name| **name != entry.name);
        if group.runs_control_plane() {
            planner.plan.notes.push(format!("`{}` runs the control plane, so Drover leaves it alone", group.name));
        } else {
            tend(planner, entry, group);
        }
    }
    planner
        .plan
        .notes
        .extend(unused.iter().map(|name| format!("`{name}` in `nodeGroups` matches no group of the cluster")));
}

fn takes(entry: &NodeGroup, group: &ForeignGroup) -> bool {
    let names =
        [Some(&group.name), group.managed_group.as_ref()].into_iter().flatten().map(String::as_str).collect_vec();
    entry
        .r#match
        .as_ref()
        .map_or_else(|| names.contains(&entry.name.as_str()), |criteria| criteria.takes(&names, &group.tags))
}

fn tend(planner: &mut Planner, entry: &NodeGroup, group: &ForeignGroup) {
    let name = group.managed_group.as_ref().unwrap_or(&group.name);
    let notes = &mut planner.plan.notes;
    notes.extend(
        group
            .other_hooks
            .iter()
            .map(|hook| format!("`{name}` has the hook `{hook}`, so another termination handler drains it too")),
    );
    if group.has_native_lifetime {
        notes.push(format!(
            "`{name}` has its own `MaxInstanceLifetime`, which ignores budgets; `maxLifetime` can replace it"
        ));
    }
    if planner.inputs.spec.control_plane.observe_only {
        let is_old =
            |launched| entry.max_lifetime.is_some_and(|limit| planner.inputs.now.duration_since(launched) > limit.0);
        let old = group.launches.iter().filter(|(_, launched)| is_old(*launched)).map(|(id, _)| id).sorted().join(", ");
        let replace = if old.is_empty() { String::new() } else { format!(", and replace for their age {old}") };
        notes.push(format!("would tend `{name}`, of size {}{replace}", group.launches.len()));
    }
    // A hook would hold instances for nothing until the functions can reach their nodes.
    if group.managed_group.is_none() {
        let gate =
            if planner.plan.reachable { Gate::Open } else { Gate::Waiting("waits for access to the cluster".into()) };
        planner.want(Want::new(&group.name, Hooks::wanted()).gate(gate));
    }
    let fleet = Fleet {
        auto_scaling_group: group.name.clone(),
        managed_group: group.managed_group.clone(),
        template_version: None,
    };
    planner
        .plan
        .groups
        .insert(name.clone(), Group { current: Some(fleet), entry: Some(entry.name.clone()), ..Group::default() });
}

/// Turns a plan into an account of itself, with no step to take and no group for the other functions to act on.
pub fn only_observe(plan: Plan) -> Plan {
    let verb = |step: &Step| if step.action == Action::Update { "change" } else { "add" };
    let would = plan.changes().map(|step| format!("would {} {}", verb(step), step.address)).collect_vec();
    let heading = "`observeOnly` is on, so Drover changes nothing".to_owned();
    Plan { notes: [vec![heading], would, plan.notes].concat(), ..Plan::default() }
}
