//! A fleet in memory that carries out plans as AWS and a drain would, and checks each one.

use std::collections::{BTreeMap, BTreeSet};

use drover_nodes::{
    Reason,
    placement::{Host, Tenant, Volumes},
    rotation::{self, Fleet, Group, Machine, NodeState, Plan, Resize, Scene, Unready},
};
use drover_spec::GroupRotation;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

pub const MINUTE: SignedDuration = SignedDuration::from_mins(1);
pub const HOUR: SignedDuration = SignedDuration::from_hours(1);
pub const DAY: SignedDuration = SignedDuration::from_hours(24);
pub const ZONES: [&str; 3] = ["a", "b", "c"];

pub struct World {
    pub scene: Scene,
    pub boot: SignedDuration,
    pub drain: SignedDuration,
    /// New machines never turn Ready.
    pub bad_image: bool,
    /// No machine can be launched.
    pub no_capacity: bool,
    pub plans: Vec<Plan>,
    /// Each machine that rotation marked: when, which and why.
    pub marked: Vec<(Timestamp, String, Reason)>,
    pub launches: usize,
    lemons: BTreeSet<String>,
}

pub fn policy(settings: Value) -> GroupRotation {
    serde_json::from_value(settings).unwrap()
}

/// A pod that asks for `cpu` and has the given extra fields in its spec.
pub fn tenant(name: &str, cpu: &str, mut spec: Value) -> Tenant {
    spec["containers"] = json!([{ "name": "app", "resources": { "requests": { "cpu": cpu } } }]);
    let pod = json!({ "metadata": { "namespace": "shop", "name": name }, "spec": spec });
    Tenant::new(&serde_json::from_value(pod).unwrap(), &Volumes::default())
}

impl World {
    /// Groups of these sizes, all born now, on a Monday at noon.
    pub fn new(sizes: &[i32], settings: Value) -> Self {
        let group = |(index, &size): (usize, &i32)| Group {
            name: format!("group-{index}"),
            max_lifetime: None,
            job_timeout: SignedDuration::ZERO,
            policy: policy(settings.clone()),
            updating: false,
            min: 0,
            max: 100,
            surge: 0,
            since: None,
            damped_until: None,
            fleets: vec![Fleet { name: format!("fleet-{index}"), current: true, desired: size, ..Fleet::default() }],
            machines: Vec::new(),
        };
        let groups = sizes.iter().enumerate().map(group).collect();
        let now = "2027-01-04T12:00:00Z".parse().unwrap();
        let mut world = Self {
            scene: Scene {
                now,
                hold: None,
                budget: None,
                groups,
                room: Default::default(),
                control_plane: Default::default(),
            },
            boot: MINUTE * 2,
            drain: MINUTE,
            bad_image: false,
            no_capacity: false,
            plans: Vec::new(),
            marked: Vec::new(),
            launches: 0,
            lemons: BTreeSet::new(),
        };
        world.advance(SignedDuration::ZERO);
        world.advance(MINUTE * 5);
        world.launches = 0;
        world
    }

    pub fn group(&mut self) -> &mut Group {
        &mut self.scene.groups[0]
    }

    pub fn machines(&mut self) -> &mut Vec<Machine> {
        &mut self.group().machines
    }

    pub fn outdate(&mut self) {
        self.scene.groups.iter_mut().flat_map(|group| &mut group.machines).for_each(|it| it.outdated = true);
    }

    /// Gives the first group an empty successor fleet.
    pub fn succeed(&mut self) {
        self.outdate();
        let fleets = &mut self.group().fleets;
        fleets.iter_mut().for_each(|fleet| (fleet.current, fleet.min) = (false, 0));
        fleets.push(Fleet { name: format!("successor-{}", fleets.len()), current: true, ..Fleet::default() });
    }

    pub fn break_node(&mut self, index: usize) {
        let since = self.scene.now;
        let machine = &mut self.scene.groups[0].machines[index];
        self.lemons.insert(machine.id.clone());
        if let Some(node) = &mut machine.node {
            node.unready = Some(Unready { since, message: "Kubelet stopped posting node status.".into() });
        }
    }

    pub fn serving(&self) -> usize {
        self.scene.groups[0].machines.iter().filter(|it| it.is_ready() && !it.is_leaving()).count()
    }

    /// The distinct things that the first group's machines wait for.
    pub fn waits(&self) -> BTreeSet<String> {
        self.plans[0].waiting.values().map(|(_, wait)| wait.to_string()).collect()
    }

    /// Runs a pass each minute while rotation asks for one, and otherwise each quarter of an hour.
    pub fn run(&mut self, duration: SignedDuration) {
        self.run_checking(duration, |_| {});
    }

    pub fn run_checking(&mut self, duration: SignedDuration, mut check: impl FnMut(&mut Self)) {
        let end = self.scene.now + duration;
        while self.scene.now < end {
            self.pass();
            check(self);
            let is_idle = self.plans.iter().all(|plan| plan.pace == rotation::Pace::Idle && plan.mark.is_empty());
            self.advance(if is_idle { MINUTE * 15 } else { MINUTE }.min(self.scene.now.duration_until(end)));
        }
    }

