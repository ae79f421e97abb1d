//! Which resources a spec stands for. Each part wants its resources after those that they use.

mod access;
mod addons;
mod control_plane;
mod ending;
mod existing;
mod fleets;
mod machines;
pub(crate) mod network;
pub(crate) mod self_hosted;
mod vpc;
pub(crate) mod workloads;

use std::collections::BTreeMap;

use drover_cloud::Stack;
use drover_spec::{Spec, Version};
use drover_store::{End, Memory};
use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::{Plan, World, planner::Planner};

/// All that a plan depends on, besides the world.
pub struct Inputs<'a> {
    pub stack: &'a Stack,
    pub spec: &'a Spec,
    /// Set when the cluster is to be destroyed or released, not tended.
    pub end: Option<End>,
    pub uploaded_at: Timestamp,
    pub memory: &'a Memory,
    /// What rotation has added to each group.
    pub surges: BTreeMap<String, Surge>,
    /// What each of the other functions may do in Kubernetes.
    pub function_rights: BTreeMap<&'static str, Vec<PolicyRule>>,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Surge {
    /// Nodes that rotation added and will take away again.
    pub nodes: i32,
    /// The maximum size that it needs meanwhile.
    pub ceiling: Option<i32>,
}

/// Decides what to do next. It reads nothing but its arguments.
pub fn plan(inputs: &Inputs, world: &World) -> Plan {
    let mut planner = Planner::new(inputs, world);
    match inputs.end {
        Some(end) => ending::order(&mut planner, end),
        None if inputs.spec.is_existing() => existing::want(&mut planner),
        None if inputs.spec.is_self_hosted() => self_hosted::want(&mut planner),
        None => tend(&mut planner),
    }
    let plan = planner.finish();
    if inputs.spec.control_plane.observe_only { existing::only_observe(plan) } else { plan }
}

fn tend(planner: &mut Planner) {
    let network = network::want(planner);
    let cluster = control_plane::want(planner, &network);
    let provider = access::want(planner, &cluster);
    let mut addons = addons::want(planner, provider.as_ref());
    let early = workloads::want_early(planner);
    addons.before_nodes.extend(early.before_nodes.clone());
    let nodes_are_level = fleets::want(planner, &network, &cluster, &addons, None);
    workloads::want_rest(planner, early);
    control_plane::pace_upgrade(planner, &cluster, addons.are_level, nodes_are_level);
}

impl Planner<'_> {
    /// The version that add-ons and nodes should match: the control plane's, which an upgrade moves first.
    fn version(&self) -> Version {
        self.world.cluster().map_or(self.inputs.spec.control_plane.version, |live| live.state.version)
    }

    /// Whether the control plane has yet to reach the spec's version, which the spec's pins are meant for.
    fn is_behind(&self) -> bool {
        self.version() < self.inputs.spec.control_plane.version
    }

    fn output(&mut self, name: impl Into<String>, value: &str) {
        self.plan.outputs.insert(name.into(), value.into());
    }
}
