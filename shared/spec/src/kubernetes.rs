//! What Drover keeps inside the cluster.

use crate::{Freeform, Pairs, Policies, Preset, ServiceAccount, Spec, choice, forms, section};

section! {
    /// Objects to keep in the cluster. Text in them may refer to an output, as in `${outputs.secretsKey}`.
    #[derive(Default)]
    #[serde(default)]
    pub struct Kubernetes {
        /// Namespaces to make. Drover never deletes one.
        pub namespaces: Vec<Namespace>,
        /// Classes of EBS volumes, for the add-on `aws-ebs-csi-driver`.
        pub storage_classes: Vec<StorageClass>,
        /// Any other objects.
        pub manifests: Vec<Manifest>,
        /// Helm charts, rendered and then kept like manifests.
        pub charts: Vec<Chart>,
    }
}

section! {
    /// A namespace.
    pub struct Namespace {
        /// Its name.
        #[schemars(with = "forms::DnsLabel")]
        pub name: String,
        /// Its labels.
        #[serde(default)]
        pub labels: Pairs,
        /// Its annotations.
        #[serde(default)]
        pub annotations: Pairs,
    }
}

section! {
    /// A class of EBS volumes, which can grow and are made in the zone of their first pod.
    pub struct StorageClass {
        /// Its name.
        #[schemars(with = "forms::DnsName")]
        pub name: String,
        /// Serves the claims that name no class.
        #[serde(default)]
        pub default: bool,
        #[serde(default)]
        pub reclaim_policy: ReclaimPolicy,
        /// The driver's parameters, such as `kmsKeyId`. Unless set here, `type` is `gp3` and `encrypted` is `true`.
        #[serde(default)]
        pub parameters: Pairs,
    }
}

choice! {
    /// What becomes of a volume when its claim is deleted.
    #[derive(Default)]
    pub enum ReclaimPolicy {
        #[default]
        Delete,
        Retain,
    }
}

section! {
    /// A named set of objects, written here or in a file.
    pub struct Manifest {
        /// The name that plans and status show.
        #[schemars(with = "forms::ReleaseName")]
        pub name: String,
        /// The objects themselves.
        #[serde(default)]
        pub objects: Vec<Freeform>,
        /// A file of YAML documents in the spec bucket, such as `manifests/quotas.yaml`.
        #[schemars(with = "Option<forms::ManifestKey>")]
        pub file: Option<String>,
        /// Pins the file to this S3 version ID. By default Drover follows its newest version.
        pub version: Option<String>,
        /// Applies it before the first nodes start, as a CNI needs.
        #[serde(default)]
        pub before_nodes: bool,
    }
}

section! {
    /// A Helm chart. A preset supplies whatever is left out.
    pub struct Chart {
        pub preset: Option<ChartPreset>,
        /// The release's name.
        #[schemars(with = "Option<forms::ReleaseName>")]
        pub name: Option<String>,
        /// A chart repository or OCI registry that needs no login.
        #[schemars(with = "Option<forms::ChartRepository>")]
        pub repository: Option<String>,
        /// The chart's name in the repository. By default, the release's name.
        #[schemars(with = "Option<forms::DnsName>")]
        pub chart: Option<String>,
        /// The chart's exact version.
        #[schemars(with = "Option<forms::ChartVersion>")]
        pub version: Option<String>,
        /// The release's namespace, which Drover makes. By default, `default`.
        #[schemars(with = "Option<forms::DnsLabel>")]
        pub namespace: Option<String>,
        /// The chart's values, merged over the preset's.
        #[serde(default)]
        pub values: Freeform,
        /// Applies it before the first nodes start, as a CNI needs. The presets `cilium` and `calico` always are.
        #[serde(default)]
        pub before_nodes: bool,
    }
}

