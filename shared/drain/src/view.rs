//! A snapshot as one decision sees it: indexed, at a fixed time, and with our own requests taken into account.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use kube::core::SelectorExt;

use crate::clock::{Clock, after};
use crate::hold::Failure;
use crate::memory::{Memory, Request};
use crate::snapshot::{Budget, Deployment, OwnerKind, Phase, Pod, ReplicaSet, Snapshot, StatefulSet};
use crate::{Order, Stay, Wait};

/// How long a failed handover is not tried again.
const SETBACK_LASTS: SignedDuration = SignedDuration::from_mins(10);

pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub memory: &'a Memory,
    pub clock: Clock,
    by_node: Index<'a, Pod>,
    by_owner: Index<'a, Pod>,
    by_namespace: Index<'a, Pod>,
    replica_sets: Index<'a, ReplicaSet>,
    budgets: Index<'a, Budget>,
}

struct Index<'a, T>(HashMap<&'a str, Vec<&'a T>>);

impl<'a, T> Index<'a, T> {
    fn of(items: &'a HashMap<String, T>, key: impl Fn(&'a T) -> Option<&'a String>) -> Self {
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        for item in items.values() {
            if let Some(key) = key(item) {
                groups.entry(key.as_str()).or_default().push(item);
            }
        }
        Self(groups)
    }

    fn get(&self, key: &str) -> &[&'a T] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}

impl<'a> View<'a> {
    pub fn new(snapshot: &'a Snapshot, memory: &'a Memory, now: Timestamp) -> Self {
        Self {
            snapshot,
            memory,
            clock: Clock::at(now),
            by_node: Index::of(&snapshot.pods, |pod| pod.node.as_ref()),
            by_owner: Index::of(&snapshot.pods, |pod| pod.owner.as_ref().map(|owner| &owner.uid)),
            by_namespace: Index::of(&snapshot.pods, |pod| Some(&pod.namespace)),
            replica_sets: Index::of(&snapshot.replica_sets, |set| set.owner.as_ref()),
            budgets: Index::of(&snapshot.budgets, |budget| Some(&budget.namespace)),
        }
    }

    pub fn pods_on(&self, node: &str) -> &[&'a Pod] {
        self.by_node.get(node)
    }

    pub fn pods_of(&self, owner_uid: &str) -> &[&'a Pod] {
        self.by_owner.get(owner_uid)
    }

    pub fn replica_sets_of(&self, deployment: &Deployment) -> &[&'a ReplicaSet] {
        self.replica_sets.get(&deployment.uid)
    }

    /// Its ReplicaSet, or the one that it was taken from.
    pub fn replica_set(&self, pod: &Pod) -> Option<&'a ReplicaSet> {
        let uid = pod.hold.as_ref().map(|hold| &hold.replica_set.uid).or(pod.owner.as_ref().map(|owner| &owner.uid));
        self.snapshot.replica_sets.get(uid?)
    }

    pub fn deployment(&self, pod: &Pod) -> Option<&'a Deployment> {
        let owner = pod.owner.as_ref()?;
        self.snapshot.deployments.get(match owner.kind {
            OwnerKind::ReplicaSet => self.snapshot.replica_sets.get(&owner.uid)?.owner.as_ref()?,
            _ => &owner.uid,
        })
    }

    pub fn stateful_set(&self, pod: &Pod) -> Option<&'a StatefulSet> {
        self.snapshot.stateful_sets.get(&pod.owner.as_ref()?.uid)
    }

    /// The budgets that an eviction of the pod must satisfy, by name. A pod that is not running answers to none.
    pub fn budgets(&self, pod: &Pod) -> Vec<&'a Budget> {
        let candidates = self.budgets.get(&pod.namespace);
        if candidates.is_empty() || pod.phase != Phase::Running {
            return Vec::new();
        }
        let labels = pod.label_map();
        let covers = |budget: &&Budget| budget.selector.as_ref().is_some_and(|selector| selector.matches(&labels));
        let mut budgets: Vec<_> = candidates.iter().copied().filter(covers).collect();
        budgets.sort_by_key(|budget| &budget.name);
        budgets
    }

    /// Whether the budget's status counts pods that have gone, and so might grant an eviction that it should not.
    pub fn overstates(&self, budget: &Budget) -> bool {
        let covered = |pod: &Pod| budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.label_map()));
        let pods = self.by_namespace.get(&budget.namespace).iter();
        let healthy = pods.filter(|pod| pod.is_ready() && pod.signalled.is_none() && covered(pod));
        healthy.count() < usize::try_from(budget.healthy).unwrap_or(0)
    }

    /// Told to stop, by us or anyone.
    pub fn is_stopping(&self, pod: &Pod) -> bool {
        pod.signalled.is_some() || self.memory.attempt(&pod.uid).removed
    }

    /// Running or starting, and not about to be told to stop.
    pub fn is_active(&self, pod: &Pod) -> bool {
        let doomed = matches!(self.memory.pending(pod), Some(Request::Evict | Request::Delete));
        pod.phase != Phase::Finished && !self.is_stopping(pod) && !doomed
    }

    /// Whether its controller could put a replacement on a cordoned node.
    pub fn could_return(&self, pod: &Pod) -> bool {
        let pinned =
            self.replica_set(pod).is_some_and(|set| set.pinned) || self.stateful_set(pod).is_some_and(|set| set.pinned);
        pod.owner.is_some() && (pod.tolerates_cordon || pinned)
    }

    /// Why the drain leaves the pod where it is, if it does.
    pub fn stays(&self, pod: &Pod, order: &Order) -> Option<Stay> {
        let newcomer = || {
            pod.created > order.since
                || self.memory.nodes.get(&order.node).is_some_and(|known| !known.residents.contains(&pod.uid))
        };
        if pod.mirror {
            Some(Stay::Mirror)
        } else if pod.owner_kind() == Some(OwnerKind::DaemonSet) {
            Some(Stay::DaemonSet)
        } else if pod.phase == Phase::Finished {
            Some(Stay::Finished)
        } else {
            (!pod.held && self.could_return(pod) && newcomer()).then_some(Stay::Returned)
        }
    }

    /// What the pod itself asks a drain with no deadline to wait for.
    pub fn objection(&self, pod: &Pod, order: &Order) -> Option<Wait> {
        if order.is_urgent() {
            return None;
        }
        if let Some((key, _)) = pod.protection.filter(|(_, until)| !self.clock.reached(*until)) {
            return Some(Wait::Annotation { key: key.into() });
        }
        let until = after(order.since, order.policy.finish_within);
        let can_finish = matches!(pod.owner_kind(), None | Some(OwnerKind::Job))
            && self.snapshot.node(&order.node).is_some_and(|node| node.ready);
        (can_finish && !self.clock.reached(until)).then_some(Wait::Finishing { until })
    }

    /// How the pod's last handover failed, if that was lately and under this order.
    pub fn setback(&self, pod: &Pod, order: &Order) -> Option<Failure> {
        let fresh = pod.setback.filter(|it| it.at >= order.since && !self.clock.elapsed(it.at, SETBACK_LASTS));
        fresh.map(|setback| setback.failure)
    }

    /// Whether every member of the set is there, and has been Ready for `settle`.
    pub fn is_whole(&self, set: &StatefulSet, settle: SignedDuration) -> bool {
        let settled = |pod: &Pod| pod.ready_since.is_some_and(|at| self.clock.elapsed(at, settle.max(set.min_ready)));
        let members = self.pods_of(&set.uid);
        members.len() >= usize::try_from(set.replicas).unwrap_or(0)
            && members.iter().all(|pod| self.is_active(pod) && settled(pod))
    }
}
