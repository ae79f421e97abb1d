//! What `reconcile` last saw of a cluster. Only it writes this; the other functions and the command line read it.

use std::collections::{BTreeMap, BTreeSet};

use drover_cloud::Result;
use drover_spec::{NodeGroup, Spec, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Document, Store};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Inventory {
    /// The upload, or the request to end the cluster, that the rest speaks of.
    pub revision: Option<String>,
    pub state: State,
    /// The control plane's live version.
    pub version: Option<Version>,
    /// Whether the functions have their access to Kubernetes.
    pub reachable: bool,
    /// Whether the control plane or its add-ons are being upgraded. Rotation starts nothing new meanwhile.
    pub upgrading: bool,
    /// The node groups that exist, by their name in the spec.
    pub groups: BTreeMap<String, Group>,
    /// Every resource, in the order of the plan.
    pub resources: Vec<Progress>,
    /// Things worth knowing that block nothing.
    pub notes: Vec<String>,
    /// The latest changes that undid someone's edit, oldest first.
    pub repairs: Vec<Repair>,
    /// Endpoint, issuer, roles, keys and the like.
    pub outputs: BTreeMap<String, String>,
    pub memory: Memory,
}

impl Document for Inventory {
    const FORMAT: u32 = 1;
}

impl Inventory {
    pub fn key(cluster: &str) -> String {
        Store::key(cluster, "inventory.json")
    }

    pub async fn load(store: &Store, cluster: &str) -> Result<Self> {
        Ok(store.get(&Self::key(cluster)).await?.unwrap_or_default())
    }

    /// The same, from the bucket's versions if it was deleted.
    pub async fn recover(store: &Store, cluster: &str) -> Result<Self> {
        match store.get(&Self::key(cluster)).await? {
            Some(inventory) => Ok(inventory),
            None => Ok(store.recover(&Self::key(cluster)).await?.unwrap_or_default()),
        }
    }

    /// The settings of each group, under the name that it has here.
    pub fn settings(&self, spec: &Spec) -> Vec<NodeGroup> {
        if !spec.is_existing() {
            return spec.groups();
        }
        let matched = self.groups.iter().filter_map(|(name, group)| {
            let entry = spec.node_groups.iter().find(|entry| Some(&entry.name) == group.entry.as_ref())?;
            Some(NodeGroup { name: name.clone(), ..entry.clone() })
        });
        matched.collect()
    }

    /// The group that an Auto Scaling group serves, if it is one of this cluster's.
    pub fn fleet(&self, auto_scaling_group: &str) -> Option<(&str, &Fleet)> {
        (self.groups.iter())
            .flat_map(|(name, group)| group.fleets().map(move |fleet| (name.as_str(), fleet)))
            .find(|(_, fleet)| fleet.auto_scaling_group == auto_scaling_group)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    #[default]
    Working,
    Settled,
    /// Nothing more can happen until someone acts.
    Blocked,
    Paused,
    Destroyed,
    Released,
}

/// The Auto Scaling groups behind one node group of the spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Group {
    /// Where new nodes come from. Nothing if the spec no longer has the group.
    pub current: Option<Fleet>,
    /// Predecessors, each deleted once it is empty.
    pub retiring: Vec<Fleet>,
    /// The public SSM parameter that holds the ID of the newest image of the group's kind. Nothing for a custom image.
    pub latest_image_parameter: Option<String>,
    /// In an `existing` cluster, the entry of the spec that matched it.
    pub entry: Option<String>,
}

impl Group {
    pub fn fleets(&self) -> impl Iterator<Item = &Fleet> {
        self.current.iter().chain(&self.retiring)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    pub auto_scaling_group: String,
    /// The EKS node group that owns it, if it is managed.
    pub managed_group: Option<String>,
    /// For an `asg` group, the template version that new instances get. Instances of any other are outdated.
    pub template_version: Option<String>,
}

/// Where one resource stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Its kind and name, such as `role/cluster`.
    pub address: String,
    pub stage: Stage,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Waiting,
    Creating,
    Updating,
    Deleting,
    Ready,
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repair {
    pub at: Timestamp,
    pub address: String,
    pub what: String,
}

/// What the planner carries from pass to pass. Losing it changes no running cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Memory {
    /// The Kubernetes version that each unpinned add-on's version was chosen for.
    pub addons_chosen_for: BTreeMap<String, Version>,
    /// The keys of every tag that a spec has set. No other tag is ever removed.
    pub tag_keys: BTreeSet<String>,
    /// When each resource that has not shown up yet was last asked for, since AWS lists new things late.
    pub creating: BTreeMap<String, Timestamp>,
    /// The EKS update that each resource is undergoing. Only its record tells a failure from a success.
    pub updates: BTreeMap<String, String>,
    /// Since when each resource's step has been failing.
    pub failing: BTreeMap<String, Timestamp>,
    /// The revision that the cluster last settled on. A later step under that revision repairs drift.
    pub settled_revision: Option<String>,
    /// The summary of each set of Kubernetes objects as it was last seen, for plans that cannot look.
    pub bundles: BTreeMap<String, BTreeMap<String, String>>,
    /// Likewise, the accounts in `aws-auth`.
    pub mapped_accounts: BTreeSet<String>,
}