choice! {
    /// A well-known chart, with values for this cluster and the role that it needs.
    #[serde(rename_all = "kebab-case")]
    pub enum ChartPreset {
        ClusterAutoscaler,
        AwsLoadBalancerController,
        CertManager,
        MetricsServer,
        Cilium,
        Calico,
    }
}

impl ChartPreset {
    /// The repository, chart, version and namespace. Like every default, they belong to the `apiVersion`.
    fn source(self) -> [&'static str; 4] {
        const SYSTEM: &str = "kube-system";
        match self {
            Self::ClusterAutoscaler => {
                ["https://kubernetes.github.io/autoscaler", "cluster-autoscaler", "9.59.0", SYSTEM]
            }
            Self::AwsLoadBalancerController => {
                ["https://aws.github.io/eks-charts", "aws-load-balancer-controller", "3.5.0", SYSTEM]
            }
            Self::CertManager => ["https://charts.jetstack.io", "cert-manager", "v1.21.1", "cert-manager"],
            Self::MetricsServer => {
                ["https://kubernetes-sigs.github.io/metrics-server", "metrics-server", "3.13.1", SYSTEM]
            }
            Self::Cilium => ["https://helm.cilium.io", "cilium", "1.19.6", SYSTEM],
            Self::Calico => ["https://docs.tigera.io/calico/charts", "tigera-operator", "v3.31.5", "tigera-operator"],
        }
    }

    /// The service account that calls AWS, and its rights.
    pub fn account(self) -> Option<(&'static str, Preset)> {
        match self {
            Self::ClusterAutoscaler => Some(("cluster-autoscaler", Preset::ClusterAutoscaler)),
            Self::AwsLoadBalancerController => Some(("aws-load-balancer-controller", Preset::LoadBalancerController)),
            Self::CertManager => Some(("cert-manager", Preset::CertManager)),
            Self::Cilium => Some(("cilium-operator", Preset::Cilium)),
            Self::MetricsServer | Self::Calico => None,
        }
    }

    pub fn is_cni(self) -> bool {
        matches!(self, Self::Cilium | Self::Calico)
    }
}

/// A chart with its defaults filled in. Validation leaves none of it empty.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Release {
    pub name: String,
    pub repository: String,
    pub chart: String,
    pub version: String,
    pub namespace: String,
}

impl Chart {
    pub fn release(&self) -> Release {
        let name = self.name.clone().or(self.preset.map(|preset| preset.to_string())).unwrap_or_default();
        let [repository, chart, version, namespace] = self.preset.map_or(["", &name, "", "default"], |it| it.source());
        let or = |given: &Option<String>, default: &str| given.as_deref().unwrap_or(default).to_owned();
        Release {
            repository: or(&self.repository, repository),
            chart: or(&self.chart, chart),
            version: or(&self.version, version),
            namespace: or(&self.namespace, namespace),
            name,
        }
    }

    pub fn comes_before_nodes(&self) -> bool {
        self.before_nodes || self.preset.is_some_and(ChartPreset::is_cni)
    }
}

impl Spec {
    pub fn has_addon(&self, name: &str) -> bool {
        self.all_addons().iter().any(|addon| addon.name == name)
    }

    /// The listed service accounts, then those that chart presets need. Listing one of those replaces it.
    pub fn all_service_accounts(&self) -> Vec<ServiceAccount> {
        let listed = &self.iam.service_accounts;
        let implied = self.kubernetes.charts.iter().filter_map(|chart| {
            let (name, rights) = chart.preset?.account()?;
            let namespace = chart.release().namespace;
            // Chained to the VPC CNI, Cilium makes no call to AWS.
            let needed = rights != Preset::Cilium || !self.has_addon(crate::VPC_CNI);
            (needed && listed.iter().all(|other| other.namespace != namespace || other.name != name)).then(|| {
                let (presets, iam) = ([rights].into(), Policies::default());
                ServiceAccount { name: name.into(), namespace, pod_identity: false, presets, iam }
            })
        });
        listed.iter().cloned().chain(implied).collect()
    }
}
