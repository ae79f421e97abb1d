//! Decides for a pod: hold it, evict it, delete it, hand it back, or wait.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::nodes::Site;
use super::tally::Tally;
use super::{Action, Verb};
use crate::clock::after;
use crate::hold::{self, Failure, Hold, Reference, Setback};
use crate::memory::Request;
use crate::snapshot::{Deployment, OwnerKind, Phase, Pod, ReplicaSet};
use crate::view::View;
use crate::{Ineligible, Order, Patience, PodState, Stay, Successor, Wait, eligibility};

/// Allows for the request, the kubelet's reaction and clocks that differ.
const MARGIN: SignedDuration = SignedDuration::from_secs(5);
const RENEW_AHEAD: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug)]
pub enum Step {
    Stay(Stay),
    Stopping,
    Wait(Wait),
    Act(Verb),
}

impl Step {
    pub fn state(&self, pod: &Pod) -> PodState {
        match self {
            Self::Stay(why) => PodState::Stays(*why),
            Self::Stopping => PodState::Stopping,
            Self::Wait(wait) => PodState::Waiting(wait.clone()),
            Self::Act(_) if pod.signalled.is_some() => PodState::Stopping,
            Self::Act(_) => PodState::Waiting(Wait::Turn),
        }
    }
}

/// When the pod must be told to stop, to have its grace period before its machine dies.
///
/// A pod that asks for more than the whole notice cannot have it anyway. The first quarter then goes to its
/// successor and its budget, so that a long grace period does not take every replica down at the warning.
pub fn last_moment(pod: &Pod, order: &Order) -> Option<Timestamp> {
    let deadline = order.deadline?;
    let in_time = after(deadline, -(pod.grace + MARGIN));
    let notice = deadline.duration_since(order.since);
    Some(if pod.grace > notice && notice.is_positive() { after(order.since, notice / 4) } else { in_time })
}

/// Steps through the pods of one plan, keeping count of what earlier steps have used up.
pub struct Mover<'a, 'v> {
    view: &'v View<'a>,
    /// Some ordered node is not cordoned yet.
    cordoning: bool,
    tallies: BTreeMap<&'a str, Tally<'a>>,
    /// The budgets and StatefulSets, by UID, that have an eviction under way.
    busy: HashSet<&'a str>,
    overstated: HashMap<&'a str, bool>,
}

impl<'a, 'v> Mover<'a, 'v> {
    pub fn new(view: &'v View<'a>, cordoning: bool) -> Self {
        let evicting =
            view.snapshot.pods.values().filter(|pod| {
                view.memory.attempt(&pod.uid).in_flight && view.memory.pending(pod) == Some(Request::Evict)
            });
        let busy = evicting.flat_map(|pod| view.budgets(pod)).map(|budget| budget.uid.as_str()).collect();
        Self { view, cordoning, tallies: BTreeMap::new(), busy, overstated: HashMap::new() }
    }

    /// The next step towards getting the pod off its node. Nothing is used up until it is committed.
    pub fn step(&mut self, pod: &'a Pod, site: &Site) -> Step {
        let (view, order) = (self.view, site.order);
        let attempt = view.memory.attempt(&pod.uid);
        if let Some(why) = view.stays(pod, order) {
            return Step::Stay(why);
        }
        let force = self.force(pod, order);
        if view.is_stopping(pod) && !(order.down && force.is_some()) {
            return if order.down || site.is_stuck(view, pod) { Step::Stay(Stay::Stuck) } else { Step::Stopping };
        }
        if view.memory.pending(pod).is_some() {
            return Step::Wait(Wait::Turn);
        }
        let backing_off = attempt.failure.as_ref().filter(|fault| !view.clock.reached(fault.retry_at));
        if let Some(fault) = backing_off.filter(|fault| force.is_none() || fault.request == Request::Delete) {
            // An eviction that timed out may yet land, so the pod's successor is not free for another.
            if fault.request == Request::Evict {
                self.spend(pod, order.policy.patience);
            }
            return Step::Wait(Wait::Error { message: fault.message.clone() });
        }
        if let Some(grace_seconds) = force {
            return Step::Act(Verb::Delete { grace_seconds });
        }
        if self.cordoning || !site.node.cordoned {
            return Step::Wait(Wait::Cordon);
        }
        if pod.held { self.step_held(pod, site) } else { self.step_owned(pod, site) }
    }

