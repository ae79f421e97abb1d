//! Who may use the cluster, and what its workloads may do in AWS.

use std::collections::BTreeSet;

use crate::{Freeform, choice, forms, section};

section! {
    /// Who may use the Kubernetes API.
    pub struct Access {
        /// IAM roles and users with full rights, by their whole ARN, path included.
        #[schemars(with = "BTreeSet<forms::PrincipalArn>", length(min = 1))]
        pub admins: BTreeSet<String>,
        /// Others, with narrower rights.
        #[serde(default)]
        pub entries: Vec<AccessEntry>,
        /// Accounts whose every role and user may sign in, with only the rights that your own RBAC bindings give.
        /// A cluster that was made without any cannot have them later.
        #[serde(default)]
        #[schemars(with = "BTreeSet<forms::AccountId>")]
        pub accounts: BTreeSet<String>,
    }
}

section! {
    /// One IAM role or user, and its rights in the cluster.
    pub struct AccessEntry {
        /// The role or user.
        #[serde(rename = "principalARN")]
        #[schemars(with = "forms::PrincipalArn")]
        pub principal_arn: String,
        /// Its name in Kubernetes. By default EKS derives one from the ARN.
        pub kubernetes_username: Option<String>,
        /// Groups for your own RBAC bindings.
        #[serde(default)]
        pub kubernetes_groups: BTreeSet<String>,
        /// EKS access policies.
        #[serde(default)]
        pub access_policies: Vec<AccessPolicy>,
    }
}

section! {
    /// An EKS access policy and where it applies.
    pub struct AccessPolicy {
        /// The policy's name, such as `AmazonEKSViewPolicy`.
        #[schemars(with = "forms::ClusterName")]
        pub name: String,
        /// Limits it to these namespaces.
        #[serde(default)]
        pub namespaces: BTreeSet<String>,
    }
}

section! {
    /// Rights in AWS for workloads.
    #[serde(default)]
    pub struct Iam {
        /// Makes the cluster's OIDC provider in IAM, through which service accounts and add-ons get their roles.
        #[serde(rename = "withOIDC")]
        pub with_oidc: bool,
        /// A role for each of these service accounts. `drover outputs` prints the roles.
        pub service_accounts: Vec<ServiceAccount>,
        /// Audiences of the cluster's OIDC provider beside `sts.amazonaws.com`.
        pub oidc_audiences: BTreeSet<String>,
    }
}

impl Default for Iam {
    fn default() -> Self {
        Self { with_oidc: true, service_accounts: Vec::new(), oidc_audiences: BTreeSet::new() }
    }
}

section! {
    /// A role that one Kubernetes service account may assume.
    pub struct ServiceAccount {
        /// The service account's name.
        #[schemars(with = "forms::DnsName")]
        pub name: String,
        /// Its namespace.
        #[schemars(with = "forms::DnsLabel")]
        pub namespace: String,
        /// Grants the role through EKS Pod Identity, and installs its agent. Otherwise the role trusts the cluster's
        /// OIDC provider, and Drover annotates the service account with it once that exists.
        #[serde(default)]
        pub pod_identity: bool,
        /// Policies for well-known controllers.
        #[serde(default)]
        pub presets: BTreeSet<Preset>,
        #[serde(default)]
        pub iam: Policies,
    }
}

choice! {
    #[serde(rename_all = "kebab-case")]
    pub enum Preset {
        ClusterAutoscaler,
        EbsCsi,
        LoadBalancerController,
        CertManager,
        ExternalDns,
        VpcCni,
        Cilium,
    }
}

section! {
    /// Policies for a role that Drover makes, beyond those it needs. The stack's permissions boundary caps them.
    #[derive(Default)]
    #[serde(default)]
    pub struct Policies {
        /// Managed policies to attach.
        #[serde(rename = "attachPolicyARNs")]
        #[schemars(with = "BTreeSet<forms::PolicyArn>", length(max = 7))]
        pub attach_policy_arns: BTreeSet<String>,
        /// A policy document to put inline.
        pub attach_policy: Option<Freeform>,
    }
}

impl Policies {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
