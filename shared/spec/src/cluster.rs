//! The top of a spec.

use crate::{
    Access, Addon, ClusterRotation, ControlPlane, Iam, Kubernetes, Network, NodeGroup, Pairs, choice, forms, section,
};

section! {
    /// One Kubernetes cluster on AWS.
    pub struct Spec {
        pub api_version: ApiVersion,
        pub kind: Kind,
        pub metadata: Metadata,
        pub control_plane: ControlPlane,
        pub network: Network,
        pub access: Access,
        #[serde(default)]
        pub iam: Iam,
        /// EKS add-ons. `vpc-cni`, `kube-proxy` and `coredns` are added unless `controlPlane.disableDefaultAddons` is set.
        #[serde(default)]
        pub addons: Vec<Addon>,
        #[serde(default)]
        pub kubernetes: Kubernetes,
        #[serde(default)]
        pub rotation: ClusterRotation,
        /// Groups of nodes. Each takes what it leaves out from `nodeDefaults`.
        #[serde(default)]
        pub node_groups: Vec<NodeGroup>,
    }
}

impl Spec {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The node groups after fan-out by zone and instance type.
    pub fn groups(&self) -> Vec<NodeGroup> {
        self.node_groups.iter().flat_map(NodeGroup::fan_out).collect()
    }
}

choice! {
    /// The version of this format. It fixes every default.
    pub enum ApiVersion {
        #[serde(rename = "drover/v1")]
        V1,
    }
}

choice! {
    /// What the file describes.
    pub enum Kind {
        Cluster,
    }
}

section! {
    /// What the cluster is called, and where it belongs.
    pub struct Metadata {
        /// The cluster's name. The spec is uploaded as `specs/<name>.yaml`.
        #[schemars(with = "forms::ClusterName")]
        pub name: String,
        /// Refuses an upload to a stack in any other account.
        #[schemars(with = "Option<forms::AccountId>")]
        pub account: Option<String>,
        /// Refuses an upload to a stack in any other region.
        #[schemars(with = "Option<forms::Region>")]
        pub region: Option<String>,
        /// Tags for every AWS resource of the cluster. Changing them replaces no node.
        #[serde(default)]
        pub tags: Pairs,
    }
}
