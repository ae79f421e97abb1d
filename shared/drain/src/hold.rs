//! Holding a pod: its owner changes from its ReplicaSet to its Deployment.
//!
//! The ReplicaSet then starts a successor at once, while the pod keeps its labels and so its Services, budgets and
//! network policies. Removing a label instead would lose those, and shrink the count that a budget protects.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::{HELD, HOLD, SETBACK};
use crate::snapshot::{OwnerKind, Pod};

/// How long a hold keeps other drains from sweeping it, unless it is renewed.
pub const TERM: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub replica_set: Reference,
    pub since: Timestamp,
    /// How many pods the Deployment had Ready when the hold began.
    pub serving: i32,
    pub holder: String,
    pub until: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub uid: String,
}

/// A handover that failed, noted on the pod so that no run repeats it straight away.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub failure: Failure,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Failure {
    CannotCreate,
    NeverReady,
}

pub fn take(pod: &Pod, deployment: &Reference, hold: &Hold) -> Value {
    let mut patch = renew(pod, hold);
    patch["metadata"]["labels"][HELD] = "true".into();
    patch["metadata"]["annotations"][SETBACK] = Value::Null;
    patch["metadata"]["ownerReferences"] = json!([without(&hold.replica_set.uid), owner("Deployment", deployment)]);
    patch
}

pub fn renew(pod: &Pod, hold: &Hold) -> Value {
    let mut patch = pinned(pod);
    patch["metadata"]["annotations"][HOLD] = json!(hold).to_string().into();
    patch
}

pub fn hand_back(pod: &Pod, setback: Option<Setback>) -> Value {
    let mut patch = pinned(pod);
    patch["metadata"]["labels"][HELD] = Value::Null;
    patch["metadata"]["annotations"] = json!({HOLD: null, SETBACK: setback.map(|it| json!(it).to_string())});
    if let Some(deployment) = pod.owner.as_ref().filter(|owner| owner.kind == OwnerKind::Deployment) {
        // Naming a ReplicaSet that has since been pruned gets the pod collected. With no record, the ReplicaSet
        // adopts the pod by its labels.
        let restored = pod.hold.iter().map(|hold| owner("ReplicaSet", &hold.replica_set));
        patch["metadata"]["ownerReferences"] = restored.chain([without(&deployment.uid)]).collect();
    }
    patch
}

/// A strategic merge patch that applies only to the pod as we saw it. Without the version, even a pod that had begun
/// to terminate would be patched.
fn pinned(pod: &Pod) -> Value {
    json!({"metadata": {"uid": pod.uid, "resourceVersion": pod.version}})
}

fn owner(kind: &str, Reference { name, uid }: &Reference) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true})
}

fn without(uid: &str) -> Value {
    json!({"$patch": "delete", "uid": uid})
}
