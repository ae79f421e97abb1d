//! The digest of a pod.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{self as core, PodSpec, Toleration};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::objects::{controller, opts_out};
use crate::Ineligible;
use crate::clock::after;
use crate::hold::{Hold, Setback};
use crate::names::{DO_NOT_DISRUPT, HELD, HOLD, SAFE_TO_EVICT, SETBACK};

const HOSTNAME: &str = "kubernetes.io/hostname";
/// The priority of `system-cluster-critical`.
const CRITICAL: i32 = 2_000_000_000;

#[derive(Debug, Clone, Default)]
pub struct Pod {
    pub uid: String,
    pub version: String,
    pub namespace: String,
    pub name: String,
    /// A list, since a map of a few entries takes several times the memory.
    pub labels: Box<[(Box<str>, Box<str>)]>,
    pub node: Option<String>,
    pub ip: Option<String>,
    pub owner: Option<Owner>,
    pub created: Timestamp,
    pub phase: Phase,
    pub ready_since: Option<Timestamp>,
    pub unschedulable: bool,
    /// When it was told to stop.
    pub signalled: Option<Timestamp>,
    /// What it asks for; once signalled, what it was given.
    pub grace: SignedDuration,
    pub critical: bool,
    pub mirror: bool,
    pub tolerates_cordon: bool,
    /// The annotation that forbids evicting it, and until when.
    pub protection: Option<(&'static str, Timestamp)>,
    /// What in the pod itself rules out a handover.
    pub obstacle: Option<Ineligible>,
    /// Claims that its successor would share.
    pub claims: Vec<String>,
    /// Claims made for this pod alone.
    pub ephemeral_claims: Vec<String>,
    pub held: bool,
    pub hold: Option<Box<Hold>>,
    pub setback: Option<Setback>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Phase {
    Pending,
    #[default]
    Running,
    Finished,
}

#[derive(Debug, Clone)]
pub struct Owner {
    pub kind: OwnerKind,
    pub uid: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OwnerKind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
    Other,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub fn owner_kind(&self) -> Option<OwnerKind> {
        self.owner.as_ref().map(|owner| owner.kind)
    }

    pub fn label_map(&self) -> BTreeMap<String, String> {
        self.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl From<&core::Pod> for Pod {
    fn from(pod: &core::Pod) -> Self {
        let (no_spec, no_status) = Default::default();
        let spec: &PodSpec = pod.spec.as_ref().unwrap_or(&no_spec);
        let status: &core::PodStatus = pod.status.as_ref().unwrap_or(&no_status);
        let condition = |kind, value| {
            status.conditions.iter().flatten().find(|condition| condition.type_ == kind && condition.status == value)
        };
        let annotation = |key| pod.annotations().get(key).map(String::as_str);
        let created = pod.creation_timestamp().map(|time| time.0).unwrap_or_default();
        let grace = pod.metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds);
        let grace = SignedDuration::from_secs(grace.unwrap_or(30).clamp(0, i32::MAX.into()));
        let volumes = || spec.volumes.iter().flatten();
        let held = pod.labels().contains_key(HELD);
        Self {
            uid: pod.uid().unwrap_or_default(),
            version: pod.resource_version().unwrap_or_default(),
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            labels: pod.labels().iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect(),
            node: spec.node_name.clone(),
            ip: status.pod_ip.clone(),
            owner: owner(pod),
            created,
            phase: match status.phase.as_deref() {
                Some("Succeeded" | "Failed") => Phase::Finished,
                Some("Pending") | None => Phase::Pending,
                Some(_) => Phase::Running,
            },
            ready_since: condition("Ready", "True")
                .map(|it| it.last_transition_time.as_ref().map_or(created, |at| at.0)),
            unschedulable: spec.node_name.is_none() && condition("PodScheduled", "False").is_some(),
            signalled: pod.metadata.deletion_timestamp.as_ref().map(|end| after(end.0, -grace)),
            grace,
            critical: spec.priority.is_some_and(|priority| priority >= CRITICAL),
            mirror: annotation("kubernetes.io/config.mirror").is_some(),
            tolerates_cordon: spec.tolerations.iter().flatten().any(tolerates_cordon),
            protection: protection(pod, status.start_time.as_ref().map_or(created, |time| time.0)),
            obstacle: obstacle(pod, spec),
            claims: volumes().filter_map(|it| Some(it.persistent_volume_claim.as_ref()?.claim_name.clone())).collect(),
            ephemeral_claims: volumes()
                .filter(|volume| volume.ephemeral.is_some())
                .map(|volume| format!("{}-{}", pod.name_any(), volume.name))
                .collect(),
            held,
            hold: annotation(HOLD).filter(|_| held).and_then(|text| serde_json::from_str(text).ok()),
            setback: annotation(SETBACK).and_then(|text| serde_json::from_str(text).ok()),
        }
    }
}

fn owner(pod: &core::Pod) -> Option<Owner> {
    let owner = controller(pod)?;
    let kind = match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "Deployment") => OwnerKind::Deployment,
        ("apps/v1", "ReplicaSet") => OwnerKind::ReplicaSet,
        ("apps/v1", "StatefulSet") => OwnerKind::StatefulSet,
        (_, "DaemonSet") => OwnerKind::DaemonSet,
        (_, "Job") => OwnerKind::Job,
        _ => OwnerKind::Other,
    };
    Some(Owner { kind, uid: owner.uid.clone() })
}

fn tolerates_cordon(toleration: &Toleration) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    matches!(text(&toleration.key).as_str(), "" | "node.kubernetes.io/unschedulable")
        && matches!(text(&toleration.effect).as_str(), "" | "NoSchedule")
        && text(&toleration.value).is_empty()
}

/// Karpenter's annotation is `true`, or a duration that counts from the pod's start.
fn protection(pod: &core::Pod, started: Timestamp) -> Option<(&'static str, Timestamp)> {
    if pod.annotations().get(SAFE_TO_EVICT).is_some_and(|value| value == "false") {
        return Some((SAFE_TO_EVICT, Timestamp::MAX));
    }
    match pod.annotations().get(DO_NOT_DISRUPT)?.as_str() {
        "true" => Some((DO_NOT_DISRUPT, Timestamp::MAX)),
        duration => Some((DO_NOT_DISRUPT, after(started, duration.parse().ok()?))),
    }
}

fn obstacle(pod: &core::Pod, spec: &PodSpec) -> Option<Ineligible> {
    let anti_affinity = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    let repels_itself = anti_affinity
        .and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref())
        .into_iter()
        .flatten()
        .filter(|term| term.topology_key != HOSTNAME)
        .filter_map(|term| Selector::try_from(term.label_selector.clone()?).ok())
        .any(|selector| selector.matches(pod.labels()));
    // The scheduler counts a held pod, so it would put the successor in another zone and leave the spread uneven.
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    let spreads_widely = spreads.any(|it| it.when_unsatisfiable == "DoNotSchedule" && it.topology_key != HOSTNAME);
    let has_inline_disk = spec.volumes.iter().flatten().any(|volume| {
        volume.aws_elastic_block_store.is_some() || volume.gce_persistent_disk.is_some() || volume.azure_disk.is_some()
    });
    [
        (opts_out(pod), Ineligible::OptedOut),
        (repels_itself, Ineligible::WideAntiAffinity),
        (spreads_widely, Ineligible::WideSpread),
        (has_inline_disk, Ineligible::ExclusiveVolume),
    ]
    .into_iter()
    .find_map(|(applies, why)| applies.then_some(why))
}
