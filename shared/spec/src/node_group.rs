//! A group of nodes.

use std::collections::BTreeSet;

use itertools::iproduct;

use crate::{
    AdditionalVolume, AmiFamily, Boot, CapacityReservation, CpuCredits, CpuOptions, Drain, Duration, Freeform,
    GroupRole, GroupRotation, ImageLookup, Match, MetadataOptions, NetworkInterface, Pairs, Placement, Policies,
    SecurityGroups, Ssh, VolumeType, choice, forms, section,
};

/// The label that names a node's group. Unlike EKS's own, it stays the same when the group is replaced.
pub const GROUP_LABEL: &str = "drover.dev/group";

section! {
    /// Nodes that are made alike and scale together.
    pub struct NodeGroup {
        /// The group's name. Nodes carry it in the label `drover.dev/group`.
        #[schemars(with = "forms::GroupName")]
        pub name: String,
        /// For an `existing` cluster: the groups that this entry is for. By default, the one of its name.
        pub r#match: Option<Match>,
        #[serde(default, rename = "type")]
        pub kind: GroupKind,
        pub role: Option<GroupRole>,
        /// Instance types of one architecture, in order of preference.
        #[schemars(with = "Vec<forms::InstanceType>", length(min = 1, max = 20))]
        pub instance_types: Vec<String>,
        /// Uses spot instances.
        #[serde(default)]
        pub spot: bool,
        /// The fewest nodes.
        #[schemars(range(max = 10000))]
        pub min_size: u16,
        /// The most nodes. Lowering it below the live size drains the excess first.
        #[schemars(range(min = 1, max = 10000))]
        pub max_size: u16,
        /// The size at creation; after that the autoscaler owns it. By default `minSize`.
        pub initial_size: Option<u16>,
        /// Holds the group at this size, for clusters with no autoscaler.
        pub size: Option<u16>,
        /// Lets cluster-autoscaler discover the group and scale it from zero. It has no say over a group with `size`.
        #[serde(default = "crate::yes")]
        pub autoscaling: bool,
        /// Labels for the nodes.
        #[serde(default)]
        pub labels: Pairs,
        /// Taints for the nodes.
        #[serde(default)]
        #[schemars(length(max = 50))]
        pub taints: Vec<Taint>,
        /// Tags for the group and its instances. Changing them replaces no node.
        #[serde(default)]
        pub tags: Pairs,

        /// No node grows older than this, such as `7d`.
        pub max_lifetime: Option<Duration>,
        #[serde(default)]
        pub rotation: GroupRotation,
        #[serde(default)]
        pub drain: Drain,

        /// Places nodes in the private subnets; `false` uses the public ones.
        #[serde(default = "crate::yes")]
        pub private_networking: bool,
        /// Places nodes in these subnets instead.
        #[serde(default)]
        #[schemars(with = "BTreeSet<forms::SubnetId>")]
        pub subnets: BTreeSet<String>,
        /// Keeps only the subnets in these zones.
        #[serde(default)]
        #[schemars(with = "BTreeSet<forms::Zone>")]
        pub availability_zones: BTreeSet<String>,
        /// Makes a group `<name>-<zone>` for each of `availabilityZones`, each with these sizes.
        #[serde(default)]
        pub per_zone: bool,
        /// Makes a group `<name>-<type>` for each of `instanceTypes`, each with these sizes.
        #[serde(default)]
        pub per_instance_type: bool,
        #[serde(default)]
        pub security_groups: SecurityGroups,
        /// Attaches the security group that EKS makes. Without it, your own groups must let the nodes join.
        #[serde(default = "crate::yes")]
        pub attach_cluster_security_group: bool,
        pub ssh: Option<Ssh>,

        /// An existing role for the nodes, one of the stack's `PassableRoles`.
        #[serde(rename = "roleARN")]
        #[schemars(with = "Option<forms::RoleArn>")]
        pub role_arn: Option<String>,
        #[serde(default)]
        pub iam: Policies,

        #[serde(default)]
        pub ami_family: AmiFamily,
        /// An image of that family to use. By default, the latest at creation and at each upgrade.
        #[schemars(with = "Option<forms::ImageId>")]
        pub ami: Option<String>,
        pub image: Option<ImageLookup>,
        pub boot: Option<Boot>,
        /// Pins the release of EKS's own image, such as `1.34.1-20261201`. Managed groups only.
        pub release_version: Option<String>,
        /// Replaces the nodes whenever AWS publishes a newer image.
        #[serde(default)]
        pub follow_latest_image: bool,
        /// Commands to run before the kubelet starts: Bash, or PowerShell on Windows. Not on Bottlerocket.
        #[serde(default)]
        pub pre_bootstrap_commands: Vec<String>,
        /// Commands to run once the kubelet has started. Not on Bottlerocket, nor on managed Windows with EKS's image.
        #[serde(default)]
        pub post_bootstrap_commands: Vec<String>,
        /// Has each node read a Docker `config.json` from the secret `drover-registries/<stack>/<this name>` in Secrets
        /// Manager as it boots. Amazon Linux only.
        #[schemars(with = "Option<forms::ClusterName>")]
        pub registry_credentials: Option<String>,
        /// The most pods on a node. Not on managed Windows with EKS's image.
        #[schemars(range(min = 1))]
        pub max_pods_per_node: Option<u16>,
        /// Fields of the kubelet's configuration file. Amazon Linux only.
        pub kubelet_extra_config: Option<Freeform>,
        /// What goes under `settings` in Bottlerocket's configuration.
        pub bottlerocket_settings: Option<Freeform>,
        /// The whole user data, for an image that boots its own way. Drover fills in `{{clusterName}}`, `{{endpoint}}`,
        /// `{{certificateAuthority}}`, `{{serviceCIDR}}` and `{{kubeletFlags}}`. It needs `ami` or `type: asg`.
        pub user_data_template: Option<String>,

        /// The size in GiB of the disk that holds containers.
        #[serde(default = "default_volume_size")]
        #[schemars(range(min = 1))]
        pub volume_size: u16,
        #[serde(default)]
        pub volume_type: VolumeType,
        /// The container disk's I/O operations a second, for `gp3`, `io1` and `io2`.
        #[serde(rename = "volumeIOPS")]
        #[schemars(range(min = 100, max = 256000))]
        pub volume_iops: Option<i32>,
        /// The container disk's throughput in MiB/s, for `gp3`.
        #[schemars(range(min = 125, max = 2000))]
        pub volume_throughput: Option<i32>,
        /// Encrypts the group's disks.
        #[serde(default = "crate::yes")]
        pub volume_encrypted: bool,
        /// The key for the group's disks, which Auto Scaling must be allowed to use. By default, the account's.
        #[serde(rename = "volumeKmsKeyID")]
        #[schemars(with = "Option<forms::KeyArn>")]
        pub volume_kms_key_id: Option<String>,
        /// Further devices.
        #[serde(default)]
        pub additional_volumes: Vec<AdditionalVolume>,
        /// Turns EBS optimisation on or off, where the instance type leaves a choice.
        pub ebs_optimized: Option<bool>,

        /// Sends CloudWatch metrics every minute, at a charge.
        #[serde(default)]
        pub enable_detailed_monitoring: bool,
        #[serde(default)]
        pub metadata_options: MetadataOptions,
        pub capacity_reservation: Option<CapacityReservation>,
        pub cpu_options: Option<CpuOptions>,
        pub cpu_credits: Option<CpuCredits>,
        /// Enables Nitro Enclaves.
        #[serde(default)]
        pub enclave_enabled: bool,
        pub placement: Option<Placement>,
        /// The instances' network interfaces, the primary one first. Each gets the group's security groups.
        #[serde(default)]
        pub network_interfaces: Vec<NetworkInterface>,
        /// License Manager configurations.
        #[serde(default, rename = "licenseARNs")]
        pub license_arns: BTreeSet<String>,
        /// A kernel for a paravirtual image.
        #[serde(rename = "kernelID")]
        pub kernel_id: Option<String>,
        /// A RAM disk for a paravirtual image.
        #[serde(rename = "ramDiskID")]
        pub ram_disk_id: Option<String>,
        /// Refuses termination through EC2. Auto Scaling, and so Drover, can still terminate. Not with spot.
        #[serde(default)]
        pub disable_api_termination: bool,

        pub instances_distribution: Option<InstancesDistribution>,
        /// Auto Scaling processes to suspend. `asg` groups only.
        #[serde(default)]
        pub asg_suspend_processes: BTreeSet<Process>,
        /// Target groups to register the instances with. `asg` groups only.
        #[serde(default, rename = "targetGroupARNs")]
        #[schemars(with = "BTreeSet<forms::TargetGroupArn>", length(max = 10))]
        pub target_group_arns: BTreeSet<String>,
    }
}

