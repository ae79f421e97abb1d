//! A security group and all its rules. On EKS it never carries the `kubernetes.io/cluster` tag: load balancer
//! controllers need exactly one such group on a node, and that is EKS's.

use std::{collections::BTreeMap, fmt};

use aws_sdk_ec2::types::{
    IpPermission, IpRange, Ipv6Range, PrefixListId, ResourceType, SecurityGroupRule, UserIdGroupPair,
};
use drover_cloud::{Error, Result, ResultExt};
use drover_spec::{Direction, Pairs, Protocol, Rule};
use itertools::Itertools;

use super::{ec2, listed};
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct SecurityGroup {
    pub vpc: String,
    /// Each permission, with its description.
    pub rules: BTreeMap<Permission, String>,
}

/// One rule as EC2 stores it, with a single peer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    egress: bool,
    protocol: String,
    ports: (i32, i32),
    /// A range, a security group, a prefix list or `self`.
    peer: String,
}

const ITSELF: &str = "self";
const EVERY_PORT: (i32, i32) = (-1, -1);

impl SecurityGroup {
    pub fn new(vpc: &str, rules: &[Rule]) -> Self {
        let permissions = rules.iter().flat_map(|rule| {
            let ranges = rule.cidrs.iter().map(|range| range.trunc().to_string());
            let named = rule.security_group_ids.iter().chain(&rule.prefix_list_ids).cloned();
            ranges.chain(named).chain(rule.itself.then(|| ITSELF.into())).map(|peer| {
                let protocol = if rule.protocol == Protocol::All { "-1".into() } else { rule.protocol.to_string() };
                let ports = rule.ports.map_or(EVERY_PORT, |ports| (ports.from.into(), ports.to.into()));
                (
                    Permission { egress: rule.direction == Direction::Egress, protocol, ports, peer },
                    rule.description.clone(),
                )
            })
        });
        Self { vpc: vpc.into(), rules: permissions.collect() }
    }
}

impl Permission {
    fn of(rule: &SecurityGroupRule) -> Self {
        let group = rule.referenced_group_info().and_then(|group| group.group_id());
        let group = group.map(|group| if Some(group) == rule.group_id() { ITSELF } else { group });
        Self {
            egress: rule.is_egress.unwrap_or_default(),
            protocol: rule
                .ip_protocol()
                .map(|protocol| if protocol == "58" { "icmpv6" } else { protocol })
                .unwrap_or_default()
                .into(),
            ports: rule.from_port.zip(rule.to_port).unwrap_or(EVERY_PORT),
            peer: rule.cidr_ipv4().or(rule.cidr_ipv6()).or(rule.prefix_list_id()).or(group).unwrap_or_default().into(),
        }
    }

    fn request(&self, group: &str, description: &str) -> IpPermission {
        let description = (!description.is_empty()).then(|| description.to_owned());
        let ports = (self.protocol != "-1").then_some(self.ports).unzip();
        let permission =
            IpPermission::builder().ip_protocol(&self.protocol).set_from_port(ports.0).set_to_port(ports.1);
        match if self.peer == ITSELF { group } else { &self.peer } {
            id if id.starts_with("sg-") => permission
                .user_id_group_pairs(UserIdGroupPair::builder().group_id(id).set_description(description).build()),
            id if id.starts_with("pl-") => permission
                .prefix_list_ids(PrefixListId::builder().prefix_list_id(id).set_description(description).build()),
            range if range.contains(':') => {
                permission.ipv6_ranges(Ipv6Range::builder().cidr_ipv6(range).set_description(description).build())
            }
            range => permission.ip_ranges(IpRange::builder().cidr_ip(range).set_description(description).build()),
        }
        .build()
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.protocol == "-1" { "all" } else { &self.protocol })?;
        match self.ports {
            EVERY_PORT => {}
            (from, to) if from == to => write!(f, " {from}")?,
            (from, to) => write!(f, " {from}-{to}")?,
        }
        write!(f, " {} {}", if self.egress { "to" } else { "from" }, self.peer)
    }
}

