//! Decides for a node: its marks, and whether it is done.

use std::collections::HashSet;

use jiff::SignedDuration;

use super::{Action, Plan};
use crate::marks::Mark;
use crate::snapshot::{Node, Phase, Pod};
use crate::view::View;
use crate::{NodeState, Order, PodState, Wait};

/// The scheduler may still bind a pod for a moment after the cordon.
const SCHEDULER_LAG: SignedDuration = SignedDuration::from_secs(2);

/// An order and the node that it found.
pub struct Site<'a> {
    pub order: &'a Order,
    pub node: &'a Node,
    /// Withdrawn or given up: nothing more is moved, and held pods are let go.
    pub is_called_off: bool,
    pub has_ordinary_pods: bool,
}

impl<'a> Site<'a> {
    pub fn survey(view: &View<'a>, order: &'a Order) -> Option<Self> {
        let node = view.snapshot.node(&order.node)?;
        let gave_up = !order.is_urgent() && order.give_up_at.is_some_and(|at| view.clock.reached(at));
        let mut site = Self { order, node, is_called_off: order.withdrawn || gave_up, has_ordinary_pods: false };
        let must_go = |pod: &&Pod| !pod.critical && view.stays(pod, order).is_none() && !site.is_stuck(view, pod);
        site.has_ordinary_pods = view.pods_on(&order.node.name).iter().any(must_go);
        Some(site)
    }

    /// Whether a successor started now could still land here. A cordon that keeps failing holds up no other node.
    pub fn is_being_cordoned(&self, view: &View) -> bool {
        let attempt = view.memory.attempt(&self.node.uid);
        let answered = !attempt.in_flight && attempt.pending(&self.node.version).is_some();
        !self.is_called_off && !self.node.cordoned && !answered && attempt.failure.is_none()
    }

    /// Whether the pod was told to stop so long ago that no kubelet is going to confirm it.
    pub fn is_stuck(&self, view: &View, pod: &Pod) -> bool {
        let grace = if self.node.ready { pod.grace } else { SignedDuration::ZERO };
        pod.signalled.is_some_and(|at| view.clock.elapsed(at, grace.saturating_add(self.order.policy.patience.stop)))
    }

    /// The node's state, given its pods'. Adds the marks that it lacks to the plan.
    pub fn conclude(&self, view: &View, pods: &[(&Pod, PodState)], plan: &mut Plan) -> NodeState {
        let (order, node) = (self.order, self.node);
        let attempt = view.memory.attempt(&node.uid);
        let marking = attempt.failure.as_ref().map_or(Wait::Cordon, |it| Wait::Error { message: it.message.clone() });
        if order.withdrawn {
            if attempt.pending(&node.version).is_none() && !node.marked_by_us {
                return NodeState::Withdrawn;
            }
            if attempt.hopeless().is_some() {
                return NodeState::GaveUp;
            }
            self.mark(view, plan, vec![Mark::Uncordon]);
            return NodeState::Waiting(Wait::Turn);
        }

        let marked = node.cordoned && node.excluded;
        let persists = !order.is_urgent() || attempt.hopeless().is_none();
        let left = pods.iter().filter(|(_, state)| !matches!(state, PodState::Stays(_))).count();
        let expired = order.deadline.is_some_and(|at| view.clock.reached(at));
        if !marked && !self.is_called_off && (persists || !(expired || order.down)) {
            self.mark(view, plan, vec![Mark::Cordon { cause: order.cause.clone() }, Mark::ExcludeFromLoadBalancers]);
        } else if order.down && !node.out_of_service && persists {
            self.mark(view, plan, vec![Mark::OutOfService]);
        }

        let wait = match left {
            0 if expired || order.down => None,
            _ if !marked && !expired => Some(marking),
            0 => self.aftermath(view, pods, plan),
            count => Some(Wait::Pods { count }),
        };
        let all_signalled = pods.iter().all(|(_, state)| !matches!(state, PodState::Waiting(_)));
        match wait {
            None => NodeState::Drained,
            Some(_) if expired && all_signalled => NodeState::Expired,
            Some(_) if self.is_called_off => NodeState::GaveUp,
            Some(wait) => NodeState::Waiting(wait),
        }
    }

    /// What an empty node still waits for.
    fn aftermath(&self, view: &View, pods: &[(&Pod, PodState)], plan: &mut Plan) -> Option<Wait> {
        let known = view.memory.nodes.get(&self.order.node)?;
        if !self.is_called_off && !view.clock.elapsed(known.cordon_seen?, SCHEDULER_LAG) {
            return Some(Wait::Cordon);
        }
        // With no kubelet nothing will be unmounted, and health checks have already stopped the traffic.
        if !self.node.ready {
            return None;
        }
        let recorded = self.node.emptied.filter(|at| (self.order.since..=view.clock.now).contains(at));
        let emptied = recorded.or(known.emptied);
        let within = |limit| !view.clock.elapsed(emptied.unwrap_or(view.clock.now), limit);
        let patience = self.order.policy.patience;

        let registered = known.deregistered != Some(true) && within(patience.deregistration);
        if registered {
            plan.questions.nodes.push(self.order.node.clone());
        }
        let names = self.detaching(view, pods);
        let wait = if !names.is_empty() && within(patience.detach) {
            Wait::Volumes { names }
        } else if registered && known.deregistered.is_none() {
            return Some(Wait::Turn);
        } else {
            registered.then_some(Wait::Deregistration)?
        };
        if emptied.is_none() && !self.is_called_off {
            self.mark(view, plan, vec![Mark::Emptied(view.clock.now)]);
        }
        Some(wait)
    }

    /// The volumes attached to the node, but for those of pods that stay.
    fn detaching(&self, view: &View, pods: &[(&Pod, PodState)]) -> Vec<String> {
        let staying = pods.iter().filter(|(pod, _)| pod.phase != Phase::Finished);
        let in_use: HashSet<_> = staying
            .flat_map(|(pod, _)| pod.claims.iter().chain(&pod.ephemeral_claims).map(move |claim| (pod, claim)))
            .filter_map(|(pod, claim)| view.snapshot.claim(pod, claim)?.volume.as_ref())
            .collect();
        let here = view.snapshot.attachments.values().filter(|attachment| attachment.node == self.order.node.name);
        let mut names: Vec<_> = here.filter_map(|it| it.volume.clone()).filter(|it| !in_use.contains(it)).collect();
        names.sort();
        names
    }

    fn mark(&self, view: &View, plan: &mut Plan, marks: Vec<Mark>) {
        let Node { uid, version, .. } = self.node;
        let attempt = view.memory.attempt(uid);
        if attempt.pending(version).is_none()
            && attempt.failure.as_ref().is_none_or(|it| view.clock.reached(it.retry_at))
        {
            let (node, uid, version) = (self.order.node.clone(), uid.clone(), version.clone());
            plan.actions.push(Action::Mark { node, uid, version, marks });
        }
    }
}
