//! Carries out the plans of one pass.

use drover_cloud::{Error, Result};
use drover_drain::marks::{self, Mark};
use drover_nodes::{
    Causes, PARALLEL, PerInstance, Reason,
    capacity::Capacity,
    cluster::node_ref,
    instances::State,
    orders,
    rotation::{Group, Hold, Machine, Observation, Pace, Plan, Resize, Wait},
};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;

use crate::{Context, Loop};

/// Leaves the scene's causes as they now stand. Returns whether a node still has a cordon to be lifted.
pub async fn act(
    context: &Context,
    client: &Client,
    seen: &mut Observation<'_>,
    plans: &[Plan],
    capacity: &mut Capacity<'_>,
) -> Result<bool> {
    let cluster = seen.spec.name();
    // First, so that the successors of the pods about to move avoid the nodes that go next.
    let steered = steer(client, seen, plans).await;
    let has_orders = record(context, seen, plans).await?;

    let is_stale =
        |(id, node)| orders::is_cordoned_by_stack(id, node) && machines(seen).all(|it| it.id != id || !it.is_leaving());
    let has_marks = seen.nodes.iter().map(|(id, node)| (id.as_str(), node)).any(is_stale);
    let is_idle = plans.iter().all(|plan| plan.pace == Pace::Idle);
    if has_orders || (is_idle && has_marks) {
        context.wake(Loop::Drain, cluster).await?;
    }

    // One group's trouble holds up no other.
    let mut resized = Ok(());
    let mut has_chores = false;
    for (group, plan) in seen.scene.groups.iter().zip(plans) {
        let had_ceiling = capacity.ledger().ceiling(&group.name).is_some();
        resized = capacity.apply(group, plan, seen.inventory.groups[&group.name].current.as_ref()).await.and(resized);
        has_chores |= had_ceiling && capacity.ledger().ceiling(&group.name).is_none();
        has_chores |= plan.resize.iter().any(|step| !matches!(step, Resize::Raise { .. })) && has_shrunk(group, plan);
    }
    capacity.keep_only(|group| seen.inventory.groups.contains_key(group)).await?;
    if has_chores {
        context.wake(Loop::Reconcile, cluster).await?;
    }
    if is_idle {
        discard_causes(context, seen).await?;
    }
    steered.and(resized).map(|()| has_marks)
}

fn machines<'a>(seen: &'a Observation) -> impl Iterator<Item = &'a Machine> {
    seen.scene.groups.iter().flat_map(|group| &group.machines)
}

/// Whether the plan leaves `reconcile` a retiring fleet to delete, or a maximum to lower.
fn has_shrunk(group: &Group, plan: &Plan) -> bool {
    let taken = |name: &str| -> i32 {
        let units = plan.resize.iter().map(|step| match step {
            Resize::Terminate { fleet, .. } if fleet == name => 1,
            Resize::Lower { fleet, by, .. } if fleet == name => *by,
            _ => 0,
        });
        units.sum()
    };
    let is_emptied = group.fleets.iter().any(|it| !it.current && it.desired > 0 && it.desired == taken(&it.name));
    is_emptied || (plan.settled && group.size() > group.max)
}

/// Soft-taints the nodes that are due, shields replacements from cluster-autoscaler, and undoes both afterwards.
async fn steer(client: &Client, seen: &Observation<'_>, plans: &[Plan]) -> Result<()> {
    let mut changes = Vec::new();
    let is_updating = |group: &Group| group.updating || seen.scene.hold == Some(Hold::Updating);
    for (group, plan) in seen.scene.groups.iter().zip(plans).filter(|(group, _)| !is_updating(group)) {
        for machine in &group.machines {
            let is_going = machine.is_leaving() || plan.mark.iter().any(|(id, _)| *id == machine.id);
            let Some(node) = seen.nodes.get(&machine.id).filter(|_| !is_going) else { continue };
            let is_due = plan.waiting.get(&machine.id).is_some_and(|(reason, wait)| {
                *reason != Reason::Surplus && matches!(wait, Wait::Replacement | Wait::Budget | Wait::Blocked(_))
            });
            let is_shielded = group.is_replacement(machine) && !plan.settled && plan.pace != Pace::Idle;
            let wanted = [
                if is_due { Mark::SoftTaint } else { Mark::RemoveSoftTaint },
                if is_shielded { Mark::Shield } else { Mark::Unshield },
            ];
            changes.extend(marks::patch(node, &wanted).map(|_| (node_ref(node), wanted)));
        }
    }
    let applied = stream::iter(changes).map(async |(node, wanted)| marks::apply(client, &node, &wanted).await);
    let outcomes: Vec<_> = applied.buffer_unordered(PARALLEL).collect().await;
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop).map_err(|error| Error::passing(error.to_string())))
}

/// Stores each change of an instance's causes, and returns whether there was any.
async fn record(context: &Context, seen: &mut Observation<'_>, plans: &[Plan]) -> Result<bool> {
    let (cluster, now) = (seen.spec.name(), seen.scene.now);
    let mut changes = Vec::new();
    for (group, plan) in seen.scene.groups.iter_mut().zip(plans) {
        for machine in &mut group.machines {
            let is_running = seen.instances.get(&machine.id).is_some_and(|it| it.state == State::Up);
            let (fleet, is_terminating) = (machine.fleet.clone(), machine.terminating);
            let is_withdrawn = plan.withdraw.contains(&machine.id);
            let mark = plan.mark.iter().find(|(id, _)| *id == machine.id).map(|(_, eviction)| *eviction);
            // A pod has landed on a node that was empty.
            let redrain =
                machine.causes.drained.filter(|_| !machine.tenants().is_empty() && !machine.causes.is_doomed());
            let change = move |causes: &mut Causes| {
                causes.lapse(now);
                causes.refute(now, is_running, is_terminating);
                causes.drained = causes.drained.filter(|at| Some(*at) != redrain);
                if is_withdrawn {
                    causes.withdraw_rotation();
                } else if mark.is_some() {
                    (causes.rotation, causes.fleet) = (mark, Some(fleet.clone()));
                }
            };
            let stored = seen.causes.get(&machine.id).cloned().unwrap_or_default();
            machine.causes = stored.clone();
            change(&mut machine.causes);
            if machine.causes != stored {
                tracing::info!(instance = machine.id, causes = ?machine.causes.names(), "changed an instance's causes");
                changes.push((Causes::key(cluster, &machine.id), change));
            }
        }
    }
    let has_changes = !changes.is_empty();
    let updates = stream::iter(changes).map(async |(key, change)| context.store.update(&key, change).await);
    updates.buffer_unordered(PARALLEL).try_collect::<()>().await?;
    Ok(has_changes)
}

/// Deletes the causes of instances that have ended, unless the drain has yet to clear their Node away.
async fn discard_causes(context: &Context, seen: &Observation<'_>) -> Result<()> {
    let has_ended = |id: &&str| seen.instances.get(*id).is_none_or(|it| it.state == State::Terminated);
    let ended = seen.causes.iter().map(|(id, _)| id).filter(has_ended).filter(|id| !seen.nodes.contains_key(*id));
    let ended = ended.filter(|id| machines(seen).all(|machine| machine.id != *id));
    let deletions = stream::iter(ended).map(async |id| context.store.delete(&Causes::key(seen.spec.name(), id)).await);
    deletions.buffer_unordered(PARALLEL).try_collect().await
}
