//! The vocabulary of reports: why a pod waits, stays or gets no handover, and how it left.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What a pod, or a node, is waiting for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "on", rename_all = "camelCase")]
pub enum Wait {
    /// A request or a controller that should answer in moments.
    Turn,
    Cordon,
    Successor,
    SuccessorUnschedulable,
    SuccessorNeverReady,
    TargetHealth,
    Surge,
    Rollout,
    Budget {
        name: String,
    },
    SeveralBudgets {
        names: Vec<String>,
    },
    Annotation {
        key: String,
    },
    Finishing {
        until: Timestamp,
    },
    StatefulSet {
        name: String,
    },
    OrdinaryPods,
    Pods {
        count: usize,
    },
    Deregistration,
    Volumes {
        names: Vec<String>,
    },
    Error {
        message: String,
    },
}

impl Wait {
    /// Whether it may last until someone steps in.
    pub fn is_blocker(&self) -> bool {
        matches!(
            self,
            Self::SuccessorUnschedulable
                | Self::SuccessorNeverReady
                | Self::Budget { .. }
                | Self::SeveralBudgets { .. }
                | Self::Annotation { .. }
                | Self::StatefulSet { .. }
                | Self::Error { .. }
        )
    }
}

impl Display for Wait {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turn => f.write_str("waiting its turn"),
            Self::Cordon => f.write_str("waiting for the cordon to take effect"),
            Self::Successor => f.write_str("its successor is starting"),
            Self::SuccessorUnschedulable => f.write_str("no node has room for its successor"),
            Self::SuccessorNeverReady => f.write_str("its successor never took over"),
            Self::TargetHealth => f.write_str("its successor is not yet a healthy load balancer target"),
            Self::Surge => f.write_str("its Deployment is at `maxSurge`"),
            Self::Rollout => f.write_str("its Deployment is rolling out"),
            Self::Budget { name } => write!(f, "disruption budget `{name}` allows no eviction"),
            Self::SeveralBudgets { names } => {
                write!(f, "several disruption budgets cover it (`{}`), so it cannot be evicted", names.join("`, `"))
            }
            Self::Annotation { key } => write!(f, "its `{key}` annotation forbids eviction"),
            Self::Finishing { until } => write!(f, "it may finish its work until {until:.0}"),
            Self::StatefulSet { name } => write!(f, "StatefulSet `{name}` is not whole and settled"),
            Self::OrdinaryPods => f.write_str("it is critical, so it leaves last"),
            Self::Pods { count: 1 } => f.write_str("1 pod is left"),
            Self::Pods { count } => write!(f, "{count} pods are left"),
            Self::Deregistration => f.write_str("it is still a load balancer target"),
            Self::Volumes { names } => write!(f, "volumes are still attached (`{}`)", names.join("`, `")),
            Self::Error { message } => write!(f, "a request failed: {message}"),
        }
    }
}

/// Why a pod is evicted without starting its successor first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ineligible {
    NotDeployment,
    OptedOut,
    NotReady,
    NoSurge,
    ExclusiveVolume,
    WideAntiAffinity,
    WideSpread,
    CouldReturn,
    Budget,
    Rollout,
    ScaledAway,
    CannotCreate,
    Refused,
}

impl Display for Ineligible {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotDeployment => "it is not part of a Deployment",
            Self::OptedOut => "handover is turned off",
            Self::NotReady => "it is not Ready",
            Self::NoSurge => "its Deployment's strategy allows no extra pod",
            Self::ExclusiveVolume => "its volume attaches to one node at a time",
            Self::WideAntiAffinity => "its anti-affinity would keep its successor out",
            Self::WideSpread => "a successor would upset its required topology spread",
            Self::CouldReturn => "its successor could land on the same node",
            Self::Budget => "its disruption budgets rule out eviction",
            Self::Rollout => "its Deployment is rolling out",
            Self::ScaledAway => "its Deployment is being deleted or scaled to zero",
            Self::CannotCreate => "its ReplicaSet cannot create another pod",
            Self::Refused => "the cluster refused to change its owner",
        })
    }
}

/// Why a pod is left on its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stay {
    DaemonSet,
    Mirror,
    Finished,
    Returned,
    Stuck,
    Withdrawn,
}

impl Display for Stay {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DaemonSet => "it belongs to a DaemonSet",
            Self::Mirror => "it is a static pod",
            Self::Finished => "it has finished",
            Self::Returned => "it ignores the cordon, and would come back",
            Self::Stuck => "it was told to stop, but was not seen to go",
            Self::Withdrawn => "the drain was called off",
        })
    }
}

/// How a pod left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Departure {
    /// Evicted once its successor served.
    HandedOver,
    Evicted,
    /// Deleted without asking its budget, because its machine was about to go, or had gone.
    Deleted,
    Finished,
    /// Removed by something other than this run.
    Other,
}

impl Display for Departure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HandedOver => "handed over",
            Self::Evicted => "evicted",
            Self::Deleted => "deleted",
            Self::Finished => "finished",
            Self::Other => "removed by another",
        })
    }
}
