//! What a drain tells its caller, as it goes and at the end.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Departure, Ineligible, NodeRef, Stay, Wait};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub nodes: Vec<NodeReport>,
    /// Pods, as `namespace/name`, that were held on nodes with no order and have been let go.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub swept: Vec<String>,
    /// Pods that should have been handed back but could not be, and why.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub still_held: BTreeMap<String, String>,
    /// When to run again. `None` when nothing is left to do.
    pub look_again: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub node: NodeRef,
    pub cause: String,
    pub since: Timestamp,
    pub state: NodeState,
    /// When it entered that state.
    pub at: Timestamp,
    /// Every pod that had to leave. DaemonSet and static pods are not listed.
    pub pods: Vec<PodReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeState {
    Waiting(Wait),
    Drained,
    /// The deadline came before the last pod had gone. Every pod was told to stop.
    Expired,
    /// The Node no longer exists, or its name now belongs to another machine.
    Gone,
    /// Its time ran out, or its marks could not be undone. It is still cordoned.
    GaveUp,
    Withdrawn,
}

impl NodeState {
    /// Whether the drain has no more to do for it.
    pub fn is_finished(&self) -> bool {
        !matches!(self, Self::Waiting(_))
    }

    /// Whether the machine may now be terminated.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Drained | Self::Expired | Self::Gone)
    }
}

impl Display for NodeState {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting(wait) => wait.fmt(f),
            Self::Drained => f.write_str("drained"),
            Self::Expired => f.write_str("the deadline came before every pod had gone"),
            Self::Gone => f.write_str("no longer in the cluster"),
            Self::GaveUp => f.write_str("given up"),
            Self::Withdrawn => f.write_str("called off"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodReport {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub state: PodState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departure: Option<Departure>,
    /// When it was told to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signalled_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone_at: Option<Timestamp>,
    /// Everything it waited for, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_up_by: Vec<Wait>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_handover: Option<Ineligible>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PodState {
    Waiting(Wait),
    Stopping,
    Gone,
    Stays(Stay),
}

/// A change in a running drain.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Node { node: NodeRef, state: NodeState },
    Pod { node: NodeRef, pod: PodReport },
}

impl Report {
    pub fn node(&self, node: &NodeRef) -> Option<&NodeReport> {
        self.nodes.iter().find(|report| report.node == *node)
    }

    /// Adds the report of a later run.
    pub fn merge(&mut self, later: Self) {
        for node in later.nodes {
            match self.nodes.iter_mut().find(|known| known.node == node.node) {
                Some(known) => known.merge(node),
                None => self.nodes.push(node),
            }
        }
        self.swept.extend(later.swept);
        self.still_held = later.still_held;
        self.look_again = later.look_again;
    }
}

impl NodeReport {
    /// The pods that wait on something that may need a person.
    pub fn blockers(&self) -> impl Iterator<Item = (&PodReport, &Wait)> {
        self.pods.iter().filter_map(|pod| match &pod.state {
            PodState::Waiting(wait) if wait.is_blocker() => Some((pod, wait)),
            _ => None,
        })
    }

    /// Adds the same node's report from a later run.
    pub fn merge(&mut self, mut later: Self) {
        for mut earlier in self.pods.drain(..) {
            if let Some(pod) = later.pods.iter_mut().find(|pod| pod.uid == earlier.uid) {
                pod.inherit(earlier);
                continue;
            }
            // A run lists every pod that is still there, so this one left between the two.
            if earlier.state != PodState::Gone {
                earlier.leave(later.at);
            }
            later.pods.push(earlier);
        }
        later.pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        if later.state == self.state {
            later.at = self.at;
        }
        *self = later;
    }
}

impl PodReport {
    pub(crate) fn leave(&mut self, now: Timestamp) {
        let was_finishing = matches!(self.state, PodState::Waiting(Wait::Finishing { .. }));
        self.departure.get_or_insert(if was_finishing { Departure::Finished } else { Departure::Other });
        self.state = PodState::Gone;
        self.gone_at = Some(now);
    }

    fn inherit(&mut self, earlier: Self) {
        self.departure = earlier.departure.or(self.departure);
        self.signalled_at = earlier.signalled_at.or(self.signalled_at);
        self.gone_at = earlier.gone_at.or(self.gone_at);
        self.no_handover = self.no_handover.or(earlier.no_handover);
        self.held_up_by.retain(|wait| !earlier.held_up_by.contains(wait));
        self.held_up_by.splice(..0, earlier.held_up_by);
    }
}