impl Kind for SecurityGroup {
    const NAME: &'static str = "security-group";
    /// The ID of each rule.
    type Extra = BTreeMap<Permission, String>;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let request = scope.aws.ec2().describe_security_groups().set_filters(ec2::owned_by(scope.owner));
        let mut groups = request.into_paginator().items().send().try_collect().await?;
        // EKS's own group is never ours, even if a tool has copied the cluster's tags to it.
        groups.retain(|group| !ec2::pairs(group.tags()).contains_key("aws:eks:cluster-name"));
        if groups.is_empty() {
            return Ok(Vec::new());
        }
        let of_these = ec2::filter("group-id", groups.iter().filter_map(|group| group.group_id()));
        let request = scope.aws.ec2().describe_security_group_rules().filters(of_these);
        let rules = request.into_paginator().items().send().try_collect().await?;
        let live = groups.iter().map(|group| {
            let each = |value: fn(&SecurityGroupRule) -> Option<&str>| {
                let own = rules.iter().filter(|rule| rule.group_id == group.group_id);
                own.map(|rule| (Permission::of(rule), value(rule).unwrap_or_default().to_owned())).collect()
            };
            let state =
                Self { vpc: group.vpc_id().unwrap_or_default().into(), rules: each(SecurityGroupRule::description) };
            scope.live(
                group.group_id().unwrap_or_default(),
                ec2::pairs(group.tags()),
                state,
                each(SecurityGroupRule::security_group_rule_id),
            )
        });
        Ok(live.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { vpc, rules } = self;
        let lines = rules
            .iter()
            .map(|(rule, text)| if text.is_empty() { rule.to_string() } else { format!("{rule} ({text})") });
        vec![Field::new("vpc", vpc).recreates(), Field::new("rules", &lines.collect_vec())]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        self.rules.keys().map(|rule| &rule.peer).chain([&self.vpc]).cloned().collect()
    }

    // The rules follow as an update, once EC2 shows the group with the egress rule that it adds by itself.
    async fn create(&self, scope: &Scope<'_>, name: &str, tags: &Pairs) -> Result<()> {
        (scope.aws.ec2().create_security_group().vpc_id(&self.vpc))
            // EC2 refuses names that start with `sg-`, as a cluster's might.
            .group_name(format!("drover-{}", scope.owner.aws_name(name)))
            .description(format!("Made by Drover for the cluster {}", scope.cluster_name()))
            .tag_specifications(ec2::tag_on_create(ResourceType::SecurityGroup, tags))
            .send()
            .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let (client, group, present) = (scope.aws.ec2(), &live.id, &live.state.rules);
        for egress in [false, true] {
            let requests = |picks: &dyn Fn(Option<&String>, &String) -> bool| {
                let picked =
                    self.rules.iter().filter(|(rule, text)| rule.egress == egress && picks(present.get(*rule), text));
                listed(picked.map(|(rule, text)| rule.request(group, text)))
            };
            let added = requests(&|present, _| present.is_none());
            let described = requests(&|present, text| present.is_some_and(|present| present != text));
            let dropped =
                live.extra.iter().filter(|(rule, _)| rule.egress == egress && !self.rules.contains_key(*rule));
            let dropped = listed(dropped.map(|(_, id)| id.clone()));
            // Additions come first, so that traffic which both the old and the new rules allow never stops.
            match added {
                None => {}
                rules if egress => drop(
                    client.authorize_security_group_egress().group_id(group).set_ip_permissions(rules).send().await?,
                ),
                rules => drop(
                    client.authorize_security_group_ingress().group_id(group).set_ip_permissions(rules).send().await?,
                ),
            }
            match described {
                None => {}
                rules if egress => drop(
                    client
                        .update_security_group_rule_descriptions_egress()
                        .group_id(group)
                        .set_ip_permissions(rules)
                        .send()
                        .await?,
                ),
                rules => drop(
                    client
                        .update_security_group_rule_descriptions_ingress()
                        .group_id(group)
                        .set_ip_permissions(rules)
                        .send()
                        .await?,
                ),
            }
            match dropped {
                None => {}
                ids if egress => drop(
                    client
                        .revoke_security_group_egress()
                        .group_id(group)
                        .set_security_group_rule_ids(ids)
                        .send()
                        .await
                        .found()?,
                ),
                ids => drop(
                    client
                        .revoke_security_group_ingress()
                        .group_id(group)
                        .set_security_group_rule_ids(ids)
                        .send()
                        .await
                        .found()?,
                ),
            }
        }
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let deleted = scope.aws.ec2().delete_security_group().group_id(&live.id).send().await;
        if deleted.unless(|error| error.is("DependencyViolation"))?.is_some() {
            return Ok(());
        }
        // EC2 does not say what the dependency is.
        let request = scope.aws.ec2().describe_network_interfaces().filters(ec2::filter("group-id", [&live.id]));
        let interfaces = request.into_paginator().items().send().try_collect().await?;
        let users = interfaces.iter().filter_map(|interface| interface.network_interface_id()).take(5).join(", ");
        Err(Error::passing(format!(
            "it is still used by {}",
            if users.is_empty() { "a rule of another group" } else { &users }
        )))
    }
}
