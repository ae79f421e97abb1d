//! Decides what to do next. Pure: the same snapshot, orders, memory and time give the same plan.
//!
//! Any subset of a plan's actions is as safe as the whole, so the runner may take as many as it has room for.

mod nodes;
mod pods;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use self::nodes::Site;
use self::pods::{Mover, Step};
use crate::hold::{Hold, Reference, Setback};
use crate::marks::Mark;
use crate::memory::Memory;
use crate::snapshot::{Pod, Snapshot};
use crate::traffic::Questions;
use crate::view::View;
use crate::{Ineligible, NodeRef, NodeState, Order, PodState, Stay, Wait};

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// The most pressing first.
    pub actions: Vec<Action>,
    pub nodes: Vec<NodePlan<'a>>,
    pub questions: Questions,
    /// Pods on nodes with no order are still being let go.
    pub sweeping: bool,
    /// Pods that cannot be handed back, and why.
    pub still_held: BTreeMap<String, String>,
    /// When another drain's earliest hold lapses.
    pub next_sweep: Option<Timestamp>,
    /// When the plan may change even if the cluster does not.
    pub alarm: Option<Timestamp>,
}

#[derive(Debug)]
pub struct NodePlan<'a> {
    pub order: &'a Order,
    pub uid: Option<&'a str>,
    pub state: NodeState,
    pub pods: Vec<(&'a Pod, PodState)>,
}

#[derive(Debug, Clone)]
pub enum Action {
    Mark { node: NodeRef, uid: String, version: String, marks: Vec<Mark> },
    Pod { pod: Box<Pod>, verb: Verb },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verb {
    Hold {
        deployment: Reference,
        hold: Hold,
    },
    Renew(Hold),
    HandBack(Option<Setback>),
    Evict {
        /// The version of the budget that seemed to allow it.
        budget: Option<String>,
        /// Its successor serves.
        covered: bool,
        no_handover: Option<Ineligible>,
    },
    Delete {
        grace_seconds: u32,
    },
}

impl Action {
    /// The UID and version of what it changes.
    pub fn subject(&self) -> (&str, &str) {
        match self {
            Self::Mark { uid, version, .. } => (uid, version),
            Self::Pod { pod, .. } => (&pod.uid, &pod.version),
        }
    }

    /// Whether it is right even if the snapshot is out of date.
    pub fn is_safe_when_blind(&self) -> bool {
        !matches!(self, Self::Pod { verb: Verb::Hold { .. } | Verb::Evict { .. }, .. })
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Mark { .. } => 0,
            Self::Pod { verb: Verb::Delete { .. }, .. } => 1,
            Self::Pod { verb: Verb::Hold { .. } | Verb::HandBack(_), .. } => 2,
            Self::Pod { .. } => 3,
        }
    }
}

impl Plan<'_> {
    pub fn is_finished(&self) -> bool {
        !self.sweeping && self.actions.is_empty() && self.nodes.iter().all(|node| node.state.is_finished())
    }
}

pub fn plan<'a>(snapshot: &'a Snapshot, orders: &'a [Order], memory: &'a Memory, now: Timestamp) -> Plan<'a> {
    let view = View::new(snapshot, memory, now);
    let sites: Vec<_> = orders.iter().map(|order| Site::survey(&view, order)).collect();
    let mut mover = Mover::new(&view, sites.iter().flatten().any(|site| site.is_being_cordoned(&view)));
    let mut plan = Plan::default();

    // Those with least time get the first claim on each budget and each successor.
    let mut queue: Vec<_> = sites
        .iter()
        .enumerate()
        .filter_map(|(index, site)| Some((index, site.as_ref()?)))
        .flat_map(|(index, site)| view.pods_on(&site.order.node.name).iter().map(move |pod| (index, site, *pod)))
        .collect();
    queue.sort_by_cached_key(|(_, site, pod)| {
        (pods::last_moment(pod, site.order).unwrap_or(Timestamp::MAX), std::cmp::Reverse(&pod.name), &pod.uid)
    });

    let mut states = vec![Vec::new(); orders.len()];
    let mut releasing = vec![false; orders.len()];
    for (index, site, pod) in queue {
        let step = mover.step(pod, site);
        let mut state = step.state(pod);
        if site.is_called_off {
            releasing[index] |= release(&mut mover, &mut plan, pod);
            if site.order.withdrawn && matches!(state, PodState::Waiting(_)) {
                state = PodState::Stays(Stay::Withdrawn);
            }
        } else if let Step::Act(verb) = step {
            plan.actions.push(mover.commit(pod, verb));
        } else if let Some(verb) = mover.upkeep(pod) {
            plan.actions.push(mover.commit(pod, verb));
        }
        states[index].push((pod, state));
    }

    for (((order, site), pods), releasing) in orders.iter().zip(&sites).zip(states).zip(releasing) {
        let state = match site {
            None => NodeState::Gone,
            Some(_) if releasing => NodeState::Waiting(Wait::Turn),
            Some(site) => site.conclude(&view, &pods, &mut plan),
        };
        plan.nodes.push(NodePlan { order, uid: site.as_ref().map(|site| site.node.uid.as_str()), state, pods });
    }

    let ordered: HashSet<_> = sites.iter().flatten().map(|site| &site.order.node.name).collect();
    sweep(&view, &mut mover, &mut plan, &ordered);
    plan.questions.successors = mover.into_questions();
    plan.actions.sort_by_key(Action::rank);
    plan.alarm = view.clock.alarm();
    plan
}

/// Lets go of pods that are held on nodes with no order, unless another drain is still renewing the hold.
fn sweep<'a>(view: &View<'a>, mover: &mut Mover<'a, '_>, plan: &mut Plan, ordered: &HashSet<&String>) {
    let held = view.snapshot.pods.values().filter(|pod| pod.held && !view.is_stopping(pod));
    let mut strays: Vec<_> = held.filter(|pod| pod.node.as_ref().is_none_or(|node| !ordered.contains(node))).collect();
    strays.sort_by_key(|pod| &pod.uid);
    for pod in strays {
        match pod.hold.as_ref().filter(|hold| hold.holder != view.memory.holder && !view.clock.reached(hold.until)) {
            Some(hold) => plan.next_sweep = Some(plan.next_sweep.map_or(hold.until, |next| next.min(hold.until))),
            None => plan.sweeping |= release(mover, plan, pod),
        }
    }
}

/// Plans the release of a pod if it is held, and returns whether that is still under way.
fn release<'a>(mover: &mut Mover<'a, '_>, plan: &mut Plan, pod: &'a Pod) -> bool {
    match mover.release(pod) {
        Step::Act(verb) => plan.actions.push(mover.commit(pod, verb)),
        Step::Wait(Wait::Error { message }) => {
            plan.still_held.insert(pod.path(), message);
            return false;
        }
        Step::Wait(_) => {}
        Step::Stay(_) | Step::Stopping => return false,
    }
    true
}
