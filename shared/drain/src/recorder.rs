//! Turns plans and finished actions into the report, progress messages and Kubernetes Events.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedSender;

use crate::events::{Events, Reason, Subject};
use crate::hold::Failure;
use crate::memory::Memory;
use crate::plan::{Action, NodePlan, Verb};
use crate::snapshot::Pod;
use crate::{Departure, NodeRef, NodeReport, NodeState, PodReport, PodState, Progress, Report, Stay, Wait};

pub struct Recorder {
    /// Each node's report, with its pods kept apart by UID.
    nodes: BTreeMap<NodeRef, (NodeReport, BTreeMap<String, PodReport>)>,
    swept: Vec<String>,
    outlet: Outlet,
}

struct Outlet {
    progress: Option<UnboundedSender<Progress>>,
    events: Events,
    last_change: Timestamp,
}

impl Recorder {
    pub fn new(progress: Option<UnboundedSender<Progress>>, events: Events, now: Timestamp) -> Self {
        Self { nodes: BTreeMap::new(), swept: Vec::new(), outlet: Outlet { progress, events, last_change: now } }
    }

    pub fn last_change(&self) -> Timestamp {
        self.outlet.last_change
    }

    pub fn state(&self, node: &NodeRef) -> Option<&NodeState> {
        self.nodes.get(node).map(|(report, _)| &report.state)
    }

    pub fn observe(&mut self, plan: &NodePlan, memory: &Memory, now: Timestamp) {
        let (order, outlet) = (plan.order, &mut self.outlet);
        let (report, pods) = self.nodes.entry(order.node.clone()).or_insert_with(|| {
            let (node, state) = (order.node.clone(), NodeState::Waiting(Wait::Turn));
            (NodeReport { node, cause: String::new(), since: now, state, at: now, pods: Vec::new() }, BTreeMap::new())
        });
        if report.cause != order.cause || report.since != order.since {
            (report.cause, report.since) = (order.cause.clone(), order.since);
        }
        // A hand-back changes what a pod would wait for next; the report keeps what it was waiting for.
        let gave_up = !order.is_urgent() && order.give_up_at.is_some_and(|at| at <= now);

        for (pod, state) in &plan.pods {
            let unlisted = matches!(state, PodState::Stays(Stay::DaemonSet | Stay::Mirror | Stay::Finished));
            if !pods.contains_key(&pod.uid) {
                if unlisted {
                    continue;
                }
                let entry = pods.entry(pod.uid.clone()).or_insert(blank(pod));
                outlet.pod(&order.node, entry, now);
            }
            let Some(entry) = pods.get_mut(&pod.uid) else { continue };
            let keeps_reason = matches!((&entry.state, state), (PodState::Waiting(old), PodState::Waiting(new))
                if *new == Wait::Turn || (gave_up && *old != Wait::Turn));
            if entry.state == *state || entry.state == PodState::Gone || keeps_reason {
                continue;
            }
            if unlisted {
                entry.departure.get_or_insert(if pod.signalled.is_some() {
                    Departure::Other
                } else {
                    Departure::Finished
                });
                entry.leave(now);
            } else {
                entry.state = state.clone();
                entry.signalled_at = entry.signalled_at.or(pod.signalled);
            }
            if let PodState::Waiting(wait) = state
                && *wait != Wait::Cordon
                && !entry.held_up_by.contains(wait)
            {
                entry.held_up_by.push(wait.clone());
                if wait.is_blocker() && !pod.held || *wait == Wait::SuccessorUnschedulable {
                    let message = format!("Cannot leave node {} yet: {wait}", order.node.name);
                    outlet.events.record((*pod).into(), Reason::DrainBlocked, message, order.since);
                }
            }
            outlet.pod(&order.node, entry, now);
        }

        let present: HashSet<_> = plan.pods.iter().map(|(pod, _)| pod.uid.as_str()).collect();
        for entry in pods.values_mut().filter(|it| it.state != PodState::Gone && !present.contains(it.uid.as_str())) {
            // A pod can be gone before the answer to our own eviction arrives.
            if !memory.attempt(&entry.uid).in_flight {
                entry.leave(now);
                outlet.pod(&order.node, entry, now);
            }
        }

        if report.state != plan.state {
            (report.state, report.at) = (plan.state.clone(), now);
            outlet.node(plan, now);
        }
    }