fn default_volume_size() -> u16 {
    80
}

impl NodeGroup {
    /// The groups that this entry stands for.
    pub fn fan_out(&self) -> Vec<Self> {
        fn each<'a>(on: bool, items: impl IntoIterator<Item = &'a String>) -> Vec<Option<&'a String>> {
            if on { items.into_iter().map(Some).collect() } else { vec![None] }
        }
        let types = each(self.per_instance_type, &self.instance_types);
        iproduct!(types, each(self.per_zone, &self.availability_zones))
            .map(|(instance_type, zone)| {
                let mut group = Self { per_zone: false, per_instance_type: false, ..self.clone() };
                if let Some(instance_type) = instance_type {
                    group.name = format!("{}-{}", group.name, instance_type.replace('.', "-"));
                    group.instance_types = vec![instance_type.clone()];
                }
                if let Some(zone) = zone {
                    group.name = format!("{}-{zone}", group.name);
                    group.availability_zones = [zone.clone()].into();
                }
                group
            })
            .collect()
    }

    /// The labels of its nodes: the spec's, and the one that names the group.
    pub fn node_labels(&self) -> Pairs {
        self.labels.clone().into_iter().chain([(GROUP_LABEL.into(), self.name.clone())]).collect()
    }

    /// The size of a new group.
    pub fn first_size(&self) -> u16 {
        self.size.or(self.initial_size).unwrap_or(self.min_size)
    }

    /// Whether EKS supplies the image and joins the nodes, leaving Drover's user data only what is extra.
    pub fn eks_bootstraps(&self) -> bool {
        self.kind == GroupKind::Managed && self.ami.is_none()
    }
}

