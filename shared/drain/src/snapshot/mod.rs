//! The cluster, cut down to what a drain decides by.
//!
//! Objects are digested as they arrive and lists are read in pages, so a pod costs well under a kilobyte.

mod feed;
mod objects;
mod pod;

use std::collections::HashMap;

pub(crate) use feed::Feed;
use kube::Client;
pub(crate) use objects::{Attachment, Budget, Claim, Deployment, Namespace, Node, ReplicaSet, StatefulSet};
#[cfg(test)]
pub(crate) use pod::Owner;
pub(crate) use pod::{OwnerKind, Phase, Pod};

use crate::{Error, NodeRef};

/// What Kubernetes held at one moment.
#[derive(Debug, Default, Clone)]
pub struct Snapshot {
    /// By name.
    pub(crate) nodes: HashMap<String, Node>,
    /// By name.
    pub(crate) namespaces: HashMap<String, Namespace>,
    /// By `namespace/name`.
    pub(crate) claims: HashMap<String, Claim>,
    // The rest are by UID.
    pub(crate) pods: HashMap<String, Pod>,
    pub(crate) deployments: HashMap<String, Deployment>,
    pub(crate) replica_sets: HashMap<String, ReplicaSet>,
    pub(crate) stateful_sets: HashMap<String, StatefulSet>,
    pub(crate) budgets: HashMap<String, Budget>,
    pub(crate) attachments: HashMap<String, Attachment>,
}

impl Snapshot {
    /// Lists the cluster. A failed read is an error, never an empty list.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        Ok(Feed::open(client).await?.snapshot)
    }

    /// The node that has this name now.
    pub fn find_node(&self, name: &str) -> Option<NodeRef> {
        let node = self.nodes.get(name)?;
        Some(NodeRef { name: name.into(), id: crate::NodeId::Uid(node.uid.clone()) })
    }

    pub(crate) fn node(&self, target: &NodeRef) -> Option<&Node> {
        self.nodes.get(&target.name).filter(|node| node.is(target))
    }

    pub(crate) fn claim(&self, pod: &Pod, name: &str) -> Option<&Claim> {
        self.claims.get(&format!("{}/{name}", pod.namespace))
    }
}
