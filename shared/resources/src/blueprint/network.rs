//! The VPC and subnets that everything else is placed in.

use std::collections::{BTreeMap, BTreeSet};

use drover_spec::{NodeGroup, Rule, SecurityGroups, Spec};

use crate::{
    facts::Facts,
    kinds::{ClusterGroupTags, SecurityGroup, SubnetTags},
    planner::{Planner, Ref, Want},
};

#[derive(Default)]
pub struct Network {
    pub vpc: String,
    pub private: BTreeSet<String>,
    pub public: BTreeSet<String>,
    /// The zone of each subnet.
    pub zones: BTreeMap<String, String>,
    /// What nodes need to reach AWS and registries. The control plane needs none of it.
    pub routes: Vec<Ref>,
}

pub fn want(planner: &mut Planner) -> Network {
    let spec = planner.inputs.spec;
    for live in planner.world.ours::<ClusterGroupTags>() {
        // EKS names the group by that tag.
        let tags = spec.metadata.tags.clone().into_iter().filter(|(key, _)| key != "Name").collect();
        planner.want(Want::new(&live.name, ClusterGroupTags { tags }));
    }
    if let Some(range) = spec.network.cidr {
        return super::vpc::want(planner, range);
    }
    let network = Network::existing(spec, &planner.world.facts);
    if spec.network.tag_subnets {
        for subnet in network.private.iter().chain(&network.public) {
            let tags = SubnetTags::for_discovery(planner.owner(), network.public.contains(subnet));
            planner.want(Want::new(subnet, SubnetTags { tags }));
        }
    }
    network
}

impl Network {
    pub fn existing(spec: &Spec, facts: &Facts) -> Self {
        Self {
            vpc: spec.network.vpc_id.clone().unwrap_or_default(),
            private: spec.network.private_subnets.clone(),
            public: spec.network.public_subnets.clone(),
            zones: facts.subnets.iter().map(|(id, subnet)| (id.clone(), subnet.zone.clone())).collect(),
            routes: Vec::new(),
        }
    }

    /// The shape of a VPC that is yet to be built, with each zone standing for its subnets.
    pub fn sketch(zones: &[String]) -> Self {
        let subnets: BTreeSet<String> = zones.iter().cloned().collect();
        let zones = zones.iter().map(|zone| (zone.clone(), zone.clone())).collect();
        Self { private: subnets.clone(), public: subnets, zones, ..Self::default() }
    }

    pub fn control_plane_subnets(&self, chosen: &BTreeSet<String>) -> BTreeSet<String> {
        [chosen, &self.private, &self.public]
            .into_iter()
            .find(|subnets| !subnets.is_empty())
            .cloned()
            .unwrap_or_default()
    }

    pub fn group_subnets(&self, group: &NodeGroup) -> BTreeSet<String> {
        let offered = match (group.subnets.is_empty(), group.private_networking) {
            (false, _) => &group.subnets,
            (true, true) => &self.private,
            (true, false) => &self.public,
        };
        let zones = &group.availability_zones;
        let in_zones =
            |subnet: &&String| zones.is_empty() || self.zones.get(*subnet).is_some_and(|zone| zones.contains(zone));
        offered.iter().filter(in_zones).cloned().collect()
    }

    /// The groups to attach for one section of the spec, with one of ours if there is any rule for it to hold.
    pub fn security_groups(
        &self,
        planner: &mut Planner,
        name: &str,
        section: &SecurityGroups,
        more: Option<Rule>,
    ) -> BTreeSet<String> {
        let rules: Vec<Rule> = section.rules.iter().cloned().chain(more).collect();
        let own = (!rules.is_empty()).then(|| planner.want(Want::new(name, SecurityGroup::new(&self.vpc, &rules))).id);
        section.attach_ids.iter().cloned().chain(own).collect()
    }
}