    /// The grace period with which to delete the pod, if it can wait no longer.
    fn force(&self, pod: &Pod, order: &Order) -> Option<u32> {
        if order.down {
            // Only a finalizer keeps a pod that was deleted with no grace period.
            return (pod.signalled.is_none() || !pod.grace.is_zero()).then_some(0);
        }
        let left = order.deadline?.duration_since(self.view.clock.now);
        let seconds = pod.grace.min(left).as_secs().max(1).try_into().unwrap_or(u32::MAX);
        (!self.view.is_stopping(pod) && self.view.clock.reached(last_moment(pod, order)?)).then_some(seconds)
    }

    fn step_owned(&mut self, pod: &'a Pod, site: &Site) -> Step {
        let (view, order) = (self.view, site.order);
        if let Some(wait) = view.objection(pod, order) {
            return Step::Wait(wait);
        }
        let handover = eligibility::check(view, pod, order);
        // Under a deadline a critical pod's successor starts with the rest; only its eviction comes last.
        if pod.critical && site.has_ordinary_pods && !(order.is_urgent() && handover.is_ok()) {
            return Step::Wait(Wait::OrdinaryPods);
        }
        if let Some(deployment) = view.deployment(pod) {
            // After a hand-back the ReplicaSet deletes its extra pod. Evicting meanwhile could take both.
            let tally = self.tally(deployment, order.policy.patience);
            let recovering = tally.missing == 0 && view.replica_set(pod).is_some_and(|set| set.cannot_create);
            if tally.shedding || recovering || !(deployment.observed || deployment.deleting) {
                return Step::Wait(Wait::Turn);
            }
            if handover.err() == Some(Ineligible::Rollout) && !deployment.stalled && !order.is_urgent() {
                return Step::Wait(Wait::Rollout);
            }
        }
        if let Some(set) = view.stateful_set(pod).filter(|_| pod.is_ready() && !order.is_urgent())
            && (self.busy.contains(set.uid.as_str()) || !view.is_whole(set, order.policy.settle))
        {
            return Step::Wait(Wait::StatefulSet { name: set.name.clone() });
        }
        match handover {
            Ok((deployment, set)) => self.hold(order, deployment, set),
            Err(why) => self.evict(pod, false, Some(why)),
        }
    }

    fn hold(&mut self, order: &Order, deployment: &'a Deployment, set: &ReplicaSet) -> Step {
        let view = self.view;
        let tally = self.tally(deployment, order.policy.patience);
        if !order.is_urgent() {
            if tally.set_back.iter().any(|pod| view.setback(pod, order) == Some(Failure::NeverReady)) {
                return Step::Wait(Wait::SuccessorNeverReady);
            }
            if tally.held >= deployment.surge {
                return Step::Wait(Wait::Surge);
            }
        }
        let hold = Hold {
            replica_set: Reference { name: set.name.clone(), uid: set.uid.clone() },
            since: view.clock.now,
            serving: tally.ready,
            holder: view.memory.holder.clone(),
            until: after(view.clock.now, hold::TERM),
        };
        Step::Act(Verb::Hold {
            deployment: Reference { name: deployment.name.clone(), uid: deployment.uid.clone() },
            hold,
        })
    }

