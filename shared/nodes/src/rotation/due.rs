//! Which machines should be replaced, why, and how soon.

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

use super::{Group, Machine, windows::Calendar};
use crate::Reason;

/// What is allowed for one wave of replacements, from launch to termination, beside waiting for jobs.
const WAVE: SignedDuration = SignedDuration::from_mins(20);
/// With `force`, how long before its limit a machine stops waiting for windows and blockers.
const FORCE_LEAD: SignedDuration = SignedDuration::from_mins(45);
/// The least time that a forced drain gets.
const FORCED_DRAIN: SignedDuration = SignedDuration::from_mins(5);
/// How long before scheduled maintenance a machine becomes due. Until then AWS may yet call it off.
const MAINTENANCE_LEAD: SignedDuration = SignedDuration::from_hours(72);
/// Advice for a machine younger than this shows that replacements are no safer than what they replace.
const FRESH: SignedDuration = SignedDuration::from_hours(1);
/// How long the group's advice is then ignored.
const DAMPING: SignedDuration = SignedDuration::from_hours(12);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Due {
    pub reason: Reason,
    /// When the machine must be gone.
    pub by: Option<Timestamp>,
    /// Whether a maintenance window must be open.
    pub windowed: bool,
    /// The deadline of a drain that overrides blockers.
    pub forced: Option<Timestamp>,
}

/// Judges the machines of one group.
pub struct Judge<'a> {
    group: &'a Group,
    now: Timestamp,
    /// The open time that replacing the whole group takes.
    round: SignedDuration,
    pub damped_until: Option<Timestamp>,
    repairs: bool,
}

impl<'a> Judge<'a> {
    /// `waves` is how many times over the budget must be spent to replace every machine.
    pub fn new(group: &'a Group, now: Timestamp, waves: i32) -> Self {
        let advised_young = |it: &Machine| it.causes.advice.filter(|at| at.duration_since(it.launched) < FRESH);
        let damped_until = group.machines.iter().filter_map(advised_young).max().map(|at| at + DAMPING);
        let broken = group.machines.iter().filter(|machine| is_broken(group, machine, now)).count();
        Self {
            group,
            now,
            round: (WAVE + group.job_timeout) * (waves + 1),
            damped_until: damped_until.max(group.damped_until).filter(|until| now < *until),
            // When many break at once the fault is seldom in the machines.
            repairs: broken <= group.machines.len().div_ceil(5),
        }
    }

    /// The most pressing reason to replace `machine`.
    pub fn due(&self, machine: &Machine) -> Option<Due> {
        let due = |reason, windowed| Due { reason, by: self.expiry(machine), windowed, forced: None };
        let advised = machine.causes.advice.is_some() && self.group.policy.on_rebalance && self.damped_until.is_none();
        let reasons = [
            self.lifetime(machine),
            (self.repairs && is_broken(self.group, machine, self.now)).then(|| due(Reason::Unready, false)),
            machine.requested.then(|| due(Reason::Requested, false)),
            self.maintenance(machine),
            self.group.current().is_none().then(|| due(Reason::Removed, false)),
            machine.outdated.then(|| due(Reason::Outdated, true)),
            (advised && !self.aws_replaces(machine)).then(|| due(Reason::Rebalance, false)),
        ];
        reasons.into_iter().flatten().min_by_key(|due| (due.forced.is_none(), due.windowed))
    }

    /// Whether Capacity Rebalancing launches this machine's replacement and terminates it.
    pub fn aws_replaces(&self, machine: &Machine) -> bool {
        machine.causes.advice.is_some() && self.group.fleet_of(machine).is_some_and(|fleet| fleet.rebalances)
    }

    /// Whether the machine would be repaired, were not so many others broken too.
    pub fn repair_is_held(&self, machine: &Machine) -> bool {
        !self.repairs && is_broken(self.group, machine, self.now)
    }

    /// Whether the machine is old enough to have been found due. The exact moment moves with the group's size.
    pub fn is_past_half_life(&self, machine: &Machine) -> bool {
        self.group.max_lifetime.is_some_and(|lifetime| self.now >= machine.launched + lifetime / 2)
    }

    pub fn expiry(&self, machine: &Machine) -> Option<Timestamp> {
        Some(machine.launched + self.group.max_lifetime?)
    }

    /// Machines born together become due across a tenth of their lifetime, all early enough for a whole round.
    fn lifetime(&self, machine: &Machine) -> Option<Due> {
        let (lifetime, expiry) = (self.group.max_lifetime?, self.expiry(machine)?);
        let aim = expiry - (lifetime / 10).mul_f64(offset(&machine.id));
        let is_due = self.is_past_half_life(machine) && self.calendar().open_time(self.now, aim) <= self.round;
        let forces = self.group.policy.force && self.now >= expiry - FORCE_LEAD;
        let forced = forces.then(|| expiry.max(self.now + FORCED_DRAIN));
        is_due.then_some(Due { reason: Reason::Lifetime, by: Some(expiry), windowed: !forces, forced })
    }

    /// Maintenance waits for a window only while one comes in time.
    fn maintenance(&self, machine: &Machine) -> Option<Due> {
        let starts = machine.causes.maintenance_starts()?;
        let open_time = self.calendar().open_time(self.now, starts);
        let is_near = self.now.duration_until(starts) <= MAINTENANCE_LEAD;
        let windowed = !is_near || open_time > WAVE;
        (is_near || open_time <= self.round).then_some(Due {
            reason: Reason::Maintenance,
            by: Some(starts),
            windowed,
            forced: None,
        })
    }

    fn calendar(&self) -> Calendar<'_> {
        Calendar(&self.group.policy.windows)
    }
}

fn is_broken(group: &Group, machine: &Machine, now: Timestamp) -> bool {
    let too_long = |since| now.duration_since(since) >= group.policy.repair_after.0;
    group.policy.repair && !machine.terminating && machine.unready_since().is_some_and(too_long)
}

/// A fraction that is the same for an instance on every pass and in every release.
fn offset(instance: &str) -> f64 {
    let digest = Sha256::digest(instance);
    f64::from(u16::from_be_bytes([digest[0], digest[1]])) / f64::from(u16::MAX)
}
