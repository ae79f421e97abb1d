//! What a pass has tried and how it went, kept as the cluster's inventory.

use std::collections::{HashMap, HashSet};

use drover_cloud::{Class, Error, Result};
use drover_resources::{Action, Gate, Plan, Step};
use drover_spec::Version;
use drover_store::{End, Inventory, Progress, Record, Repair, Stage, State, Store};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

/// How long one service may take to hear of what another has made.
const LAG: SignedDuration = SignedDuration::from_mins(2);
/// How long a resource may be busy, in use or out of reach before a person should look.
const PATIENCE: SignedDuration = SignedDuration::from_mins(20);
const REPAIRS_KEPT: usize = 20;

pub struct Journal<'a> {
    store: &'a Store,
    cluster: &'a str,
    pub inventory: Inventory,
    end: Option<End>,
    /// Whether the cluster had settled on this very spec, so that any step undoes someone's edit.
    is_repairing: bool,
    /// AWS's reads trail its writes, so a step that still looks due is not repeated within the pass.
    tried: HashSet<String>,
    failures: HashMap<String, Error>,
}

fn identity(step: &Step) -> String {
    format!("{} {:?} {}", step.address, step.action, step.changes.iter().map(|change| &change.field).join(","))
}

impl<'a> Journal<'a> {
    pub fn new(store: &'a Store, cluster: &'a str, mut inventory: Inventory, record: &Record) -> Self {
        let same_revision = inventory.revision.as_deref() == record.revision();
        let is_repairing = same_revision
            && matches!(inventory.state, State::Settled | State::Paused)
            && inventory.memory.settled_revision == inventory.revision;
        if !same_revision {
            (inventory.revision, inventory.state) = (record.revision().map(String::from), State::Working);
            inventory.memory.failing.clear();
        }
        if let Some(spec) = record.tended_spec() {
            let groups = spec.node_groups.iter().flat_map(|group| group.tags.keys());
            inventory.memory.tag_keys.extend(spec.metadata.tags.keys().chain(groups).cloned());
        }
        let end = record.ending.as_ref().map(|ending| ending.how);
        Self { store, cluster, inventory, end, is_repairing, tried: HashSet::new(), failures: HashMap::new() }
    }

    pub fn should_start(&self, step: &Step) -> bool {
        step.is_ready() && !self.tried.contains(&identity(step))
    }

    /// Takes in a fresh plan, and records the creates in `starting` before they are sent.
    pub fn note_plan(&mut self, plan: &Plan, version: Option<Version>, starting: &[&Step], now: Timestamp) {
        let steps: HashMap<&str, &Step> = plan.steps.iter().map(|step| (step.address.as_str(), step)).collect();
        let is = |address: &String, test: fn(&Step) -> bool| steps.get(address.as_str()).is_some_and(|step| test(step));
        let memory = &mut self.inventory.memory;
        memory.creating.retain(|address, _| is(address, |step| step.action == Action::Create));
        memory.creating.extend(
            starting.iter().filter(|step| step.action == Action::Create).map(|step| (step.address.clone(), now)),
        );
        let goes_on = plan.steps.iter().any(|step| step.is_ready() || matches!(step.gate, Gate::Underway(_)));
        // A failed update is shown until the loop has ended. Forgetting it then lets the next run try again.
        memory.updates.retain(|address, _| {
            is(address, |step| matches!(step.gate, Gate::Underway(_)))
                || (goes_on && is(address, |step| matches!(step.gate, Gate::Blocked(_))))
        });
        memory.failing.retain(|address, _| is(address, |step| step.is_ready() || matches!(step.gate, Gate::Unread(_))));
        for step in plan.steps.iter().filter(|step| matches!(step.gate, Gate::Unread(_))) {
            memory.failing.entry(step.address.clone()).or_insert(now);
        }
        memory.addons_chosen_for.clone_from(&plan.addons_chosen_for);
        if plan.bundles.is_some() || self.end.is_some() {
            memory.bundles = plan.bundles.clone().unwrap_or_default();
        }
        if plan.mapped_accounts.is_some() || self.end.is_some() {
            memory.mapped_accounts = plan.mapped_accounts.clone().unwrap_or_default();
        }

        self.inventory.resources = plan.steps.iter().map(|step| self.progress(step, now)).collect();
        self.inventory.state = self.state(plan);
        let inventory = &mut self.inventory;
        if inventory.state == State::Settled {
            inventory.memory.settled_revision.clone_from(&inventory.revision);
        }
        // Drains go on through a blip in reading the functions' rights.
        let unread = plan.steps.iter().any(|step| matches!(step.gate, Gate::Unread(_)));
        inventory.reachable = plan.reachable || (inventory.reachable && unread && self.end.is_none());
        (inventory.version, inventory.upgrading) = (version, plan.upgrading);
        (inventory.groups, inventory.notes, inventory.outputs) =
            (plan.groups.clone(), plan.notes.clone(), plan.outputs.clone());
    }

