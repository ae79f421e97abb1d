//! What sets the members of a control plane on EC2 apart from other nodes: they go one at a time, only while the rest
//! are healthy, and before the workers.

use std::{collections::BTreeSet, time::Duration};

use aws_sdk_autoscaling::types::AutoScalingGroup;
use aws_sdk_elasticloadbalancingv2::types::TargetHealthStateEnum as Health;
use drover_cloud::{Aws, CONTROL_PLANE_TAG, Result};
use kube::{Client, api::GetParams, core::Request};

use super::{Group, Machine, Observation, Scene, Unready, Wait};
use crate::targets;

const API_TIMEOUT: Duration = Duration::from_secs(10);

/// Empty unless the cluster's control plane is on EC2.
#[derive(Clone, Debug, Default)]
pub struct ControlPlane {
    /// The groups that hold its members.
    pub groups: BTreeSet<String>,
    /// How many members the spec asks for.
    pub size: usize,
    /// Why no member may be replaced.
    pub fault: Option<String>,
}

impl Scene {
    pub(super) fn runs_control_plane(&self, group: &Group) -> bool {
        self.control_plane.groups.contains(&group.name)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (&Group, &Machine)> {
        let groups = self.groups.iter().filter(|group| self.runs_control_plane(group));
        groups.flat_map(|group| group.machines.iter().map(move |machine| (group, machine)))
    }

    fn other_members(&self, machine: &Machine) -> impl Iterator<Item = (&Group, &Machine)> {
        self.members().filter(move |(_, other)| other.id != machine.id)
    }

    /// Why a replacement for this member may not be brought. One that is on its way is no obstacle.
    pub(super) fn obstacle_to_replacing(&self, group: &Group, machine: &Machine) -> Option<Wait> {
        if let Some(fault) = &self.control_plane.fault {
            return Some(Wait::Blocked(fault.clone()));
        }
        if self.other_members(machine).any(|(_, other)| other.is_leaving()) {
            return Some(Wait::ControlPlane);
        }
        let is_awaited = |own: &Group, other| own.name == group.name && group.is_replacement(other);
        let mut others = self.other_members(machine);
        if let Some((own, ill)) = others.find(|(own, other)| !other.is_ready() && !is_awaited(own, other)) {
            let is_booting = self.now.duration_since(ill.launched) < own.policy.ready_timeout.0;
            let blocked = || Wait::Blocked(format!("the control-plane member `{}` is not healthy", ill.id));
            return Some(if is_booting { Wait::ControlPlane } else { blocked() });
        }
        let (present, size) = (self.members().count(), self.control_plane.size);
        (present < size).then(|| Wait::Blocked(format!("the control plane has {present} of its {size} members")))
    }

    /// Why this member may not be drained or terminated: the control plane must be whole without it.
    pub(super) fn obstacle_to_removing(&self, group: &Group, machine: &Machine) -> Option<Wait> {
        let healthy = self.other_members(machine).filter(|(_, other)| other.is_ready()).count();
        self.obstacle_to_replacing(group, machine).or((healthy < self.control_plane.size).then_some(Wait::Replacement))
    }
}

impl Observation<'_> {
    /// Finds the control plane's groups among `fleets`, and counts a member that fails its check as not Ready.
    pub(super) async fn examine_control_plane(
        &mut self,
        (aws, client): (&Aws, &Client),
        fleets: impl Iterator<Item = &AutoScalingGroup>,
    ) -> Result<()> {
        let (now, is_declared) = (self.scene.now, self.spec.control_plane.health_check.is_some());
        let (mut groups, mut target_groups) = (BTreeSet::new(), BTreeSet::new());
        // The tag, unlike the spec, still tells of a group that is being removed.
        for fleet in fleets.filter(|fleet| fleet.tags().iter().any(|tag| tag.key() == Some(CONTROL_PLANE_TAG))) {
            let group = fleet.auto_scaling_group_name().and_then(|name| self.inventory.fleet(name));
            groups.extend(group.map(|(name, _)| name.to_owned()));
            target_groups.extend(fleet.target_group_arns().iter().cloned());
        }
        if groups.is_empty() {
            return Ok(());
        }

        let targets = targets::read(aws, target_groups.into_iter().collect()).await?;
        let passes = |id: &str| targets.values().flatten().any(|(it, health)| it == id && *health == Health::Healthy);
        let own = self.scene.groups.iter_mut().filter(|group| groups.contains(&group.name));
        for machine in own.flat_map(|group| &mut group.machines) {
            machine.outdated &= is_declared;
            if let Some(node) = machine.node.as_mut().filter(|_| !passes(&machine.id)) {
                node.unready.get_or_insert(Unready { since: now, message: "it fails its health check".into() });
            }
        }
        let fault = match is_declared {
            true => (!is_ready(client).await).then_some("the API's `/readyz` fails"),
            false => Some("members are replaced only once `controlPlane.healthCheck` is declared"),
        };
        let wanted = self.spec.groups().into_iter().filter(|group| group.runs_control_plane());
        let size = wanted.map(|group| usize::from(group.first_size())).sum();
        self.scene.control_plane = ControlPlane { groups, size, fault: fault.map(String::from) };
        Ok(())
    }
}

/// The API server's own verdict, which covers its way to etcd.
async fn is_ready(client: &Client) -> bool {
    let Ok(request) = Request::new("").get("readyz", &GetParams::default()) else { return false };
    matches!(tokio::time::timeout(API_TIMEOUT, client.request_text(request)).await, Ok(Ok(_)))
}
