//! What a drain needs to know from load balancers.

use std::collections::BTreeSet;

use crate::NodeRef;

pub type TrafficError = Box<dyn std::error::Error + Send + Sync>;

/// A pod that has just turned Ready, and a held pod of the same Deployment whose place it takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Successor {
    pub ip: String,
    pub predecessor_ip: String,
}

/// A new question is asked at once, and an unwelcome answer again every two seconds, with one call in flight at a
/// time. An error counts as "not yet". Every wait is bounded by [`crate::Patience`] and by the node's deadline.
pub trait Traffic: Sync {
    /// The names of those `nodes` that a load balancer still lists, draining or not.
    fn registered(&self, nodes: &[NodeRef]) -> impl Future<Output = Result<BTreeSet<String>, TrafficError>> + Send;

    /// The IPs of those `successors` that are not yet healthy everywhere that their predecessor is a target.
    fn unhealthy(
        &self,
        successors: &[Successor],
    ) -> impl Future<Output = Result<BTreeSet<String>, TrafficError>> + Send;
}

/// For a drain that cannot see load balancers.
pub struct NoTraffic;

impl Traffic for NoTraffic {
    async fn registered(&self, _: &[NodeRef]) -> Result<BTreeSet<String>, TrafficError> {
        Ok(BTreeSet::new())
    }

    async fn unhealthy(&self, _: &[Successor]) -> Result<BTreeSet<String>, TrafficError> {
        Ok(BTreeSet::new())
    }
}

/// What a plan wants to know.
#[derive(Debug, Default)]
pub(crate) struct Questions {
    pub nodes: Vec<NodeRef>,
    /// With each successor's UID.
    pub successors: Vec<(String, Successor)>,
}

/// `true` is the answer that lets the drain go on.
pub(crate) struct Answers {
    pub deregistered: Vec<(NodeRef, bool)>,
    pub healthy: Vec<(String, bool)>,
}

impl Questions {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.successors.is_empty()
    }

    pub async fn ask(self, traffic: &impl Traffic) -> Answers {
        let (uids, successors): (Vec<_>, Vec<_>) = self.successors.into_iter().unzip();
        let (registered, unhealthy) = tokio::join!(
            async { if self.nodes.is_empty() { None } else { answer(traffic.registered(&self.nodes)).await } },
            async { if successors.is_empty() { None } else { answer(traffic.unhealthy(&successors)).await } },
        );
        let cleared = |named: &Option<BTreeSet<String>>, key: &str| named.as_ref().is_some_and(|it| !it.contains(key));
        Answers {
            deregistered: self.nodes.iter().map(|node| (node.clone(), cleared(&registered, &node.name))).collect(),
            healthy: uids.into_iter().zip(successors.iter().map(|it| cleared(&unhealthy, &it.ip))).collect(),
        }
    }
}

async fn answer(call: impl Future<Output = Result<BTreeSet<String>, TrafficError>>) -> Option<BTreeSet<String>> {
    let answer = tokio::time::timeout(crate::act::REQUEST_TIMEOUT, call).await.unwrap_or_else(|late| Err(late.into()));
    answer.inspect_err(|error| tracing::warn!(%error, "cannot read load balancer targets")).ok()
}
