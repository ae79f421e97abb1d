//! Whether a pod's successor may be started while the pod still runs.

use crate::hold::Failure;
use crate::snapshot::{Deployment, Pod, ReplicaSet};
use crate::view::View;
use crate::{Ineligible, Order};

/// The pod's Deployment and ReplicaSet, if it may be held now.
///
/// The passing obstacles come last, so `Rollout` and `CannotCreate` mean that nothing else is in the way.
pub fn check<'a>(view: &View<'a>, pod: &Pod, order: &Order) -> Result<(&'a Deployment, &'a ReplicaSet), Ineligible> {
    let deployment = view.deployment(pod).ok_or(Ineligible::NotDeployment)?;
    let refuse = |applies: bool, why| if applies { Err(why) } else { Ok(()) };
    let namespace_opted_out = view.snapshot.namespaces.get(&pod.namespace).is_some_and(|it| it.opted_out);
    let shareable = |claim: &String| view.snapshot.claim(pod, claim).is_some_and(|claim| claim.shareable);

    refuse(deployment.deleting || deployment.replicas == 0, Ineligible::ScaledAway)?;
    refuse(!order.policy.handover || deployment.opted_out || namespace_opted_out, Ineligible::OptedOut)?;
    pod.obstacle.map_or(Ok(()), Err)?;
    refuse(deployment.surge == 0, Ineligible::NoSurge)?;
    refuse(!pod.claims.iter().all(shareable), Ineligible::ExclusiveVolume)?;
    refuse(view.could_return(pod), Ineligible::CouldReturn)?;
    refuse(budgets_rule_out(view, pod), Ineligible::Budget)?;
    refuse(!pod.is_ready(), Ineligible::NotReady)?;
    refuse(view.memory.attempt(&pod.uid).hold_refused, Ineligible::Refused)?;
    let set = sole_replica_set(view, pod, deployment).ok_or(Ineligible::Rollout)?;
    refuse(set.cannot_create || view.setback(pod, order) == Some(Failure::CannotCreate), Ineligible::CannotCreate)?;
    Ok((deployment, set))
}

pub fn budgets_rule_out(view: &View, pod: &Pod) -> bool {
    let budgets = view.budgets(pod);
    budgets.len() > 1 || budgets.iter().any(|budget| budget.forbids)
}

/// The pod's ReplicaSet, if it is the current one and no other has replicas. The Deployment's status cannot tell
/// this, since it stops counting a pod that is held.
pub fn sole_replica_set<'a>(view: &View<'a>, pod: &Pod, deployment: &Deployment) -> Option<&'a ReplicaSet> {
    let set = view.replica_set(pod)?;
    let alone = view.replica_sets_of(deployment).iter().all(|other| other.uid == set.uid || other.replicas == 0);
    (alone && set.revision == deployment.revision).then_some(set)
}