    fn step_held(&mut self, pod: &'a Pod, site: &Site) -> Step {
        let (view, order, patience) = (self.view, site.order, site.order.policy.patience);
        let hand_back = |failure: Option<Failure>| {
            Step::Act(Verb::HandBack(failure.map(|failure| Setback { failure, at: view.clock.now })))
        };
        let Some((deployment, hold)) = self.holding(pod) else { return hand_back(None) };
        let tally = self.tally(deployment, patience);
        let aged = |limit| view.clock.elapsed(hold.since, limit);
        let owed = if aged(patience.degraded) { deployment.replicas.min(hold.serving) } else { deployment.replicas };
        let covered = tally.available > owed;

        match eligibility::check(view, pod, order) {
            Ok(_) | Err(Ineligible::NotReady) if view.objection(pod, order).is_none() => {}
            Err(Ineligible::ScaledAway) => return hand_back(None),
            // Evicting while held would leave the ReplicaSet in back-off, and the Deployment short for longer.
            Err(Ineligible::CannotCreate) if tally.missing > 0 && !covered => {
                return hand_back(Some(Failure::CannotCreate));
            }
            Err(Ineligible::CannotCreate) => {}
            // Handing back would delete the successor of a pod that is about to lose its machine.
            _ if order.is_urgent() => {}
            _ => return hand_back(None),
        }

        let step = if pod.critical && site.has_ordinary_pods {
            Step::Wait(Wait::OrdinaryPods)
        } else if covered || !pod.is_ready() || (tally.unschedulable && aged(patience.unschedulable)) {
            self.evict(pod, covered, None)
        } else if tally.unschedulable {
            Step::Wait(Wait::SuccessorUnschedulable)
        } else if tally.unconfirmed.iter().any(|(uid, _)| view.memory.healthy.contains_key(uid)) {
            Step::Wait(Wait::TargetHealth)
        } else {
            Step::Wait(Wait::Successor)
        };
        match step {
            Step::Wait(wait) if wait != Wait::Turn && !order.is_urgent() && aged(patience.unready) => {
                hand_back(Some(Failure::NeverReady))
            }
            step => step,
        }
    }

    /// The next step towards letting go of a pod, if it is held: it finishes its handover if it can do so now.
    /// A hand-back would make the ReplicaSet delete a Ready pod without asking the budget.
    pub fn release(&mut self, pod: &'a Pod) -> Step {
        let (view, attempt) = (self.view, self.view.memory.attempt(&pod.uid));
        if view.memory.pending(pod).is_some() && !view.is_stopping(pod) {
            return Step::Wait(Wait::Turn);
        }
        if !pod.held || view.is_stopping(pod) {
            return Step::Stay(Stay::Withdrawn);
        }
        if let Some(fault) = attempt.failure.as_ref().filter(|fault| fault.request != Request::Evict) {
            if attempt.hopeless().is_some() {
                return Step::Wait(Wait::Error { message: fault.message.clone() });
            }
            if !view.clock.reached(fault.retry_at) {
                return Step::Wait(Wait::Turn);
            }
        }
        if pod.node.as_ref().is_some_and(|node| !view.snapshot.nodes.contains_key(node)) {
            return Step::Act(Verb::Delete { grace_seconds: 1 });
        }
        let current = |(deployment, _): &(&Deployment, _)| {
            deployment.replicas > 0 && eligibility::sole_replica_set(view, pod, deployment).is_some()
        };
        let may_evict = attempt.failure.is_none() && pod.protection.is_none();
        if let Some((deployment, _)) = self.holding(pod).filter(current).filter(|_| may_evict) {
            let tally = self.tally(deployment, Patience::default());
            if tally.available > deployment.replicas {
                if let step @ (Step::Act(_) | Step::Wait(Wait::Turn)) = self.evict(pod, true, None) {
                    return step;
                }
            } else if tally.unconfirmed.iter().any(|(uid, _)| !view.memory.healthy.contains_key(uid)) {
                return Step::Wait(Wait::Turn);
            }
        }
        Step::Act(Verb::HandBack(None))
    }

