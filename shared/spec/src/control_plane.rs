//! The control plane's settings.

use std::collections::BTreeSet;

use ipnet::{IpNet, Ipv4Net};

use crate::{Dns, HealthCheck, LoadBalancer, Policies, SecurityGroups, Version, choice, forms, section};

section! {
    /// The Kubernetes API and what runs it.
    pub struct ControlPlane {
        #[serde(default, rename = "type")]
        pub kind: ControlPlaneKind,
        /// The Kubernetes version, such as `1.34`. Raising it upgrades the cluster one minor version at a time.
        pub version: Version,
        pub endpoint: Endpoint,
        /// Limits a public endpoint to these ranges and the stack's own `EgressCidrs`.
        #[serde(default, rename = "publicAccessCIDRs")]
        #[schemars(with = "BTreeSet<String>", length(max = 40))]
        pub public_access_cidrs: BTreeSet<IpNet>,
        /// Subnets for the control plane's interfaces. By default, the private subnets. For `ec2`, those of
        /// the load balancer: by default the public subnets, if it is public.
        #[serde(default)]
        #[schemars(with = "BTreeSet<forms::SubnetId>")]
        pub subnets: BTreeSet<String>,
        #[serde(default)]
        pub security_groups: SecurityGroups,
        #[serde(default)]
        pub logging: Logging,
        #[serde(default)]
        pub secrets_encryption: SecretsEncryption,
        /// The range of Service addresses, /12 to /24. By default EKS chooses. It cannot change.
        #[serde(rename = "serviceIPv4CIDR")]
        #[schemars(with = "Option<String>")]
        pub service_ipv4_cidr: Option<Ipv4Net>,
        #[serde(default)]
        pub ip_family: IpFamily,
        /// Leaves out `vpc-cni`, `kube-proxy` and `coredns` unless `addons` lists them.
        #[serde(default)]
        pub disable_default_addons: bool,
        #[serde(default)]
        pub support_type: SupportType,
        /// Makes EKS, and `drover destroy`, refuse to delete the cluster.
        #[serde(default)]
        pub deletion_protection: bool,
        /// An existing role for the control plane, one of the stack's `PassableRoles`. It cannot change.
        #[serde(rename = "roleARN")]
        #[schemars(with = "Option<forms::RoleArn>")]
        pub role_arn: Option<String>,
        #[serde(default)]
        pub iam: Policies,
        /// Takes over the EKS cluster of this name, one of the stack's `AdoptableClusters`, with the managed groups and
        /// add-ons that the spec names. `drover import cluster` writes such a spec.
        #[serde(default)]
        pub adopt: bool,
        /// Lets Drover turn on access entries beside `aws-auth` in a cluster that it did not make. It cannot be undone.
        #[serde(default)]
        pub enable_access_entries: bool,
        /// For `existing`: changes nothing, and reports in the status what tending would do.
        #[serde(default)]
        pub observe_only: bool,
        /// For `ec2`, and an `existing` cluster that is not EKS: the secret in Secrets Manager that holds a kubeconfig for it.
        /// Its name starts with `drover/<stack>/<cluster>/`.
        pub kubeconfig_secret: Option<String>,
        pub load_balancer: Option<LoadBalancer>,
        pub health_check: Option<HealthCheck>,
        pub dns: Option<Dns>,
    }
}

choice! {
    /// `eks` builds an EKS cluster. `ec2` runs the control plane on instances that boot as you say. `existing` only
    /// tends the nodes of a cluster that something else built.
    #[derive(Default)]
    #[serde(rename_all = "lowercase")]
    pub enum ControlPlaneKind {
        #[default]
        Eks,
        Ec2,
        Existing,
    }
}

choice! {
    /// Where the API can be reached from. `public` also serves nodes privately; `private` serves the VPC alone;
    /// with `public-only` nodes too go through the public endpoint.
    #[serde(rename_all = "kebab-case")]
    pub enum Endpoint {
        Public,
        Private,
        PublicOnly,
    }
}

choice! {
    /// The address family of pods and Services. It cannot change.
    #[derive(Default)]
    pub enum IpFamily {
        #[default]
        IPv4,
        IPv6,
    }
}

choice! {
    /// What happens when standard support for the version ends: `extended` keeps it at a higher price, and with
    /// `standard` EKS upgrades the control plane by itself.
    #[derive(Default)]
    #[serde(rename_all = "lowercase")]
    pub enum SupportType {
        Standard,
        #[default]
        Extended,
    }
}

section! {
    /// Control-plane logs in CloudWatch.
    #[serde(default)]
    pub struct Logging {
        /// The logs to keep. An empty list turns logging off.
        pub types: BTreeSet<LogType>,
        /// How long CloudWatch keeps them. It takes only certain values, such as 7, 30, 90 and 365; 0 is for ever.
        pub retention_days: u16,
    }
}

impl Default for Logging {
    fn default() -> Self {
        Self { types: [LogType::Api, LogType::Audit, LogType::Authenticator].into(), retention_days: 90 }
    }
}

choice! {
    #[serde(rename_all = "camelCase")]
    pub enum LogType {
        Api,
        Audit,
        Authenticator,
        ControllerManager,
        Scheduler,
    }
}

section! {
    /// A KMS key of your own for Kubernetes Secrets, in place of the one that EKS holds. Once set, it cannot change.
    #[derive(Default)]
    #[serde(default)]
    pub struct SecretsEncryption {
        /// Makes a key, with yearly rotation.
        pub create_key: bool,
        /// Uses an existing key.
        #[serde(rename = "keyARN")]
        #[schemars(with = "Option<forms::KeyArn>")]
        pub key_arn: Option<String>,
    }
}
