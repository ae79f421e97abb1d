//! What a caller asks for: which node, why, by when, and how gently.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

/// One particular node. Names are reused, so the name alone never selects one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeRef {
    pub name: String,
    pub id: NodeId,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeId {
    Uid(String),
    /// The whole of `spec.providerID`.
    ProviderId(String),
}

impl NodeRef {
    /// Pins to the Node's UID.
    pub fn of(node: &impl ResourceExt) -> Self {
        Self { name: node.name_any(), id: NodeId::Uid(node.uid().unwrap_or_default()) }
    }
}

/// An order to empty one node. Give at most one for each node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub node: NodeRef,
    /// For people: it appears in Events, on the Node and in the report.
    pub cause: String,
    /// When the drain was first ordered. Waits count from here, so keep it the same from run to run.
    pub since: Timestamp,
    /// When the machine dies. Opt-outs no longer hold, and a pod that is still blocked is deleted, whatever its
    /// budget says, in time to stop gracefully.
    pub deadline: Option<Timestamp>,
    /// When to stop trying and hand held pods back. The node stays cordoned. A `deadline` overrides it.
    pub give_up_at: Option<Timestamp>,
    /// The machine is **confirmed off**. Its pods are removed at once and its volumes released, which would
    /// corrupt data if it still ran.
    pub down: bool,
    /// Undo the drain: hand held pods back, then lift our own cordon and label. Dropping an unfinished order from a
    /// running drain does the same; this reaches a drain that an earlier run began, or that finished.
    pub withdrawn: bool,
    pub policy: Policy,
}

impl Order {
    /// An order with no time limit and the default policy.
    pub fn new(node: NodeRef, cause: impl Into<String>, since: Timestamp) -> Self {
        let (cause, policy) = (cause.into(), Policy::default());
        Self { node, cause, since, deadline: None, give_up_at: None, down: false, withdrawn: false, policy }
    }

    /// Whether the machine goes whatever its pods want.
    pub(crate) fn is_urgent(&self) -> bool {
        self.down || self.deadline.is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// Start a Deployment pod's successor before evicting it.
    pub handover: bool,
    /// With no deadline, how long after [`Order::since`] Job pods and bare pods may run on.
    pub finish_within: SignedDuration,
    /// With no deadline, how long a StatefulSet must have been whole before its next member moves.
    pub settle: SignedDuration,
    pub patience: Patience,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            handover: true,
            finish_within: SignedDuration::from_hours(1),
            settle: SignedDuration::ZERO,
            patience: Patience::default(),
        }
    }
}

/// The bounds on waits for things that may never happen.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Patience {
    /// For a node to appear for a successor. Then the held pod is evicted, budget permitting.
    pub unschedulable: SignedDuration,
    /// For a successor to turn Ready. Then the held pod is handed back, and blocks.
    pub unready: SignedDuration,
    /// For a Deployment that was already short of replicas to be whole. Then it need only be no worse off.
    pub degraded: SignedDuration,
    /// For a Ready successor to be a healthy load balancer target.
    pub target_health: SignedDuration,
    /// For an empty node to leave its load balancers.
    pub deregistration: SignedDuration,
    /// For an empty node's volumes to detach.
    pub detach: SignedDuration,
    /// For a pod to go once its grace period is over, or once signalled if its node is NotReady.
    pub stop: SignedDuration,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            unschedulable: SignedDuration::from_mins(5),
            unready: SignedDuration::from_mins(10),
            degraded: SignedDuration::from_mins(1),
            target_health: SignedDuration::from_mins(3),
            deregistration: SignedDuration::from_mins(6),
            detach: SignedDuration::from_mins(2),
            stop: SignedDuration::from_secs(30),
        }
    }
}
