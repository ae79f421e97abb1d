//! What one run knows that its watches do not show, or not yet. Losing it costs only repeated requests.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::act::Outcome;
use crate::marks::Mark;
use crate::plan::{Action, Verb};
use crate::snapshot::{Pod, Snapshot};
use crate::traffic::Answers;
use crate::{NodeRef, Order};

/// Failures in a row after which a run stops trying to undo something, so that it can end.
const PERSISTENCE: u32 = 5;

#[derive(Debug, Default, Clone)]
pub struct Memory {
    /// The name under which this drain holds pods.
    pub holder: String,
    /// By the UID of the pod or node.
    attempts: HashMap<String, Attempt>,
    pub nodes: HashMap<NodeRef, NodeMemory>,
    /// The last answer about each successor, by UID.
    pub healthy: HashMap<String, bool>,
}

#[derive(Debug, Default, Clone)]
pub struct NodeMemory {
    /// The pods that were there when this run took up the order.
    pub residents: HashSet<String>,
    pub cordon_seen: Option<Timestamp>,
    pub emptied: Option<Timestamp>,
    pub deregistered: Option<bool>,
}

/// Our requests about one object.
#[derive(Debug, Default, Clone)]
pub struct Attempt {
    pub in_flight: bool,
    /// The last request, and the version of the object that it was based on.
    last: Option<(Request, String)>,
    /// The last request changed the object or met a newer one, so the watch is about to show another version.
    superseded: bool,
    pub removed: bool,
    pub hold_refused: bool,
    /// The version of the budget that last refused to let it go.
    pub refused_by: Option<String>,
    pub failure: Option<Fault>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Request {
    Hold,
    HandBack,
    Evict,
    Delete,
    Other,
}

#[derive(Debug, Clone)]
pub struct Fault {
    pub request: Request,
    pub message: String,
    pub count: u32,
    pub retry_at: Timestamp,
}

impl Attempt {
    /// The request whose effect `version` of the object does not show yet.
    pub fn pending(&self, version: &str) -> Option<Request> {
        let (request, based_on) = self.last.as_ref()?;
        (self.in_flight || (self.superseded && based_on == version)).then_some(*request)
    }

    pub fn hopeless(&self) -> Option<&Fault> {
        self.failure.as_ref().filter(|fault| fault.count >= PERSISTENCE)
    }
}

impl Memory {
    pub fn new(holder: String) -> Self {
        Self { holder, ..Self::default() }
    }

    pub fn attempt(&self, uid: &str) -> &Attempt {
        static NONE: Attempt = Attempt {
            in_flight: false,
            last: None,
            superseded: false,
            removed: false,
            hold_refused: false,
            refused_by: None,
            failure: None,
        };
        self.attempts.get(uid).unwrap_or(&NONE)
    }

    pub fn pending(&self, pod: &Pod) -> Option<Request> {
        self.attempt(&pod.uid).pending(&pod.version)
    }

    /// Notes what the snapshot shows for the first time.
    pub fn observe(&mut self, snapshot: &Snapshot, orders: &[Order], now: Timestamp) {
        for order in orders {
            let known = self.nodes.entry(order.node.clone()).or_insert_with(|| {
                let here = snapshot.pods.values().filter(|pod| pod.node.as_ref() == Some(&order.node.name));
                NodeMemory { residents: here.map(|pod| pod.uid.clone()).collect(), ..NodeMemory::default() }
            });
            let cordoned = snapshot.node(&order.node).is_some_and(|node| node.cordoned);
            known.cordon_seen = cordoned.then(|| known.cordon_seen.unwrap_or(now));
            if order.withdrawn {
                (known.emptied, known.deregistered) = (None, None);
            }
        }
    }

    pub fn learn(&mut self, answers: Answers) {
        self.healthy.extend(answers.healthy);
        for (node, deregistered) in answers.deregistered {
            self.nodes.entry(node).or_default().deregistered = Some(deregistered);
        }
    }

    pub fn begin(&mut self, action: &Action) {
        let (uid, version) = action.subject();
        let attempt = self.attempts.entry(uid.into()).or_default();
        attempt.in_flight = true;
        attempt.last = Some((request(action), version.into()));
        if let Action::Mark { node, marks, .. } = action
            && let [Mark::Emptied(at)] = marks[..]
        {
            self.nodes.entry(node.clone()).or_default().emptied = Some(at);
        }
    }

    pub fn end(&mut self, action: &Action, outcome: &Outcome, now: Timestamp) {
        let request = request(action);
        let attempt = self.attempts.entry(action.subject().0.into()).or_default();
        attempt.in_flight = false;
        attempt.superseded = matches!(outcome, Outcome::Done | Outcome::Outdated);
        let earlier = attempt.failure.take().filter(|fault| fault.request == request);
        match (outcome, action) {
            (Outcome::Done, _) => attempt.removed |= matches!(request, Request::Evict | Request::Delete),
            (Outcome::Outdated, _) => {}
            (Outcome::OverBudget(_), Action::Pod { verb: Verb::Evict { budget: Some(version), .. }, .. }) => {
                attempt.refused_by = Some(version.clone());
            }
            (Outcome::Refused(_), _) if request == Request::Hold => attempt.hold_refused = true,
            (Outcome::OverBudget(message) | Outcome::Refused(message) | Outcome::Failed(message), _) => {
                let count = earlier.map_or(1, |fault| fault.count + 1);
                let retry_at = now + Duration::from_millis(125 << count.min(5));
                attempt.failure = Some(Fault { request, message: message.clone(), count, retry_at });
            }
        }
    }
}

fn request(action: &Action) -> Request {
    match action {
        Action::Pod { verb: Verb::Hold { .. }, .. } => Request::Hold,
        Action::Pod { verb: Verb::HandBack(_), .. } => Request::HandBack,
        Action::Pod { verb: Verb::Evict { .. }, .. } => Request::Evict,
        Action::Pod { verb: Verb::Delete { .. }, .. } => Request::Delete,
        Action::Pod { verb: Verb::Renew(_), .. } | Action::Mark { .. } => Request::Other,
    }
}
