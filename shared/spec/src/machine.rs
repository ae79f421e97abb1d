//! The parts of a node group that describe its instances.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::{choice, forms, section};

choice! {
    /// The operating system. The instance types decide the architecture, and whether the image has GPU drivers.
    #[derive(Default)]
    pub enum AmiFamily {
        #[default]
        AmazonLinux2023,
        Bottlerocket,
        WindowsServer2019CoreContainer,
        WindowsServer2019FullContainer,
        WindowsServer2022CoreContainer,
        WindowsServer2022FullContainer,
        WindowsServer2025CoreContainer,
        WindowsServer2025FullContainer,
    }
}

/// What differs between the families, as far as booting goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    AmazonLinux,
    Bottlerocket,
    Windows { year: u16, edition: &'static str },
}

impl AmiFamily {
    pub fn system(self) -> System {
        let windows = |year, edition| System::Windows { year, edition };
        match self {
            Self::AmazonLinux2023 => System::AmazonLinux,
            Self::Bottlerocket => System::Bottlerocket,
            Self::WindowsServer2019CoreContainer => windows(2019, "Core"),
            Self::WindowsServer2019FullContainer => windows(2019, "Full"),
            Self::WindowsServer2022CoreContainer => windows(2022, "Core"),
            Self::WindowsServer2022FullContainer => windows(2022, "Full"),
            Self::WindowsServer2025CoreContainer => windows(2025, "Core"),
            Self::WindowsServer2025FullContainer => windows(2025, "Full"),
        }
    }

    /// The devices that the family's images boot from. The last one holds containers.
    pub fn own_devices(self) -> &'static [&'static str] {
        match self.system() {
            System::AmazonLinux => &["/dev/xvda"],
            System::Bottlerocket => &["/dev/xvda", "/dev/xvdb"],
            System::Windows { .. } => &["/dev/sda1"],
        }
    }

    pub fn is_windows(self) -> bool {
        matches!(self.system(), System::Windows { .. })
    }
}

choice! {
    /// The EBS volume type.
    #[derive(Default)]
    #[serde(rename_all = "lowercase")]
    pub enum VolumeType {
        #[default]
        Gp3,
        Gp2,
        Io1,
        Io2,
        St1,
        Sc1,
    }
}

section! {
    /// An EBS volume, an instance store (`virtualName`), or a device of the image to leave out (`noDevice`).
    #[derive(Default)]
    pub struct AdditionalVolume {
        /// The device, such as `/dev/xvdf`.
        #[schemars(with = "forms::DeviceName")]
        pub volume_name: String,
        /// The size in GiB.
        #[schemars(range(min = 1))]
        pub volume_size: Option<u16>,
        #[serde(default)]
        pub volume_type: VolumeType,
        /// I/O operations a second.
        #[serde(rename = "volumeIOPS")]
        #[schemars(range(min = 100, max = 256000))]
        pub volume_iops: Option<i32>,
        /// Throughput in MiB/s.
        #[schemars(range(min = 125, max = 2000))]
        pub volume_throughput: Option<i32>,
        /// A snapshot to start from.
        #[serde(rename = "snapshotID")]
        pub snapshot_id: Option<String>,
        /// Keeps the volume when its instance is terminated.
        #[serde(default)]
        pub keep_on_termination: bool,
        /// An instance store, such as `ephemeral0`.
        pub virtual_name: Option<String>,
        /// Leaves out this device of the image.
        #[serde(default)]
        pub no_device: bool,
    }
}

section! {
    /// SSH access to the nodes. It needs at least one source.
    pub struct Ssh {
        /// The name of an EC2 key pair.
        pub public_key_name: String,
        /// Security groups that may connect.
        #[serde(default)]
        #[schemars(with = "Vec<forms::SecurityGroupId>")]
        pub source_security_group_ids: Vec<String>,
        /// Ranges that may connect.
        #[serde(default, rename = "sourceCIDRs")]
        #[schemars(with = "Vec<String>")]
        pub source_cidrs: Vec<IpNet>,
    }
}

section! {
    /// The instance metadata service.
    #[serde(default)]
    pub struct MetadataOptions {
        /// Refuses IMDSv1.
        pub require_tokens: bool,
        /// More than 1 lets pods use the node's role.
        #[schemars(range(min = 1, max = 64))]
        pub hop_limit: u8,
        /// Also serves it over IPv6. It always is in an IPv6 cluster.
        pub ipv6: bool,
    }
}

impl Default for MetadataOptions {
    fn default() -> Self {
        Self { require_tokens: true, hop_limit: 1, ipv6: false }
    }
}

section! {
    /// Which capacity reservations the instances use. Give one of the three.
    pub struct CapacityReservation {
        pub preference: Option<ReservationPreference>,
        /// One reservation.
        pub id: Option<String>,
        /// A resource group of reservations.
        #[serde(rename = "resourceGroupARN")]
        pub resource_group_arn: Option<String>,
    }
}

choice! {
    /// `open` uses any reservation that matches; `none` uses none.
    #[serde(rename_all = "lowercase")]
    pub enum ReservationPreference {
        Open,
        None,
    }
}

section! {
    /// Fewer cores or threads than the instance type has.
    pub struct CpuOptions {
        /// The number of cores.
        #[schemars(range(min = 1))]
        pub core_count: u16,
        /// 1 turns simultaneous multithreading off.
        #[schemars(range(min = 1, max = 2))]
        pub threads_per_core: u8,
    }
}

choice! {
    /// The credit option of burstable instance types.
    #[serde(rename_all = "lowercase")]
    pub enum CpuCredits {
        Standard,
        Unlimited,
    }
}

section! {
    /// Where the instances run.
    pub struct Placement {
        /// A placement group.
        pub group_name: Option<String>,
        /// A partition of that group.
        #[schemars(range(min = 1, max = 7))]
        pub partition_number: Option<u8>,
        pub tenancy: Option<Tenancy>,
        /// A resource group of Dedicated Hosts, which is how Auto Scaling reaches hosts.
        #[serde(rename = "hostResourceGroupARN")]
        pub host_resource_group_arn: Option<String>,
    }
}

choice! {
    /// Whether the hardware is shared with other accounts.
    #[serde(rename_all = "lowercase")]
    pub enum Tenancy {
        Default,
        Dedicated,
        Host,
    }
}

section! {
    /// One network interface.
    #[derive(Default)]
    #[serde(default)]
    pub struct NetworkInterface {
        /// Shown with the interface in EC2.
        pub description: Option<String>,
        /// The network card to attach it to.
        pub network_card_index: Option<u8>,
        /// Makes it an Elastic Fabric Adapter.
        pub efa: bool,
        /// Overrides the subnet's choice of a public address. Only for a lone interface.
        pub associate_public_ip_address: Option<bool>,
        /// Gives it a carrier address in a Wavelength Zone.
        pub associate_carrier_ip_address: Option<bool>,
        /// The number of secondary IPv4 addresses.
        pub ipv4_address_count: Option<u8>,
        /// The number of IPv6 addresses.
        pub ipv6_address_count: Option<u8>,
        /// Further security groups for this interface alone.
        #[serde(rename = "securityGroupIDs")]
        #[schemars(with = "BTreeSet<forms::SecurityGroupId>")]
        pub security_group_ids: BTreeSet<String>,
    }
}