    /// Notes an action that succeeded.
    pub fn done(&mut self, action: &Action, now: Timestamp) {
        let Action::Pod { pod, verb } = action else { return };
        let (reason, departure, message) = match verb {
            Verb::Renew(_) => return,
            Verb::Hold { .. } => (Reason::HandoverStarted, None, "Held while its successor starts".into()),
            Verb::HandBack(setback) => {
                let why = match setback.map(|it| it.failure) {
                    Some(Failure::CannotCreate) => ": its successor could not be created",
                    Some(Failure::NeverReady) => ": its successor never took over",
                    None => "",
                };
                (Reason::HandedBack, None, format!("Handed back to its ReplicaSet{why}"))
            }
            Verb::Evict { covered: true, .. } => {
                (Reason::HandedOver, Some(Departure::HandedOver), "Evicted now that its successor serves".into())
            }
            Verb::Evict { no_handover, .. } => {
                let why = no_handover.map_or("its successor is not serving".into(), |why| why.to_string());
                (Reason::DrainEvicted, Some(Departure::Evicted), format!("Evicted with no handover: {why}"))
            }
            Verb::Delete { grace_seconds } => {
                let message = format!("Deleted with {grace_seconds}s of grace: its machine cannot wait");
                (Reason::DrainDeleted, Some(Departure::Deleted), message)
            }
        };
        self.outlet.events.record(pod.as_ref().into(), reason, message, now);
        self.outlet.last_change = now;

        let mut here = self.nodes.iter_mut().filter(|(node, _)| pod.node.as_ref() == Some(&node.name));
        let Some((node, entry)) = here.find_map(|(node, (_, pods))| Some((node, pods.get_mut(&pod.uid)?))) else {
            return self.swept.push(pod.path());
        };
        if departure.is_some() {
            (entry.departure, entry.state) = (entry.departure.or(departure), PodState::Stopping);
            entry.signalled_at = Some(pod.signalled.unwrap_or(now));
            if let Verb::Evict { no_handover, .. } = verb {
                entry.no_handover = *no_handover;
            }
            self.outlet.pod(node, entry, now);
        }
    }

    pub async fn finish(self, still_held: BTreeMap<String, String>, look_again: Option<Timestamp>) -> Report {
        drop(self.outlet.progress);
        self.outlet.events.flush().await;
        let assemble = |(mut report, pods): (NodeReport, BTreeMap<String, PodReport>)| {
            report.pods = pods.into_values().collect();
            report.pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
            report
        };
        Report { nodes: self.nodes.into_values().map(assemble).collect(), swept: self.swept, still_held, look_again }
    }
}

impl Outlet {
    fn pod(&mut self, node: &NodeRef, pod: &PodReport, now: Timestamp) {
        self.send(Progress::Pod { node: node.clone(), pod: pod.clone() }, now);
    }

    fn node(&mut self, NodePlan { order, uid, state, .. }: &NodePlan, now: Timestamp) {
        self.send(Progress::Node { node: order.node.clone(), state: state.clone() }, now);
        let (reason, message) = match state {
            NodeState::Waiting(_) if !order.withdrawn => (Reason::DrainStarted, "Draining"),
            NodeState::Drained => (Reason::Drained, "Drained"),
            NodeState::Expired => (Reason::DrainExpired, "The deadline came before every pod had gone"),
            NodeState::GaveUp => (Reason::DrainTimedOut, "Gave up draining"),
            NodeState::Withdrawn => (Reason::DrainWithdrawn, "Called off the drain"),
            NodeState::Waiting(_) | NodeState::Gone => return,
        };
        if let Some(uid) = uid {
            let subject = Subject::Node { name: &order.node.name, uid };
            self.events.record(subject, reason, format!("{message} ({})", order.cause), order.since);
        }
    }

    fn send(&mut self, progress: Progress, now: Timestamp) {
        self.last_change = now;
        if let Some(listener) = &self.progress {
            let _ = listener.send(progress);
        }
    }
}

fn blank(pod: &Pod) -> PodReport {
    PodReport {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        state: PodState::Waiting(Wait::Turn),
        departure: None,
        signalled_at: None,
        gone_at: None,
        held_up_by: Vec::new(),
        no_handover: None,
    }
}