choice! {
    /// `managed` is an EKS managed node group; `asg` is a plain Auto Scaling group.
    #[derive(Default)]
    #[serde(rename_all = "lowercase")]
    pub enum GroupKind {
        #[default]
        Managed,
        Asg,
    }
}

section! {
    /// Keeps away pods that do not tolerate it.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Taint {
        /// The taint's key.
        pub key: String,
        /// Its value.
        #[serde(default)]
        pub value: String,
        pub effect: Effect,
    }
}

impl std::fmt::Display for Taint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}:{}", self.key, self.value, self.effect)
    }
}

choice! {
    /// What the taint does to those pods.
    pub enum Effect {
        NoSchedule,
        PreferNoSchedule,
        NoExecute,
    }
}

section! {
    /// The mix of on-demand and spot instances. `asg` groups with `spot` only.
    #[derive(Default)]
    #[serde(default)]
    pub struct InstancesDistribution {
        /// How many of the first nodes are on demand.
        pub on_demand_base_capacity: u16,
        /// The share of the rest that is on demand.
        #[schemars(range(max = 100))]
        pub on_demand_percentage_above_base_capacity: u8,
        pub spot_allocation_strategy: SpotStrategy,
        /// The most to pay for an instance, in USD an hour. By default, the on-demand price.
        pub max_price: Option<String>,
        /// Lets Auto Scaling launch replacements on rebalance advice, in place of Drover.
        pub capacity_rebalance: bool,
    }
}

choice! {
    /// How Auto Scaling chooses spot pools.
    #[derive(Default)]
    #[serde(rename_all = "kebab-case")]
    pub enum SpotStrategy {
        #[default]
        PriceCapacityOptimized,
        CapacityOptimized,
        CapacityOptimizedPrioritized,
        LowestPrice,
    }
}

choice! {
    // `Launch` and `Terminate` are missing on purpose: without them no node could be replaced.
    pub enum Process {
        AddToLoadBalancer,
        AlarmNotification,
        AZRebalance,
        HealthCheck,
        InstanceRefresh,
        ReplaceUnhealthy,
        ScheduledActions,
    }
}
