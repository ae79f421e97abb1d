//! Decides one pass of rotation. No clock, no I/O.
//!
//! Capacity is kept by count. A group's `extra` is its live size less its target; each marked machine takes one
//! unit of it, and a machine that fills its place is marked only while more stand than the target needs.

use jiff::{SignedDuration, Timestamp};

use super::{
    Fleet, Group, Hold, Machine, Pace, Plan, Resize, Scene, Wait,
    due::{Due, Judge},
    windows::Calendar,
};
use crate::{Eviction, Reason, placement::Room};

/// How long after rebalance advice AWS's own replacement is looked for between scheduled passes.
const AWS_REPLACEMENT: SignedDuration = SignedDuration::from_mins(10);

/// One plan for each of the scene's groups, in the same order.
pub fn plan(scene: &Scene) -> Vec<Plan> {
    let machines = || scene.groups.iter().flat_map(|group| &group.machines);
    let size = scene.groups.iter().map(Group::size).sum();
    let budget = scene.budget.map_or(i32::MAX, |budget| budget.of(size));
    let mut cluster = Cluster {
        budget,
        waves: waves(size, budget),
        disrupted: count(machines().filter(|machine| machine.is_disrupted())),
        room: scene.room.clone(),
        turn: (scene.groups.iter().find(|group| scene.runs_control_plane(group) && group.owed() != 0))
            .map(|group| group.name.clone()),
    };
    // Pods that are already moving have first claim on what is free.
    for machine in machines().filter(|machine| machine.is_leaving()) {
        cluster.room = cluster.room_without(machine).unwrap_or(cluster.room);
    }
    // The control plane plans first, since the workers wait for it.
    let mut order: Vec<_> = scene.groups.iter().enumerate().collect();
    order.sort_by_key(|(_, group)| !scene.runs_control_plane(group));
    let mut plans = vec![Plan::default(); order.len()];
    for (index, group) in order {
        plans[index] = Planner::new(scene, group, &mut cluster).run();
    }
    plans
}

/// What the groups share.
struct Cluster {
    budget: i32,
    waves: i32,
    disrupted: i32,
    room: Room,
    /// The one control-plane group that may replace a member.
    turn: Option<String>,
}

impl Cluster {
    fn room_without(&self, machine: &Machine) -> Result<Room, Wait> {
        let name = machine.node.as_ref().map_or("", |node| &node.name);
        let homeless = |pod: &str| Wait::Blocked(format!("no other node can hold pod `{pod}`"));
        self.room.without(name, machine.tenants()).map_err(|tenant| homeless(&tenant.name))
    }
}

