//! The VPC and subnets that everything else is placed in.

use std::collections::{BTreeMap, BTreeSet};

use drover_spec::{NodeGroup, Rule, SecurityGroups, Spec};

use crate::{
    facts::Facts,
    kinds::SecurityGroup,
    planner::{Planner, Want},
};

pub struct Network {
    pub vpc: String,
    pub private: BTreeSet<String>,
    pub public: BTreeSet<String>,
    /// The zone of each subnet.
    pub zones: BTreeMap<String, String>,
}

pub fn want(planner: &mut Planner) -> Network {
    Network::existing(planner.inputs.spec, &planner.world.facts)
}

impl Network {
    pub fn existing(spec: &Spec, facts: &Facts) -> Self {
        Self {
            vpc: spec.network.vpc_id.clone().unwrap_or_default(),
            private: spec.network.private_subnets.clone(),
            public: spec.network.public_subnets.clone(),
            zones: facts.subnets.iter().map(|(id, subnet)| (id.clone(), subnet.zone.clone())).collect(),
        }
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
