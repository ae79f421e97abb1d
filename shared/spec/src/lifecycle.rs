//! When nodes are replaced, and how they are emptied.

use crate::section;

section! {
    /// Limits on replacing nodes across the cluster.
    #[derive(Default)]
    #[serde(default)]
    pub struct ClusterRotation {}
}

section! {
    /// How the group's nodes are replaced.
    #[derive(Default)]
    #[serde(default)]
    pub struct GroupRotation {}
}

section! {
    /// How the group's nodes are emptied.
    #[derive(Default)]
    #[serde(default)]
    pub struct Drain {}
}
