//! Why an instance must go, and by when. This record is the authority; marks on its Node are copies.

use std::{collections::BTreeMap, fmt};

use drover_store::{Document, Store};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    PerInstance,
    event::{SPOT_WARNING, Signal},
    hooks::Transition,
};

/// How long past its deadline an interruption is believed of a machine that still runs.
const INTERRUPTION_LAPSE: SignedDuration = SignedDuration::from_mins(10);
/// How long rebalance advice is heeded. AWS never withdraws it.
const ADVICE_LAPSE: SignedDuration = SignedDuration::from_hours(2);

/// How long AWS's answers may lag its events.
pub const SETTLING: SignedDuration = SignedDuration::from_secs(30);

/// Each cause has its own field, so withdrawing one never erases another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Causes {
    /// The instance's Auto Scaling group.
    pub fleet: Option<String>,
    /// When AWS takes the machine.
    pub interruption: Option<Timestamp>,
    /// When the machine was seen going down.
    pub shutdown: Option<Timestamp>,
    pub terminate_hook: Option<Hook>,
    /// When rebalance advice was given.
    pub advice: Option<Timestamp>,
    /// By the ARN of the AWS Health event.
    pub maintenance: BTreeMap<String, Maintenance>,
    pub rotation: Option<Eviction>,
    /// When the drain ended, if it has.
    pub drained: Option<Timestamp>,
}

/// Our terminate hook, which holds the instance until we complete it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub since: Timestamp,
    pub completed: bool,
}

/// Maintenance that was called off is kept, without `starts`, so that a late copy of the first notice is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    updated: Timestamp,
    starts: Option<Timestamp>,
}

/// Rotation's decision to drain a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub reason: Reason,
    pub at: Timestamp,
    /// Set only where the spec forces its lifetime.
    pub deadline: Option<Timestamp>,
}

/// Why rotation wants a machine gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Lifetime,
    Outdated,
    Requested,
    Maintenance,
    Unready,
    /// Rebalance advice, with our replacement.
    Rebalance,
    /// Rebalance advice, with AWS's replacement.
    Rebalancing,
    Removed,
    Surplus,
}

impl Document for Causes {
    const FORMAT: u32 = 1;
}

impl PerInstance for Causes {
    fn folder(cluster: &str) -> String {
        Store::key(cluster, "causes/")
    }
}

impl Causes {
    /// Adds what AWS said at `at`. Repeats and reordering change nothing.
    pub fn note(&mut self, signal: &Signal, at: Timestamp) {
        let earliest = |known: Option<Timestamp>, new: Timestamp| Some(known.map_or(new, |known| known.min(new)));
        match signal {
            Signal::Interruption { deadline } => self.interruption = earliest(self.interruption, *deadline),
            Signal::Shutdown => self.shutdown = earliest(self.shutdown, at),
            Signal::RebalanceAdvice => self.advice = earliest(self.advice, at),
            Signal::Hook { transition: Transition::Terminate, .. } => {
                let hook = self.terminate_hook.get_or_insert(Hook { since: at, completed: false });
                hook.since = hook.since.min(at);
            }
            Signal::Hook { .. } => {}
            Signal::Maintenance { event, starts } => {
                let news = Maintenance { updated: at, starts: *starts };
                self.maintenance.entry(event.clone()).and_modify(|known| *known = news.max(*known)).or_insert(news);
            }
        }
    }

    /// Withdraws the warnings that came to nothing.
    pub fn lapse(&mut self, now: Timestamp) {
        self.interruption.take_if(|deadline| now.duration_since(*deadline) > INTERRUPTION_LAPSE);
        self.advice.take_if(|at| now.duration_since(*at) > ADVICE_LAPSE);
        self.forget_drain();
    }

    /// Withdraws what the machine's present state contradicts, once AWS has had time to show it.
    pub fn refute(&mut self, now: Timestamp, is_running: bool, is_terminating: bool) {
        let is_stale = |at: Timestamp| is_running && now.duration_since(at) > SETTLING;
        self.shutdown.take_if(|at| is_stale(*at));
        self.terminate_hook.take_if(|hook| !is_terminating && is_stale(hook.since));
        self.forget_drain();
    }

    pub fn withdraw_rotation(&mut self) {
        self.rotation = None;
        self.forget_drain();
    }

    fn forget_drain(&mut self) {
        self.drained = self.drained.filter(|_| self.drains());
    }

    /// Whether the machine goes whatever we do.
    pub fn is_doomed(&self) -> bool {
        self.interruption.is_some() || self.shutdown.is_some() || self.terminate_hook.is_some()
    }

    /// Whether the node should be cordoned and emptied.
    pub fn drains(&self) -> bool {
        self.is_doomed() || self.rotation.is_some()
    }

    /// When the machine dies. A terminate hook holds it for `hook_timeout`.
    pub fn deadline(&self, hook_timeout: SignedDuration) -> Option<Timestamp> {
        let hook = self.terminate_hook.map(|hook| hook.since + hook_timeout);
        let forced = self.rotation.and_then(|eviction| eviction.deadline);
        [self.interruption, self.shutdown, hook, forced].into_iter().flatten().min()
    }

    pub fn maintenance_starts(&self) -> Option<Timestamp> {
        self.maintenance.values().filter_map(|maintenance| maintenance.starts).min()
    }

    /// When the drain was first called for.
    pub fn since(&self) -> Option<Timestamp> {
        let warned = self.interruption.map(|deadline| deadline - SPOT_WARNING);
        [self.rotation.map(|it| it.at), self.terminate_hook.map(|it| it.since), self.shutdown, warned]
            .into_iter()
            .flatten()
            .min()
    }

    /// A word for each cause, the most pressing first.
    pub fn names(&self) -> Vec<String> {
        let named = |is_set: bool, name: &str| is_set.then(|| name.to_owned());
        let names = [
            named(self.shutdown.is_some(), "shutdown"),
            named(self.interruption.is_some(), "interruption"),
            self.rotation.map(|eviction| eviction.reason.to_string()),
            named(self.terminate_hook.is_some(), "termination"),
            named(self.advice.is_some(), "rebalance"),
            named(self.maintenance_starts().is_some(), "maintenance"),
        ];
        itertools::Itertools::unique(names.into_iter().flatten()).collect()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Lifetime => "lifetime",
            Self::Outdated => "outdated",
            Self::Requested => "requested",
            Self::Maintenance => "maintenance",
            Self::Unready => "unready",
            Self::Rebalance | Self::Rebalancing => "rebalance",
            Self::Removed => "removed",
            Self::Surplus => "surplus",
        })
    }
}
