//! EKS add-ons.

use crate::{Freeform, Policies, Spec, choice, forms, section};

pub const VPC_CNI: &str = "vpc-cni";
pub const POD_IDENTITY_AGENT: &str = "eks-pod-identity-agent";

section! {
    /// An add-on that EKS installs and updates.
    #[derive(Default)]
    pub struct Addon {
        /// The add-on's name, such as `aws-ebs-csi-driver`.
        #[schemars(with = "forms::ClusterName")]
        pub name: String,
        /// A version, or `latest` to follow new ones. By default, EKS's default at creation and at each upgrade.
        #[schemars(with = "Option<forms::AddonVersion>")]
        pub version: Option<String>,
        /// The add-on's own settings.
        pub configuration_values: Option<Freeform>,
        #[serde(default)]
        pub resolve_conflicts: Conflicts,
        /// An existing role for it, one of the stack's `PassableRoles`. By default `vpc-cni` and `aws-ebs-csi-driver`
        /// each get a role of their own.
        #[serde(rename = "serviceAccountRoleARN")]
        #[schemars(with = "Option<forms::RoleArn>")]
        pub service_account_role_arn: Option<String>,
        /// Gives it no role, because it has its rights from the nodes' role or from Pod Identity.
        #[serde(default)]
        pub without_role: bool,
        #[serde(default)]
        pub iam: Policies,
    }
}

choice! {
    /// What an update does to fields that were edited in the cluster. `none` fails the update and names them.
    #[derive(Default)]
    #[serde(rename_all = "lowercase")]
    pub enum Conflicts {
        #[default]
        Preserve,
        Overwrite,
        None,
    }
}

impl Addon {
    /// The service account in `kube-system` of an add-on that needs rights in AWS.
    pub fn service_account(&self) -> Option<&'static str> {
        match self.name.as_str() {
            _ if self.without_role => None,
            VPC_CNI => Some("aws-node"),
            "aws-ebs-csi-driver" => Some("ebs-csi-controller-sa"),
            _ => None,
        }
    }
}

impl Spec {
    /// The listed add-ons, then those that the rest of the spec implies.
    pub fn all_addons(&self) -> Vec<Addon> {
        let defaults = (!self.control_plane.disable_default_addons).then_some([VPC_CNI, "kube-proxy", "coredns"]);
        let agent = self.iam.service_accounts.iter().any(|account| account.pod_identity).then_some(POD_IDENTITY_AGENT);
        let implied = (defaults.into_iter().flatten().chain(agent))
            .filter(|name| self.addons.iter().all(|listed| listed.name != *name))
            .map(|name| Addon { name: name.into(), ..Addon::default() });
        self.addons.iter().cloned().chain(implied).collect()
    }
}