    pub fn note_outcome(&mut self, step: &Step, outcome: Result<Option<String>>, now: Timestamp) {
        let (address, memory) = (step.address.clone(), &mut self.inventory.memory);
        self.tried.insert(identity(step));
        match outcome {
            Ok(update) => {
                tracing::info!(address, action = ?step.action, "started a step");
                memory.failing.remove(&address);
                memory.updates.extend(update.map(|id| (address.clone(), id)));
                self.failures.remove(&address);
                if self.is_repairing {
                    self.note_repair(step, now);
                }
            }
            Err(error) => {
                tracing::warn!(address, action = ?step.action, %error, "a step failed");
                memory.failing.entry(address.clone()).or_insert(now);
                // After a timeout or a fault of the server, the resource may have been made all the same.
                if error.was_refused() {
                    memory.creating.remove(&address);
                }
                self.failures.insert(address, error);
            }
        }
    }

    fn note_repair(&mut self, step: &Step, at: Timestamp) {
        let what = match step.action {
            Action::Update => format!("put back {}", step.changes.iter().map(|change| &change.field).join(", ")),
            Action::Delete => "deleted it".into(),
            _ => "made it again".into(),
        };
        let repairs = &mut self.inventory.repairs;
        repairs.push(Repair { at, address: step.address.clone(), what });
        repairs.drain(..repairs.len().saturating_sub(REPAIRS_KEPT));
    }

    fn progress(&self, step: &Step, now: Timestamp) -> Progress {
        let failing_for = self
            .inventory
            .memory
            .failing
            .get(&step.address)
            .map(|since| now.duration_since(*since))
            .unwrap_or_default();
        let retried = |patience, reason: String| {
            (if failing_for < patience { Stage::Waiting } else { Stage::Blocked }, Some(reason))
        };
        let active = match step.action {
            Action::Create => Stage::Creating,
            Action::Delete | Action::Recreate => Stage::Deleting,
            Action::Keep if step.gate == Gate::Underway("creating".into()) => Stage::Creating,
            Action::Update | Action::Keep => Stage::Updating,
        };
        let waited = || {
            let earlier =
                self.inventory.resources.iter().find(|it| it.address == step.address && it.stage == Stage::Waiting);
            earlier.filter(|_| self.inventory.memory.failing.contains_key(&step.address))
        };
        let (stage, detail) = match (&step.gate, self.failures.get(&step.address)) {
            (Gate::Open, _) if step.action == Action::Keep => (Stage::Ready, None),
            // A step that is about to be tried again keeps its reason, so that status does not flicker.
            (Gate::Open, None) => waited().map_or((active, None), |earlier| (earlier.stage, earlier.detail.clone())),
            (Gate::Open, Some(error)) if error.class == Class::Passing => retried(PATIENCE, error.to_string()),
            (Gate::Open, Some(error)) if Step::may_be_lag(error) => retried(LAG, error.to_string()),
            (Gate::Open, Some(error)) => (Stage::Blocked, Some(error.to_string())),
            (Gate::Underway(doing), _) => (active, doing.contains(' ').then(|| doing.clone())),
            (Gate::Waiting(reason), _) => (Stage::Waiting, Some(reason.clone())),
            (Gate::Unread(reason), _) => retried(LAG, reason.clone()),
            (Gate::Blocked(reason), _) => (Stage::Blocked, Some(reason.clone())),
        };
        Progress { address: step.address.clone(), stage, detail }
    }

    /// Whether some step will get further just by looking again.
    pub fn is_waiting_on_aws(&self, plan: &Plan) -> bool {
        let moves = |(step, progress): (&Step, &Progress)| {
            !matches!(step.gate, Gate::Waiting(_)) && !matches!(progress.stage, Stage::Ready | Stage::Blocked)
        };
        plan.steps.iter().zip(&self.inventory.resources).any(moves)
    }

    fn state(&self, plan: &Plan) -> State {
        let any = |stage| self.inventory.resources.iter().any(|resource| resource.stage == stage);
        match self.end {
            _ if self.is_waiting_on_aws(plan) => State::Working,
            _ if any(Stage::Blocked) => State::Blocked,
            _ if any(Stage::Waiting) => State::Working,
            Some(End::Destroy { .. }) => State::Destroyed,
            Some(End::Release) => State::Released,
            None => State::Settled,
        }
    }

    /// Shows a lasting failure to read the cluster in its status, and returns it.
    pub async fn fail(&mut self, error: Error) -> Error {
        if error.class == Class::Permanent {
            self.inventory.state = State::Blocked;
            self.inventory.resources = vec![Progress {
                address: format!("cluster/{}", self.cluster),
                stage: Stage::Blocked,
                detail: Some(error.to_string()),
            }];
        }
        // Any updates that were started must not be forgotten.
        self.save().await.err().unwrap_or(error)
    }

    /// Writes only if something changed.
    pub async fn save(&self) -> Result<()> {
        self.store
            .update(&Inventory::key(self.cluster), |stored: &mut Inventory| stored.clone_from(&self.inventory))
            .await
    }
}
