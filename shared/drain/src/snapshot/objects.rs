//! The digests of everything but pods.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::Selector;

use super::{Phase, Pod};
use crate::marks::{self, Mark};
use crate::names::{EMPTIED, EXCLUDE_FROM_LOAD_BALANCERS, HANDOVER, OUT_OF_SERVICE_TAINT};
use crate::{NodeId, NodeRef};

const REVISION: &str = "deployment.kubernetes.io/revision";

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub uid: String,
    pub version: String,
    pub provider_id: Option<String>,
    pub ready: bool,
    pub cordoned: bool,
    pub excluded: bool,
    pub out_of_service: bool,
    /// It has something for [`Mark::Uncordon`] to lift.
    pub marked_by_us: bool,
    pub emptied: Option<Timestamp>,
}

impl Node {
    pub fn is(&self, target: &NodeRef) -> bool {
        match &target.id {
            NodeId::Uid(uid) => self.uid == *uid,
            NodeId::ProviderId(id) => self.provider_id.as_ref() == Some(id),
        }
    }
}

impl From<&core::Node> for Node {
    fn from(node: &core::Node) -> Self {
        let spec = node.spec.clone().unwrap_or_default();
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            uid: node.uid().unwrap_or_default(),
            version: node.resource_version().unwrap_or_default(),
            provider_id: spec.provider_id,
            ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            cordoned: spec.unschedulable == Some(true),
            excluded: node.labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS),
            out_of_service: spec.taints.iter().flatten().any(|taint| taint.key == OUT_OF_SERVICE_TAINT),
            marked_by_us: marks::patch(node, &[Mark::Uncordon]).is_some(),
            emptied: node.annotations().get(EMPTIED).and_then(|text| text.parse().ok()),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Deployment {
    pub uid: String,
    pub name: String,
    pub replicas: i32,
    /// `maxSurge` in pods; 0 under `Recreate`.
    pub surge: i32,
    pub min_ready: SignedDuration,
    pub revision: Option<String>,
    /// Its controller has seen its latest spec.
    pub observed: bool,
    /// Paused, or past its progress deadline: a rollout is not worth waiting for.
    pub stalled: bool,
    pub deleting: bool,
    pub opted_out: bool,
}

impl From<&apps::Deployment> for Deployment {
    fn from(deployment: &apps::Deployment) -> Self {
        let spec = deployment.spec.as_ref();
        let status = deployment.status.as_ref();
        let replicas = spec.and_then(|spec| spec.replicas).unwrap_or(1);
        let surge = spec.and_then(|spec| spec.strategy.as_ref()?.rolling_update.as_ref()?.max_surge.as_ref());
        let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            uid: deployment.uid().unwrap_or_default(),
            name: deployment.name_any(),
            replicas,
            surge: surge.map_or(0, |surge| resolve(surge, replicas)),
            min_ready: seconds(spec.and_then(|spec| spec.min_ready_seconds)),
            revision: deployment.annotations().get(REVISION).cloned(),
            observed: status.and_then(|status| status.observed_generation) >= deployment.metadata.generation,
            stalled: spec.is_some_and(|spec| spec.paused == Some(true))
                || conditions.any(|condition| condition.type_ == "Progressing" && condition.status == "False"),
            deleting: deployment.metadata.deletion_timestamp.is_some(),
            opted_out: opts_out(deployment),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct ReplicaSet {
    pub uid: String,
    pub name: String,
    /// Its controller's UID.
    pub owner: Option<String>,
    pub replicas: i32,
    pub revision: Option<String>,
    /// A quota or an admission webhook refuses its new pods.
    pub cannot_create: bool,
    /// Its template names a node.
    pub pinned: bool,
}

impl From<&apps::ReplicaSet> for ReplicaSet {
    fn from(set: &apps::ReplicaSet) -> Self {
        let spec = set.spec.as_ref();
        let mut conditions = set.status.iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            uid: set.uid().unwrap_or_default(),
            name: set.name_any(),
            owner: controller(set).map(|owner| owner.uid.clone()),
            replicas: spec.and_then(|spec| spec.replicas).unwrap_or(1),
            revision: set.annotations().get(REVISION).cloned(),
            cannot_create: conditions.any(|it| it.status == "True" && it.reason.as_deref() == Some("FailedCreate")),
            pinned: spec.and_then(|spec| spec.template.as_ref()).is_some_and(names_a_node),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct StatefulSet {
    pub uid: String,
    pub name: String,
    pub replicas: i32,
    pub min_ready: SignedDuration,
    pub pinned: bool,
}

impl From<&apps::StatefulSet> for StatefulSet {
    fn from(set: &apps::StatefulSet) -> Self {
        let spec = set.spec.as_ref();
        Self {
            uid: set.uid().unwrap_or_default(),
            name: set.name_any(),
            replicas: spec.and_then(|spec| spec.replicas).unwrap_or(1),
            min_ready: seconds(spec.and_then(|spec| spec.min_ready_seconds)),
            pinned: spec.is_some_and(|spec| names_a_node(&spec.template)),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Budget {
    pub uid: String,
    pub version: String,
    pub namespace: String,
    pub name: String,
    /// `None` selects nothing.
    pub selector: Option<Selector>,
    /// Its author wants no eviction, ever. A successor would make Kubernetes grant one, so we must not start any.
    pub forbids: bool,
    pub always_allows_unready: bool,
    pub allowed: i32,
    pub healthy: i32,
    pub desired: i32,
}

impl Budget {
    /// Whether the API server would grant the eviction, by the budget's last status.
    pub fn admits(&self, pod: &Pod) -> bool {
        let spares_unready = self.always_allows_unready || (self.desired > 0 && self.healthy >= self.desired);
        self.allowed > 0 || pod.phase != Phase::Running || (!pod.is_ready() && spares_unready)
    }
}

impl From<&PodDisruptionBudget> for Budget {
    fn from(budget: &PodDisruptionBudget) -> Self {
        let spec = budget.spec.clone().unwrap_or_default();
        let status = budget.status.clone().unwrap_or_default();
        Self {
            uid: budget.uid().unwrap_or_default(),
            version: budget.resource_version().unwrap_or_default(),
            namespace: budget.namespace().unwrap_or_default(),
            name: budget.name_any(),
            selector: spec.selector.and_then(|selector| selector.try_into().ok()),
            forbids: spec.max_unavailable.is_some_and(|most| resolve(&most, 100) == 0)
                || spec.min_available == Some(IntOrString::String("100%".into())),
            always_allows_unready: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            allowed: status.disruptions_allowed,
            healthy: status.current_healthy,
            desired: status.desired_healthy,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Namespace {
    pub opted_out: bool,
}

impl From<&core::Namespace> for Namespace {
    fn from(namespace: &core::Namespace) -> Self {
        Self { opted_out: opts_out(namespace) }
    }
}

#[derive(Debug, Clone)]
pub struct Claim {
    /// Pods on several nodes can mount it at once.
    pub shareable: bool,
    pub volume: Option<String>,
}

impl From<&core::PersistentVolumeClaim> for Claim {
    fn from(claim: &core::PersistentVolumeClaim) -> Self {
        let spec = claim.spec.clone().unwrap_or_default();
        Self {
            shareable: spec.access_modes.iter().flatten().all(|mode| mode.ends_with("Many")),
            volume: spec.volume_name,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Attachment {
    pub node: String,
    pub volume: Option<String>,
}

impl From<&VolumeAttachment> for Attachment {
    fn from(VolumeAttachment { spec, .. }: &VolumeAttachment) -> Self {
        Self { node: spec.node_name.clone(), volume: spec.source.persistent_volume_name.clone() }
    }
}

pub(super) fn controller(object: &impl ResourceExt) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// Any value but `true` counts, so that a misspelt opt-out still keeps an app from running twice.
pub(super) fn opts_out(object: &impl ResourceExt) -> bool {
    object.annotations().get(HANDOVER).is_some_and(|value| value != "true")
}

fn names_a_node(template: &core::PodTemplateSpec) -> bool {
    template.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
}

fn seconds(count: Option<i32>) -> SignedDuration {
    SignedDuration::from_secs(count.unwrap_or(0).into())
}

/// A count, or a percentage of `whole` rounded up.
fn resolve(amount: &IntOrString, whole: i32) -> i32 {
    match amount {
        IntOrString::Int(count) => *count,
        IntOrString::String(text) => {
            let percent: u32 = text.trim_end_matches('%').parse().unwrap_or(0);
            (u64::from(percent) * u64::from(whole.unsigned_abs())).div_ceil(100).try_into().unwrap_or(i32::MAX)
        }
    }
}