    /// What a held pod needs while it has no other step: its hold renewed, or its markers gone once it has finished.
    pub fn upkeep(&self, pod: &Pod) -> Option<Verb> {
        let (view, hold) = (self.view, pod.hold.as_deref()?);
        if view.is_stopping(pod)
            || view.memory.pending(pod).is_some()
            || view.memory.attempt(&pod.uid).failure.is_some()
        {
            return None;
        }
        if pod.phase == Phase::Finished {
            return Some(Verb::HandBack(None));
        }
        let renewed =
            || Hold { holder: view.memory.holder.clone(), until: after(view.clock.now, hold::TERM), ..hold.clone() };
        view.clock.elapsed(hold.until, -RENEW_AHEAD).then(|| Verb::Renew(renewed()))
    }

    /// Asks only when the budget's status says yes, so a refused eviction is retried when that changes.
    fn evict(&mut self, pod: &Pod, covered: bool, no_handover: Option<Ineligible>) -> Step {
        let view = self.view;
        let budget = match view.budgets(pod)[..] {
            [] => return Step::Act(Verb::Evict { budget: None, covered, no_handover }),
            [budget] => budget,
            ref several => {
                return Step::Wait(Wait::SeveralBudgets { names: several.iter().map(|it| it.name.clone()).collect() });
            }
        };
        let refused = view.memory.attempt(&pod.uid).refused_by.as_ref() == Some(&budget.version);
        if refused || !budget.admits(pod) || (budget.forbids && pod.is_ready()) {
            return Step::Wait(Wait::Budget { name: budget.name.clone() });
        }
        // Evictions under one budget all write its status, so in parallel they would only conflict.
        if self.busy.contains(budget.uid.as_str())
            || (!covered && *self.overstated.entry(&budget.uid).or_insert_with(|| view.overstates(budget)))
        {
            return Step::Wait(Wait::Turn);
        }
        Step::Act(Verb::Evict { budget: Some(budget.version.clone()), covered, no_handover })
    }

    pub fn commit(&mut self, pod: &'a Pod, verb: Verb) -> Action {
        let view = self.view;
        if matches!(verb, Verb::Evict { .. } | Verb::Delete { .. }) {
            self.spend(pod, Patience::default());
            self.busy.extend(view.stateful_set(pod).map(|set| set.uid.as_str()));
            self.busy.extend(view.budgets(pod).iter().map(|budget| budget.uid.as_str()));
        } else if let Some(tally) = view.deployment(pod).and_then(|it| self.tallies.get_mut(it.uid.as_str())) {
            match verb {
                Verb::Hold { .. } => tally.held += 1,
                Verb::HandBack(_) if tally.missing > 0 => tally.missing -= 1,
                Verb::HandBack(_) => tally.shedding = true,
                _ => {}
            }
        }
        Action::Pod { pod: Box::new(pod.clone()), verb }
    }

    pub fn into_questions(self) -> Vec<(String, Successor)> {
        self.tallies.into_values().flat_map(|tally| tally.unconfirmed).collect()
    }

    /// Counts the pod as gone from its Deployment.
    fn spend(&mut self, pod: &Pod, patience: Patience) {
        if let Some(deployment) = self.view.deployment(pod).filter(|_| pod.is_ready()) {
            self.tally(deployment, patience).available -= 1;
        }
    }

    /// The Deployment that holds the pod, and the record, unless someone has since removed either.
    fn holding(&self, pod: &'a Pod) -> Option<(&'a Deployment, &'a Hold)> {
        let deployment = self.view.deployment(pod).filter(|_| pod.owner_kind() == Some(OwnerKind::Deployment));
        deployment.zip(pod.hold.as_deref())
    }

    fn tally(&mut self, deployment: &'a Deployment, patience: Patience) -> &mut Tally<'a> {
        let view = self.view;
        self.tallies.entry(&deployment.uid).or_insert_with(|| Tally::of(view, deployment, patience.target_health))
    }
}
