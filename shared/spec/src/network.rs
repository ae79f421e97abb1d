//! The VPC, and the rules of security groups.

use std::{collections::BTreeSet, fmt, str::FromStr};

use ipnet::{IpNet, Ipv4Net};

use crate::{as_text, choice, forms, section};

section! {
    /// An existing VPC (`vpcId` and subnets), or one that Drover builds (`cidr` and zones).
    pub struct Network {
        /// An existing VPC. It cannot change.
        #[schemars(with = "Option<forms::VpcId>")]
        pub vpc_id: Option<String>,
        /// The existing VPC's private subnets, in two zones or more.
        #[serde(default)]
        #[schemars(with = "BTreeSet<forms::SubnetId>")]
        pub private_subnets: BTreeSet<String>,
        /// The existing VPC's public subnets, for load balancers and for groups with `privateNetworking: false`.
        #[serde(default)]
        #[schemars(with = "BTreeSet<forms::SubnetId>")]
        pub public_subnets: BTreeSet<String>,
        /// Tags those subnets so that load balancer controllers find them.
        #[serde(default)]
        pub tag_subnets: bool,
        /// The range of a VPC to build, /16 to /20. It cannot change.
        #[schemars(with = "Option<String>")]
        pub cidr: Option<Ipv4Net>,
        /// Two to six zones for a VPC to build, each with a private and a public subnet. They cannot change.
        #[serde(default)]
        #[schemars(with = "Vec<forms::Zone>")]
        pub availability_zones: Vec<String>,
        /// Shares one NAT gateway among its zones: cheaper, but an outage of that zone cuts off the others.
        #[serde(default)]
        pub single_nat_gateway: bool,
        #[serde(default)]
        pub node_security_groups: SecurityGroups,
    }
}

section! {
    /// Security groups beside the one that EKS makes, which lets the control plane and all nodes reach each other.
    #[derive(Default)]
    #[serde(default)]
    pub struct SecurityGroups {
        /// Existing groups to attach.
        #[serde(rename = "attachIDs")]
        #[schemars(with = "BTreeSet<forms::SecurityGroupId>")]
        pub attach_ids: BTreeSet<String>,
        /// Rules for a group that Drover makes and attaches.
        pub rules: Vec<Rule>,
    }
}

section! {
    /// Traffic to allow, with at least one peer.
    pub struct Rule {
        pub direction: Direction,
        #[serde(default)]
        pub protocol: Protocol,
        /// A port or a range, such as `443` or `1025-65535`. Required for `tcp` and `udp`.
        pub ports: Option<Ports>,
        /// IPv4 and IPv6 ranges.
        #[serde(default)]
        #[schemars(with = "Vec<String>")]
        pub cidrs: Vec<IpNet>,
        /// Other security groups.
        #[serde(default, rename = "securityGroupIDs")]
        #[schemars(with = "Vec<forms::SecurityGroupId>")]
        pub security_group_ids: Vec<String>,
        /// Managed prefix lists.
        #[serde(default, rename = "prefixListIDs")]
        #[schemars(with = "Vec<forms::PrefixListId>")]
        pub prefix_list_ids: Vec<String>,
        /// The members of this same group.
        #[serde(default, rename = "self")]
        pub itself: bool,
        /// Shown with the rule in EC2.
        #[serde(default)]
        #[schemars(with = "forms::RuleDescription")]
        pub description: String,
    }
}

impl Rule {
    /// Admits TCP to one port.
    pub fn inbound(port: u16, description: &str, cidrs: &[IpNet], security_group_ids: &[String]) -> Self {
        Self {
            direction: Direction::Ingress,
            protocol: Protocol::Tcp,
            ports: Some(Ports { from: port, to: port }),
            cidrs: cidrs.into(),
            security_group_ids: security_group_ids.into(),
            prefix_list_ids: Vec::new(),
            itself: false,
            description: description.into(),
        }
    }
}

choice! {
    /// Whether the rule is for traffic that comes in or goes out.
    #[serde(rename_all = "lowercase")]
    pub enum Direction {
        Ingress,
        Egress,
    }
}

choice! {
    /// The IP protocol.
    #[derive(Default)]
    #[serde(rename_all = "lowercase")]
    pub enum Protocol {
        #[default]
        Tcp,
        Udp,
        Icmp,
        Icmpv6,
        All,
    }
}

/// An inclusive range of ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ports {
    pub from: u16,
    pub to: u16,
}

as_text!(Ports);

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, to) = text.split_once('-').unwrap_or((text, text));
        match (from.trim().parse(), to.trim().parse()) {
            (Ok(from), Ok(to)) if from <= to => Ok(Self { from, to }),
            _ => Err(format!("`{text}` is not a port or a rising range such as `1025-65535`")),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.from == self.to { write!(f, "{}", self.from) } else { write!(f, "{}-{}", self.from, self.to) }
    }
}