    pub fn pass(&mut self) {
        let now = self.scene.now;
        self.scene.room = self.scene.groups.iter().flat_map(|group| &group.machines).filter_map(host).collect();
        let before = self.scene.clone();
        self.plans = rotation::plan(&self.scene);
        for (group, plan) in self.scene.groups.iter_mut().zip(&self.plans) {
            (group.surge, group.damped_until) = (group.owed(), plan.damped_until);
            for machine in &mut group.machines {
                if plan.withdraw.contains(&machine.id) {
                    machine.causes.withdraw_rotation();
                }
                if let Some((id, eviction)) = plan.mark.iter().find(|(id, _)| *id == machine.id)
                    && machine.causes.rotation.replace(*eviction).is_none()
                {
                    self.marked.push((now, id.clone(), eviction.reason));
                }
            }
            plan.resize.iter().for_each(|step| resize(group, step, now));
            group.since = group.since.filter(|_| !plan.settled);
        }
        self.check(&before);
    }

    /// What must hold of every plan, worked out apart from the planner.
    fn check(&self, before: &Scene) {
        let disrupted = |group: &Group| {
            let leaves = |it: &&Machine| it.causes.rotation.is_some() || it.causes.interruption.is_some();
            group.machines.iter().filter(|it| it.node.is_some() && !it.terminating).filter(leaves).count() as i32
        };
        let baseline = |group: &Group| group.desired() - group.surge;
        for (old, new) in before.groups.iter().zip(&self.scene.groups) {
            let budget = old.policy.budget.of(old.size());
            assert!(disrupted(new) <= budget.max(disrupted(old)), "{} is over its budget", old.name);
            assert!(baseline(new) >= baseline(old).min(old.max), "{} was shrunk", old.name);
            assert!(baseline(new) <= baseline(old).max(old.min), "{} was grown", old.name);
        }
        if let Some(budget) = before.budget {
            let total = |scene: &Scene| scene.groups.iter().map(disrupted).sum::<i32>();
            let budget = budget.of(before.groups.iter().map(Group::size).sum());
            assert!(total(&self.scene) <= budget.max(total(before)), "the cluster is over its budget");
        }
    }

    pub fn advance(&mut self, by: SignedDuration) {
        self.scene.now += by;
        let now = self.scene.now;
        for group in &mut self.scene.groups {
            group.machines.retain(|it| !it.terminating && it.causes.interruption.is_none_or(|deadline| now < deadline));
            for machine in &mut group.machines {
                machine.causes.lapse(now);
                if machine.node.is_none() && now >= machine.launched + self.boot && !self.lemons.contains(&machine.id) {
                    machine.node = Some(NodeState { name: machine.id.clone(), ..NodeState::default() });
                }
                let Some(eviction) = machine.causes.rotation else { continue };
                let is_blocked = machine.node.as_ref().is_some_and(|node| node.blocker.is_some());
                if now
                    >= if is_blocked { eviction.deadline.unwrap_or(Timestamp::MAX) } else { eviction.at + self.drain }
                {
                    machine.causes.drained = Some(now);
                    machine.node.iter_mut().for_each(|node| node.tenants.clear());
                }
            }
            for fleet in &mut group.fleets {
                let missing = fleet.desired - group.machines.iter().filter(|it| it.fleet == fleet.name).count() as i32;
                fleet.launch_failure = (self.no_capacity && missing > 0).then(|| "InsufficientInstanceCapacity".into());
                for _ in (0..missing).filter(|_| !self.no_capacity) {
                    let size = |zone: &&str| group.machines.iter().filter(|it| it.zone == *zone).count();
                    let zone = ZONES.into_iter().min_by_key(size).unwrap().into();
                    self.launches += 1;
                    let id = format!("i-{}-{}", now.as_second(), self.launches);
                    self.lemons.extend(self.bad_image.then(|| id.clone()));
                    let (fleet, outdated) = (fleet.name.clone(), !fleet.current);
                    group.machines.push(Machine { id, fleet, zone, outdated, launched: now, ..Machine::default() });
                }
            }
        }
    }
}

fn resize(group: &mut Group, step: &Resize, now: Timestamp) {
    let (fleet, change, surge) = match step {
        Resize::Raise { fleet, by } => {
            group.since.get_or_insert(now);
            (fleet, *by, *by)
        }
        Resize::Lower { fleet, by, repaid } => (fleet, -by, -repaid),
        Resize::Terminate { fleet, instance, repaid } => {
            let machine = group.machines.iter_mut().find(|it| it.id == *instance).unwrap();
            assert!(machine.causes.drained.is_some() && !machine.terminating, "{instance} is not ready to go");
            machine.terminating = true;
            (fleet, -1, -repaid)
        }
    };
    let fleet = group.fleets.iter_mut().find(|it| it.name == *fleet).unwrap();
    fleet.desired += change;
    group.surge += surge;
    assert!(fleet.desired >= fleet.min, "{} is below its minimum", fleet.name);
}

/// A node with four CPUs, less one for each tenant.
fn host(machine: &Machine) -> Option<Host> {
    let cpu = 4_usize.saturating_sub(machine.tenants().len());
    let node: Node = serde_json::from_value(json!({
        "metadata": { "name": machine.id, "labels": BTreeMap::from([("zone", &machine.zone)]) },
        "status": { "allocatable": { "cpu": cpu.to_string(), "pods": "110" } },
    }))
    .unwrap();
    (machine.is_ready() && !machine.is_leaving()).then(|| Host::new(&node, &[]))
}