struct Planner<'a> {
    scene: &'a Scene,
    now: Timestamp,
    hold: Option<Hold>,
    group: &'a Group,
    cluster: &'a mut Cluster,
    judge: Judge<'a>,
    budget: i32,
    /// These five follow the plan as it grows.
    fleets: Vec<Fleet>,
    owed: i32,
    marked: i32,
    disrupted: i32,
    staying: Vec<&'a Machine>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn new(scene: &'a Scene, group: &'a Group, cluster: &'a mut Cluster) -> Self {
        let budget = group.policy.budget.of(group.size()).min(cluster.budget);
        Self {
            scene,
            now: scene.now,
            hold: if group.updating && scene.hold != Some(Hold::Paused) { Some(Hold::Updating) } else { scene.hold },
            group,
            judge: Judge::new(group, scene.now, waves(group.size(), budget).max(cluster.waves)),
            cluster,
            budget,
            fleets: group.fleets.clone(),
            owed: group.owed(),
            marked: 0,
            disrupted: count(group.machines.iter().filter(|machine| machine.is_disrupted())),
            staying: group.machines.iter().filter(|machine| !machine.is_leaving()).collect(),
            plan: Plan::default(),
        }
    }

    fn run(mut self) -> Plan {
        self.plan.damped_until = self.judge.damped_until;
        self.tend_marked();
        let queue = self.queue();
        if self.may_resize() {
            for retiring in self.group.fleets.iter().filter(|fleet| !fleet.current) {
                self.give_up_unfilled(retiring, i32::MAX);
            }
            self.follow_rebalancing();
            let left = self.mark_due(queue);
            if left.is_empty() && !self.lingers() {
                self.give_back();
            }
            self.surge(&left);
            self.finish(&left);
        } else if self.hold == Some(Hold::Updating) && (self.owed != 0 || !self.plan.waiting.is_empty()) {
            self.plan.pace = Pace::Watching;
        }
        if self.is_control_plane() && self.plan.acts() {
            self.cluster.turn.get_or_insert_with(|| self.group.name.clone());
        }
        self.plan
    }

    fn is_control_plane(&self) -> bool {
        self.scene.runs_control_plane(self.group)
    }

    /// Whether a member of the control plane is being replaced, in another group or in this very pass.
    fn is_out_of_turn(&self) -> bool {
        self.cluster.turn.as_ref().is_some_and(|turn| *turn != self.group.name) || !self.plan.mark.is_empty()
    }

    /// What a due machine must wait for on account of a control plane on EC2.
    fn control_plane_wait(&self, machine: &Machine, due: Due) -> Option<Wait> {
        if self.is_control_plane() {
            let turn = self.is_out_of_turn().then_some(Wait::ControlPlane);
            return self.scene.obstacle_to_replacing(self.group, machine).or(turn);
        }
        // A new worker may be too new for an outdated control plane.
        let goes_first = |member: &Machine| member.is_leaving() || (member.outdated && machine.outdated);
        let is_busy = self.cluster.turn.is_some() || self.scene.members().any(|(_, member)| goes_first(member));
        (is_busy && due.forced.is_none()).then_some(Wait::ControlPlane)
    }

    fn removal_wait(&self, machine: &Machine) -> Option<Wait> {
        let turn = || self.is_out_of_turn().then_some(Wait::ControlPlane);
        self.is_control_plane().then(|| self.scene.obstacle_to_removing(self.group, machine).or_else(turn)).flatten()
    }

    fn may_resize(&self) -> bool {
        matches!(self.hold, None | Some(Hold::Cancelled))
    }

    /// A budget or a StatefulSet often blocks only because our own last drain is still being made good. The round
    /// stays open for a while, so that its spare machines are not given back just before they are needed.
    fn lingers(&self) -> bool {
        let is_blocked =
            |(reason, wait): &(Reason, Wait)| *reason != Reason::Surplus && matches!(wait, Wait::Blocked(_));
        let is_recent = |it: &Machine| self.now.duration_since(it.launched) < self.group.policy.ready_timeout.0;
        self.plan.waiting.values().any(is_blocked)
            && (self.marked > 0 || self.group.machines.iter().any(|it| self.group.is_replacement(it) && is_recent(it)))
    }

    fn extra(&self) -> i32 {
        self.fleets.iter().map(|fleet| fleet.desired).sum::<i32>() - self.group.target()
    }

    fn spare(&self) -> i32 {
        count(self.staying.iter().filter(|machine| self.group.stands(machine))) - self.group.target()
    }

    /// Terminates the marked machines that are empty, and calls off the drains that have lost their reason.
    fn tend_marked(&mut self) {
        let mut marked: Vec<_> = (self.group.machines.iter().filter(|machine| !machine.terminating))
            .filter_map(|machine| Some((machine, machine.causes.rotation?)))
            .collect();
        marked.sort_by_key(|(_, eviction)| eviction.reason == Reason::Surplus);

        for (machine, eviction) in marked {
            let due = self.judge.due(machine);
            let stands = match (self.hold, eviction.reason) {
                (Some(Hold::Paused), _) => false,
                (_, Reason::Surplus) => self.extra() > self.marked,
                (Some(Hold::Cancelled), _) => false,
                (_, Reason::Rebalancing) => self.judge.aws_replaces(machine),
                (_, Reason::Lifetime) if self.judge.is_past_half_life(machine) => true,
                _ => due.is_some(),
            };
            if !stands {
                self.plan.withdraw.push(machine.id.clone());
            } else if eviction.reason != Reason::Rebalancing && !self.terminate_if_empty(machine) {
                self.marked += 1;
                if let (None, Some(deadline)) = (eviction.deadline, due.and_then(|due| due.forced)) {
                    self.plan.mark.push((machine.id.clone(), Eviction { deadline: Some(deadline), ..eviction }));
                }
            }
        }
    }

    fn terminate_if_empty(&mut self, machine: &Machine) -> bool {
        let is_empty = machine.causes.drained.is_some() && machine.tenants().is_empty();
        let can_shrink = self.fleets.iter().any(|fleet| fleet.name == machine.fleet && fleet.desired > fleet.min);
        if !(is_empty && can_shrink && self.may_resize() && self.extra() > 0) {
            return false;
        }
        if let Some((wait, eviction)) = self.removal_wait(machine).zip(machine.causes.rotation) {
            self.plan.waiting.insert(machine.id.clone(), (eviction.reason, wait));
            return false;
        }
        let repaid = self.shrink(&machine.fleet, 1);
        self.plan.resize.push(Resize::Terminate { fleet: machine.fleet.clone(), instance: machine.id.clone(), repaid });
        self.disturb(machine, -1);
        true
    }

    /// Takes units off a fleet, and returns how many of them come off the surge.
    fn shrink(&mut self, fleet: &str, by: i32) -> i32 {
        self.fleets.iter_mut().filter(|it| it.name == fleet).for_each(|fleet| fleet.desired -= by);
        let repaid = self.owed - (self.owed - by).max(self.extra().min(0));
        self.owed -= repaid;
        repaid
    }

    fn give_up_unfilled(&mut self, fleet: &Fleet, at_most: i32) {
        let by = self.unfilled(fleet).min(fleet.desired - fleet.min).min(at_most);
        // Without a failure the machines are about to appear, and AWS would choose which to terminate.
        if by > 0 && fleet.launch_failure.is_some() {
            let repaid = self.shrink(&fleet.name, by);
            self.plan.resize.push(Resize::Lower { fleet: fleet.name.clone(), by, repaid });
        }
    }

    fn unfilled(&self, fleet: &Fleet) -> i32 {
        fleet.desired - count(self.group.machines.iter().filter(|it| it.fleet == fleet.name && !it.terminating))
    }

    /// The due machines that wait only for a replacement or the budget. Says what the others wait for.
    fn queue(&mut self) -> Vec<(&'a Machine, Due)> {
        let closed_until = Calendar(&self.group.policy.windows).closed_until(self.now);
        let mut queue = Vec::new();
        for &machine in &self.staying {
            let Some(due) = self.judge.due(machine) else {
                if self.judge.repair_is_held(machine) {
                    let wait = Wait::Blocked("too many nodes of the group are not Ready to repair any".into());
                    self.plan.waiting.insert(machine.id.clone(), (Reason::Unready, wait));
                }
                continue;
            };
            let wait = (self.hold.map(Wait::Held))
                .or(closed_until.filter(|_| due.windowed).map(Wait::Window))
                .or(blocker(machine).filter(|_| due.forced.is_none()))
                .or_else(|| self.control_plane_wait(machine, due));
            match wait {
                Some(wait) => drop(self.plan.waiting.insert(machine.id.clone(), (due.reason, wait))),
                None => queue.push((machine, due)),
            }
        }
        queue
    }

    /// Hands pods over from the machines that Capacity Rebalancing replaces, ahead of AWS's plain eviction.
    fn follow_rebalancing(&mut self) {
        for machine in &self.group.machines {
            if self.hold.is_some() || !self.judge.aws_replaces(machine) || machine.causes.drains() {
                continue;
            }
            let ready = count(self.staying.iter().filter(|machine| machine.is_ready()));
            let is_replaced = ready > self.group.target() + self.extra() - self.marked;
            if machine.terminating || (is_replaced && self.has_budget(machine) && blocker(machine).is_none()) {
                self.mark(machine, Reason::Rebalancing, None);
            } else if machine.causes.advice.is_some_and(|at| self.now < at + AWS_REPLACEMENT) {
                self.plan.pace = Pace::Watching;
            }
        }
    }

    /// Marks what can be marked, and returns what each of the rest waits for.
    fn mark_due(&mut self, mut queue: Vec<(&'a Machine, Due)>) -> Vec<Wait> {
        queue.retain(|(machine, _)| self.staying.iter().any(|it| it.id == machine.id));
        let mut left = Vec::new();
        let mut must_sort = true;
        loop {
            if must_sort {
                // The fullest zone gives first, so that Auto Scaling finds no cause to rebalance zones itself.
                queue.sort_by_cached_key(|(machine, due)| {
                    let by = due.by.filter(|_| matches!(due.reason, Reason::Lifetime | Reason::Maintenance));
                    let hour = by.map_or(i64::MAX, |by| by.as_second() / 3600);
                    std::cmp::Reverse((
                        machine.is_ready(),
                        due.windowed,
                        hour,
                        -self.zone_size(machine),
                        machine.launched,
                    ))
                });
            }
            let Some((machine, due)) = queue.pop() else { return left };
            let outcome = self.try_mark(machine, due.reason, due.forced);
            must_sort = outcome.is_ok();
            if let Err(wait) = outcome {
                self.plan.waiting.insert(machine.id.clone(), (due.reason, wait.clone()));
                left.push(wait);
            }
        }
    }

    /// Drains the emptiest machines while the group is above its target with nothing due.
    fn give_back(&mut self) {
        let Some(current) = self.group.current() else { return };
        self.give_up_unfilled(current, self.extra() - self.marked);
        let mut machines = self.staying.clone();
        machines.sort_by_cached_key(|it| (it.is_ready(), it.tenants().len(), -self.zone_size(it), it.launched));
        let mut refused = Vec::new();
        for machine in machines {
            if self.extra() > self.marked
                && let Err(wait) = blocker(machine).map_or_else(|| self.try_mark(machine, Reason::Surplus, None), Err)
            {
                refused.push((machine.id.clone(), (Reason::Surplus, wait)));
            }
        }
        refused.sort_by_key(|(_, (_, wait))| matches!(wait, Wait::Blocked(_)));
        self.plan.waiting.extend(refused.into_iter().take((self.extra() - self.marked).max(0) as usize));
    }

    fn try_mark(&mut self, machine: &Machine, reason: Reason, forced: Option<Timestamp>) -> Result<(), Wait> {
        if self.extra() <= self.marked || (self.group.stands(machine) && self.spare() <= 0) {
            return Err(Wait::Replacement);
        }
        if let Some(wait) = self.removal_wait(machine) {
            return Err(wait);
        }
        if !self.has_budget(machine) {
            return Err(Wait::Budget);
        }
        match self.cluster.room_without(machine) {
            Ok(room) => self.cluster.room = room,
            Err(wait) if forced.is_none() => return Err(wait),
            Err(_) => {}
        }
        self.marked += 1;
        self.mark(machine, reason, forced);
        Ok(())
    }

    fn mark(&mut self, machine: &Machine, reason: Reason, deadline: Option<Timestamp>) {
        self.plan.waiting.remove(&machine.id);
        self.plan.mark.push((machine.id.clone(), Eviction { reason, at: self.now, deadline }));
        self.staying.retain(|it| it.id != machine.id);
        self.disturb(machine, i32::from(!machine.terminating));
    }

    fn has_budget(&self, machine: &Machine) -> bool {
        machine.node.is_none() || (self.disrupted < self.budget && self.cluster.disrupted < self.cluster.budget)
    }

    fn disturb(&mut self, machine: &Machine, change: i32) {
        if machine.node.is_some() {
            self.disrupted += change;
            self.cluster.disrupted += change;
        }
    }

    fn zone_size(&self, machine: &Machine) -> i32 {
        count(self.staying.iter().filter(|it| it.zone == machine.zone))
    }

    /// Adds one machine until a replacement has turned Ready, then enough to boot a wave while another drains.
    fn surge(&mut self, left: &[Wait]) {
        let Some(current) = self.group.current() else { return };
        let limit = if self.group.is_proven() { 2 * self.budget } else { 1 };
        let mut wanted = (self.marked + count(left)).min(limit).max(self.marked);

        // Auto Scaling launches into the emptiest zone, so a few more reach the zone that a pod's volume is in.
        let has_arrived = self.spare() >= self.extra() - self.marked;
        if has_arrived && left.iter().any(|wait| matches!(wait, Wait::Blocked(_))) {
            let zones: std::collections::BTreeSet<_> = self.group.machines.iter().map(|it| &it.zone).collect();
            wanted = wanted.max((self.extra() + 1).min(self.marked + count(zones)));
        }
        let by = if self.is_control_plane() { wanted.min(1) } else { wanted } - self.extra();
        if by > 0 {
            self.owed += by;
            self.plan.resize.push(Resize::Raise { fleet: current.name.clone(), by });
        }
    }

    fn finish(&mut self, left: &[Wait]) {
        let waits_for = |wanted: Wait| self.plan.waiting.values().any(|(_, wait)| *wait == wanted);
        let (replacement, budget) = (
            waits_for(Wait::Replacement),
            waits_for(Wait::Budget) || (self.is_control_plane() && waits_for(Wait::ControlPlane)),
        );
        let is_searching = !left.is_empty() && self.spare() < self.extra() - self.marked;
        self.plan.stall = (replacement || is_searching).then(|| self.stall()).flatten();

        let is_late = |since| self.now.duration_since(since) >= self.group.policy.ready_timeout.0;
        self.plan.struggles = is_searching && !self.group.is_proven() && self.group.since.is_some_and(is_late);

        let has_changed = !self.plan.resize.is_empty() || !self.plan.withdraw.is_empty();
        let pace = if has_changed || (is_searching && self.plan.stall.is_none() && !self.plan.struggles) {
            Pace::Moving
        } else if self.marked > 0 || budget || self.lingers() || (replacement && self.plan.stall.is_none()) {
            Pace::Watching
        } else {
            Pace::Idle
        };
        self.plan.pace = self.plan.pace.max(pace);
        self.plan.settled = self.owed == 0 && self.marked == 0 && left.is_empty() && !self.lingers();
    }

    fn stall(&self) -> Option<String> {
        let failure = self.group.current().and_then(|fleet| fleet.launch_failure.clone());
        failure.or_else(|| {
            let timeout = self.group.policy.ready_timeout.0;
            let is_late = |it: &&&Machine| !self.group.stands(it) && self.now.duration_since(it.launched) >= timeout;
            let late = self.staying.iter().find(is_late)?;
            Some(match late.node.as_ref().and_then(|node| node.unready.as_ref()) {
                Some(unready) => format!("`{}` is not Ready: {}", late.id, unready.message),
                None => format!("`{}` has not joined the cluster", late.id),
            })
        })
    }
}

fn blocker(machine: &Machine) -> Option<Wait> {
    machine.node.as_ref()?.blocker.clone().map(Wait::Blocked)
}

fn waves(size: i32, budget: i32) -> i32 {
    (size - 1).max(0) / budget + 1
}

fn count(items: impl IntoIterator) -> i32 {
    items.into_iter().count() as i32
}
