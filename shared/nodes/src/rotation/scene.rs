//! Everything that the planner knows.

use drover_spec::{Budget, GroupRotation};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::ControlPlane;
use crate::{
    Causes,
    placement::{Room, Tenant},
};

#[derive(Clone, Debug)]
pub struct Scene {
    pub now: Timestamp,
    pub hold: Option<Hold>,
    /// The budget for all groups together.
    pub budget: Option<Budget>,
    pub groups: Vec<Group>,
    pub room: Room,
    pub control_plane: ControlPlane,
}

/// Why rotation stands back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hold {
    /// Drains are called off; the size stays as it is.
    Paused,
    /// Drains are called off and the surge is given back.
    Cancelled,
    /// AWS is changing the cluster. Drains that have begun go on; nothing else is done.
    Updating,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub max_lifetime: Option<SignedDuration>,
    /// How long a drain may wait for jobs to finish.
    pub job_timeout: SignedDuration,
    pub policy: GroupRotation,
    /// EKS is updating one of its fleets.
    pub updating: bool,
    /// The spec's bounds: both the claimed size if it claims one, and both zero if the group was removed.
    pub min: i32,
    pub max: i32,
    /// Units that we added and still owe back. Negative while we owe the group a unit that we took.
    pub surge: i32,
    /// When the present round of replacements began.
    pub since: Option<Timestamp>,
    /// Until when rebalance advice is ignored.
    pub damped_until: Option<Timestamp>,
    pub fleets: Vec<Fleet>,
    pub machines: Vec<Machine>,
}

/// An Auto Scaling group. A node group has one current fleet, unless it was removed, and any number that retire.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub name: String,
    pub current: bool,
    pub min: i32,
    pub desired: i32,
    /// Capacity Rebalancing is on: AWS replaces a machine that gets rebalance advice.
    pub rebalances: bool,
    /// AWS's reason why the fleet is short of machines.
    pub launch_failure: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub id: String,
    pub fleet: String,
    pub zone: String,
    pub launched: Timestamp,
    /// Its fleet has let go of it, and no longer counts it.
    pub terminating: bool,
    /// A machine launched now would differ from it.
    pub outdated: bool,
    /// `drover rotate` asked for it.
    pub requested: bool,
    pub causes: Causes,
    pub node: Option<NodeState>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeState {
    pub name: String,
    pub unready: Option<Unready>,
    /// The pods that a drain has yet to move.
    pub tenants: Vec<Tenant>,
    /// What would stop a drain from finishing.
    pub blocker: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Unready {
    pub since: Timestamp,
    pub message: String,
}

impl Group {
    pub fn desired(&self) -> i32 {
        self.fleets.iter().map(|fleet| fleet.desired).sum()
    }

    /// The surge, less what a minimum raised since has made part of the group.
    pub fn owed(&self) -> i32 {
        self.surge.min((self.desired() - self.min).max(0))
    }

    /// The size that the group ends at. It comes from the live size, so an autoscaler's change is kept.
    pub fn target(&self) -> i32 {
        (self.desired() - self.owed()).min(self.max)
    }

    /// The size that budgets are a share of. A group that shrinks keeps its pace.
    pub fn size(&self) -> i32 {
        self.desired() - self.owed()
    }

    pub fn current(&self) -> Option<&Fleet> {
        self.fleets.iter().find(|fleet| fleet.current)
    }

    pub fn fleet_of(&self, machine: &Machine) -> Option<&Fleet> {
        self.fleets.iter().find(|fleet| fleet.name == machine.fleet)
    }

    pub fn is_replacement(&self, machine: &Machine) -> bool {
        self.since.is_some_and(|since| machine.launched >= since)
    }

    /// Whether a replacement like the next has turned Ready in this round.
    pub fn is_proven(&self) -> bool {
        self.machines.iter().any(|it| self.is_replacement(it) && it.is_ready() && !it.outdated)
    }

    /// Whether the machine fills its place in the group. A replacement must be Ready to. One that was broken before
    /// we began does too, or it would hold up the rotation that might cure it.
    pub fn stands(&self, machine: &Machine) -> bool {
        !machine.is_leaving() && (machine.is_ready() || !self.is_replacement(machine))
    }
}

impl Machine {
    pub fn is_ready(&self) -> bool {
        self.unready_since().is_none()
    }

    /// A machine that never joined has been unready since its launch.
    pub fn unready_since(&self) -> Option<Timestamp> {
        self.node.as_ref().map_or(Some(self.launched), |node| Some(node.unready.as_ref()?.since))
    }

    pub fn is_leaving(&self) -> bool {
        self.terminating || self.causes.drains()
    }

    /// Whether it uses up budget. A machine that is empty and on its way out disturbs nobody.
    pub fn is_disrupted(&self) -> bool {
        self.is_leaving() && self.node.is_some() && !(self.terminating && self.tenants().is_empty())
    }

    pub fn tenants(&self) -> &[Tenant] {
        self.node.as_ref().map_or(&[], |node| &node.tenants)
    }
}
