//! The labels, annotations and taints that a drain reads and writes.

/// Annotation on a pod, Deployment or namespace: `"false"` turns handover off for it.
pub const HANDOVER: &str = "drover.dev/handover";
/// Label on a pod that is held while its successor starts.
pub const HELD: &str = "drover.dev/held";
/// Annotation on a held pod: what is needed to resume it or hand it back.
pub const HOLD: &str = "drover.dev/hold";
/// Annotation on a pod that was handed back because its successor failed.
pub const SETBACK: &str = "drover.dev/setback";

/// Annotation on a Node whose cordon is ours. Its value is the cause.
pub const CORDONED: &str = "drover.dev/cordoned";
/// Annotation on a Node whose [`EXCLUDE_FROM_LOAD_BALANCERS`] label is ours.
pub const EXCLUDED: &str = "drover.dev/excluded";
/// Annotation on a Node whose [`SCALE_DOWN_DISABLED`] annotation is ours.
pub const SHIELDED: &str = "drover.dev/shielded";
/// Annotation on a Node: when its last pod left, which bounds the wait for volumes and load balancers.
pub const EMPTIED: &str = "drover.dev/emptied";
/// The soft taint of a node that is due to go. The prefix keeps it out of cluster-autoscaler's node templates.
pub const DUE_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/drover-due";

pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
