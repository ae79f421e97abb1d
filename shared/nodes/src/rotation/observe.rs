//! Reads the present into a [`Scene`].

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{self, AutoScalingGroup};
use drover_cloud::{Aws, Result};
use drover_spec::{NodeGroup, Spec};
use drover_store::{Inventory, Record, Selection, Store};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use kube::{Client, ResourceExt};

use super::{Fleet, Group, Hold, Machine, NodeState, Scene};
use crate::{
    Causes, Folder, Ledger,
    cluster::{self, Nodes},
    fleets,
    instances::{self, Instance, State},
};

/// How long `drover rotate --cancel` keeps the causes that it cannot remove from starting again.
const CANCEL_HOLD: SignedDuration = SignedDuration::from_hours(1);

/// A cluster's machines as AWS, Kubernetes and our records have them.
pub struct Observation<'a> {
    pub spec: &'a Spec,
    pub inventory: &'a Inventory,
    pub causes: Folder<Causes>,
    pub instances: BTreeMap<String, Instance>,
    pub nodes: Nodes,
    /// It has no pods until [`Observation::survey`] adds them.
    pub scene: Scene,
}

impl<'a> Observation<'a> {
    pub async fn read(
        (aws, store, client): (&Aws, &Store, &Client),
        (record, spec): (&Record, &'a Spec),
        inventory: &'a Inventory,
        ledger: &Ledger,
    ) -> Result<Self> {
        let now = Timestamp::now();
        let names = inventory.groups.values().flat_map(|group| group.fleets()).map(|it| it.auto_scaling_group.as_str());
        let (live, causes, nodes, pause) = tokio::try_join!(
            fleets::describe(aws, names),
            Folder::<Causes>::load(store, spec.name()),
            cluster::nodes(client),
            record.active_pause(store, now),
        )?;
        let members = live.values().flat_map(|fleet| fleet.instances()).filter_map(|instance| instance.instance_id());
        let failures = try_join_all(live.values().map(|fleet| fleets::launch_failure(aws, fleet)));
        let (instances, failures) =
            tokio::try_join!(instances::by_id(aws, members.chain(causes.iter().map(|it| it.0))), failures)?;

        let hold = match () {
            () if record.ending.is_some() => Some(Hold::Cancelled),
            () if pause.is_some() => Some(Hold::Paused),
            () if inventory.upgrading => Some(Hold::Updating),
            () => is_cancelled(record, now).then_some(Hold::Cancelled),
        };
        let scene = Scene {
            now,
            hold,
            budget: spec.rotation.budget,
            groups: Vec::new(),
            room: Default::default(),
            control_plane: Default::default(),
        };
        let mut observation = Self { spec, inventory, causes, instances, nodes, scene };
        let found =
            live.iter().zip(failures).map(|((name, fleet), failure)| (name.as_str(), (fleet, failure))).collect();
        let settings = inventory.settings(spec);
        for name in inventory.groups.keys() {
            let group = observation.group(name, settings.iter().find(|it| it.name == *name), &found, ledger);
            observation.scene.groups.extend(group.map(|group| with_requests(group, record)));
        }
        observation.examine_control_plane((aws, client), live.values()).await?;
        Ok(observation)
    }

    /// Nothing while the spec, the inventory and AWS disagree on whether the group exists.
    fn group(
        &self,
        name: &str,
        settings: Option<&NodeGroup>,
        live: &BTreeMap<&str, (&AutoScalingGroup, Option<String>)>,
        ledger: &Ledger,
    ) -> Option<Group> {
        let known = &self.inventory.groups[name];
        let mut group = Group {
            name: name.into(),
            max_lifetime: settings.and_then(|it| it.max_lifetime).map(|lifetime| lifetime.0),
            job_timeout: settings.map(|it| it.drain.job_timeout.0).unwrap_or_default(),
            policy: settings.map(|it| it.rotation.clone()).unwrap_or_default(),
            updating: false,
            min: settings.map_or(0, |it| it.size.unwrap_or(it.min_size).into()),
            max: settings.map_or(0, |it| it.size.unwrap_or(it.max_size).into()),
            surge: ledger.surge(name),
            since: ledger.since(name),
            damped_until: ledger.damped_until(name),
            fleets: Vec::new(),
            machines: Vec::new(),
        };
        for fleet in known.fleets() {
            let Some((found, launch_failure)) = live.get(fleet.auto_scaling_group.as_str()) else { continue };
            let current = known.current.as_ref() == Some(fleet);
            group.fleets.push(Fleet {
                name: fleet.auto_scaling_group.clone(),
                current,
                min: found.min_size.unwrap_or(0),
                desired: found.desired_capacity.unwrap_or(0),
                rebalances: found.capacity_rebalance == Some(true),
                launch_failure: launch_failure.clone(),
            });
            for member in found.instances().iter().filter(|it| !fleets::is_on_standby(it)) {
                let version = member.launch_template().and_then(|template| template.version.as_ref());
                let outdated = !current || fleet.template_version.as_ref().is_some_and(|it| Some(it) != version);
                group.machines.extend(self.machine(member, &fleet.auto_scaling_group, outdated));
            }
        }
        (settings.is_some() == known.current.is_some() && settings.is_some() == group.current().is_some())
            .then_some(group)
    }

    fn machine(&self, member: &types::Instance, fleet: &str, outdated: bool) -> Option<Machine> {
        let id = member.instance_id()?;
        let (instance, now) = (self.instances.get(id), self.scene.now);
        let mut causes = self.causes.get(id).cloned().unwrap_or_default();
        causes.fleet = Some(fleet.into());
        causes.lapse(now);
        let terminating = fleets::is_leaving(member);
        causes.refute(now, instance.is_some_and(|it| it.state == State::Up), terminating);
        let node = self.nodes.get(id);
        Some(Machine {
            id: id.into(),
            fleet: fleet.into(),
            zone: member.availability_zone()?.into(),
            launched: instance.map_or(now, |instance| instance.launched),
            terminating,
            outdated,
            requested: false,
            causes,
            node: node.map(|it| NodeState {
                name: it.name_any(),
                unready: cluster::unready(it),
                ..NodeState::default()
            }),
        })
    }
}

/// A later request or upload ends the hold early.
fn is_cancelled(record: &Record, now: Timestamp) -> bool {
    let uploaded = record.accepted.as_ref().map(|accepted| accepted.upload.uploaded_at);
    record.rotations.is_empty() && record.cancelled_at.is_some_and(|at| now < at + CANCEL_HOLD && uploaded <= Some(at))
}

fn with_requests(mut group: Group, record: &Record) -> Group {
    for machine in &mut group.machines {
        // Launch times are in whole seconds, and a replacement must never look older than its request.
        let mut later = record.rotations.iter().filter(|request| machine.launched.as_second() < request.at.as_second());
        machine.requested = later.any(|request| match &request.nodes {
            Selection::All => true,
            Selection::Group(name) => *name == group.name,
            Selection::Node(name) => {
                *name == machine.id || machine.node.as_ref().is_some_and(|node| node.name == *name)
            }
        });
    }
    group
}
