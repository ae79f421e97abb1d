//! Changes to a Node that keep other writers' changes, and that undo only what is ours.
//!
//! Each mark is recorded beside the thing it sets. One that was already there is someone else's: it is neither
//! claimed nor removed.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::names::{
    CORDONED, DUE_TAINT, EMPTIED, EXCLUDE_FROM_LOAD_BALANCERS, EXCLUDED, OUT_OF_SERVICE_TAINT, SCALE_DOWN_DISABLED,
    SHIELDED,
};
use crate::{Error, NodeRef, describe, snapshot};

const OUR_TAINT_VALUE: &str = "drover";
const ATTEMPTS: u64 = 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Mark {
    Cordon {
        cause: String,
    },
    ExcludeFromLoadBalancers,
    /// Lifts our cordon, load balancer exclusion and out-of-service taint. Hand held pods back first.
    Uncordon,
    /// Asks the scheduler to prefer other nodes.
    SoftTaint,
    RemoveSoftTaint,
    /// Keeps cluster-autoscaler from removing the node.
    Shield,
    Unshield,
    /// Makes Kubernetes detach the node's volumes at once. Only for a machine that is confirmed off.
    OutOfService,
    Emptied(Timestamp),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marked {
    Changed,
    Unchanged,
    /// The Node does not exist, or its name now belongs to another machine.
    Gone,
}

/// Reads the Node and applies `marks` in one write, or none if it has them already.
///
/// Only a change of taints can conflict with another writer. It is retried, but keep it out of a call that must
/// not fail, such as an urgent cordon.
pub async fn apply(client: &Client, target: &NodeRef, marks: &[Mark]) -> Result<Marked, Error> {
    let api: Api<Node> = Api::all(client.clone());
    let failed = |error| Error::Mark { node: target.name.clone(), message: describe(&error) };
    let mut attempt = 0;
    loop {
        attempt += 1;
        let node = api.get_opt(&target.name).await.map_err(failed)?;
        let Some(node) = node.filter(|node| snapshot::Node::from(node).is(target)) else { return Ok(Marked::Gone) };
        let Some(patch) = patch(&node, marks) else { return Ok(Marked::Unchanged) };
        match api.patch(&target.name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Ok(_) => return Ok(Marked::Changed),
            // Changed, deleted or replaced since it was read.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) && attempt < ATTEMPTS => {
                tokio::time::sleep(Duration::from_millis(5 * attempt)).await;
            }
            Err(error) => return Err(failed(error)),
        }
    }
}

/// The JSON merge patch that applies `marks` to this very Node, or `None` if nothing would change.
pub fn patch(node: &Node, marks: &[Mark]) -> Option<Value> {
    let spec = node.spec.clone().unwrap_or_default();
    let annotated = |key| node.annotations().contains_key(key);
    let old_taints = spec.taints.unwrap_or_default();
    let mut taints = old_taints.clone();
    let mut patch = Value::Null;
    for mark in marks {
        match mark {
            Mark::Cordon { cause } if spec.unschedulable != Some(true) => {
                patch["spec"]["unschedulable"] = true.into();
                patch["metadata"]["annotations"][CORDONED] = cause.as_str().into();
            }
            Mark::ExcludeFromLoadBalancers if !node.labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS) => {
                patch["metadata"]["labels"][EXCLUDE_FROM_LOAD_BALANCERS] = "true".into();
                patch["metadata"]["annotations"][EXCLUDED] = "true".into();
            }
            Mark::Uncordon => {
                if annotated(CORDONED) {
                    patch["spec"]["unschedulable"] = Value::Null;
                }
                if annotated(EXCLUDED) {
                    patch["metadata"]["labels"][EXCLUDE_FROM_LOAD_BALANCERS] = Value::Null;
                }
                for record in [CORDONED, EXCLUDED, EMPTIED].into_iter().filter(|key| annotated(key)) {
                    patch["metadata"]["annotations"][record] = Value::Null;
                }
                taints.retain(|it| it.key != OUT_OF_SERVICE_TAINT || it.value.as_deref() != Some(OUR_TAINT_VALUE));
            }
            Mark::SoftTaint => add_taint(&mut taints, DUE_TAINT, "PreferNoSchedule"),
            Mark::RemoveSoftTaint => taints.retain(|taint| taint.key != DUE_TAINT),
            Mark::OutOfService => add_taint(&mut taints, OUT_OF_SERVICE_TAINT, "NoExecute"),
            Mark::Shield if !annotated(SCALE_DOWN_DISABLED) => {
                patch["metadata"]["annotations"][SCALE_DOWN_DISABLED] = "true".into();
                patch["metadata"]["annotations"][SHIELDED] = "true".into();
            }
            Mark::Unshield if annotated(SHIELDED) => {
                patch["metadata"]["annotations"][SCALE_DOWN_DISABLED] = Value::Null;
                patch["metadata"]["annotations"][SHIELDED] = Value::Null;
            }
            Mark::Emptied(at) => patch["metadata"]["annotations"][EMPTIED] = at.to_string().into(),
            Mark::Cordon { .. } | Mark::ExcludeFromLoadBalancers | Mark::Shield | Mark::Unshield => {}
        }
    }
    if taints != old_taints {
        // A patch replaces the whole list, so it must be the list that we read.
        patch["metadata"]["resourceVersion"] = json!(node.resource_version());
        patch["spec"]["taints"] = json!(taints);
    }
    (!patch.is_null()).then(|| {
        patch["metadata"]["uid"] = json!(node.uid());
        patch
    })
}

fn add_taint(taints: &mut Vec<Taint>, key: &str, effect: &str) {
    if !taints.iter().any(|taint| taint.key == key) {
        taints.push(Taint {
            key: key.into(),
            value: Some(OUR_TAINT_VALUE.into()),
            effect: effect.into(),
            time_added: None,
        });
    }
}
