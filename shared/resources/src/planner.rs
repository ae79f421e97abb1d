//! Turns wanted resources into steps. It alone knows about order, ownership and tags.

use std::collections::{HashMap, HashSet};

use drover_cloud::STACK_TAG;
use drover_spec::Pairs;
use drover_store::End;
use jiff::SignedDuration;
use serde_json::Value;

use crate::{
    Action, Change, Effect, Gate, Inputs, Kind, Live, Owner, Phase, Plan, Step, World,
    field::changes,
    kind::TagEdit,
    owner::NAME_TAG,
    plan::Task,
    world::{Has, Seen, Visit},
};

/// How long a new resource may stay out of AWS's listings.
const LISTING_LAG: SignedDuration = SignedDuration::from_secs(60);

/// A wanted resource, for others to refer to. Using its ID is what orders them after it.
#[derive(Clone, Debug)]
pub struct Ref {
    /// A placeholder until the resource exists, unless its kind can tell.
    pub id: String,
    pub address: String,
    pub usable: bool,
    /// Whether it is as wanted, with nothing under way.
    pub settled: bool,
}

/// A resource as the spec wants it.
#[derive(Clone)]
pub struct Want<K> {
    name: String,
    state: K,
    tags: Pairs,
    pruned: Option<&'static str>,
    gate: Gate,
    after: Vec<String>,
    /// Whether it may change although what it uses is changing too.
    standalone: bool,
}

impl<K> Want<K> {
    pub fn new(name: impl Into<String>, state: K) -> Self {
        Self {
            name: name.into(),
            state,
            tags: Pairs::new(),
            pruned: None,
            gate: Gate::Open,
            after: Vec::new(),
            standalone: false,
        }
    }

    /// Adds tags beyond the cluster's.
    pub fn tags(mut self, tags: impl IntoIterator<Item = (String, String)>) -> Self {
        self.tags.extend(tags);
        self
    }

    /// Removes every tag under `prefix` that is not wanted, whoever set it.
    pub fn pruning(self, prefix: &'static str) -> Self {
        Self { pruned: Some(prefix), ..self }
    }

    /// Keeps the tags that mark what a live resource is, for one that the spec no longer describes.
    pub fn keeping(self, live: &Live<K>) -> Self
    where
        K: Kind,
    {
        Self {
            standalone: true,
            ..self.tags(live.tags.clone().into_iter().filter(|(key, _)| key.starts_with("drover.dev/")))
        }
    }

    /// Orders it after resources whose IDs it does not hold.
    pub fn after<'r>(mut self, others: impl IntoIterator<Item = &'r Ref>) -> Self {
        self.after.extend(others.into_iter().map(|other| other.id.clone()));
        self
    }

    /// Holds its changes back for a reason of the caller's.
    pub fn gate(self, gate: Gate) -> Self {
        Self { gate, ..self }
    }
}

pub struct Planner<'a> {
    pub inputs: &'a Inputs<'a>,
    pub world: &'a World,
    pub plan: Plan,
    wanted: HashSet<String>,
    /// The address of each wanted resource that nothing can build on yet, by ID.
    unusable: HashMap<String, String>,
    /// Why unwanted resources must stay for now, by address.
    held: HashMap<String, String>,
    all_held: Option<String>,
}

pub fn address<K: Kind>(name: &str) -> String {
    format!("{}/{name}", K::NAME)
}

impl<'a> Planner<'a> {
    pub fn new(inputs: &'a Inputs<'a>, world: &'a World) -> Self {
        Self {
            inputs,
            world,
            plan: Plan::default(),
            wanted: HashSet::new(),
            unusable: HashMap::new(),
            held: HashMap::new(),
            all_held: None,
        }
    }

    pub fn owner(&self) -> Owner<'a> {
        Owner { stack: self.inputs.stack, cluster: self.inputs.spec.name() }
    }

    /// Adds the step that brings one resource to `want`. Whatever it uses must have been wanted before.
    pub fn want<K: Kind>(&mut self, want: Want<K>) -> Ref
    where
        World: Has<K>,
    {
        let address = address::<K>(&want.name);
        let live = self.world.find::<K>(&want.name);
        let tags = if K::TAGGED { self.tag_edit(&want, live) } else { TagEdit::default() };
        let mut changes = changes(live.map(|live| live.state.fields()), want.state.fields());
        let differs = !changes.is_empty();
        changes.extend(live.and_then(|live| tag_change(&live.tags, &tags)));
        let (action, gate) = self.decide(&address, &want, live, &changes);

        let usable =
            live.is_some_and(|live| live.ours && action != Action::Recreate && K::is_usable(&live.phase, differs));
        let id = live.map(|live| live.id.clone()).or_else(|| K::expected_id(self.owner(), &want.name));
        let id = id.unwrap_or_else(|| format!("({address})"));
        let reference =
            Ref { id, address: address.clone(), usable, settled: action == Action::Keep && gate == Gate::Open };
        if !usable {
            self.unusable.insert(reference.id.clone(), address.clone());
        }
        if let Some(Phase::Degraded(reason)) = live.map(|live| &live.phase) {
            self.plan.notes.push(format!("{address}: {reason}"));
        }
        self.wanted.insert(address.clone());
        if !matches!(Has::<K>::seen(self.world), Seen::Skipped) {
            let task = Task { name: want.name, wanted: Some(want.state), live: live.cloned(), tags, differs };
            self.plan.steps.push(Step { address, action, changes, gate, work: Some(Box::new(task)) });
        }
        reference
    }

    fn tag_edit<K: Kind>(&self, want: &Want<K>, live: Option<&Live<K>>) -> TagEdit {
        let mut wanted = self.inputs.spec.metadata.tags.clone();
        wanted.extend(want.tags.clone());
        wanted.extend(self.owner().tags());
        wanted
            .insert(NAME_TAG.into(), want.name.replace(|c: char| !c.is_alphanumeric() && !"_.:/=+-@".contains(c), "_"));
        TagEdit::between(live.map_or(&Pairs::new(), |live| &live.tags), &wanted, |key| {
            self.may_remove_tag(key) || want.pruned.is_some_and(|prefix| key.starts_with(prefix))
        })
    }

    /// Other tools tag our resources too, and their tags stay.
    pub fn may_remove_tag(&self, key: &str) -> bool {
        self.inputs.memory.tag_keys.contains(key)
    }

    fn decide<K: Kind>(
        &self,
        address: &str,
        want: &Want<K>,
        live: Option<&Live<K>>,
        changes: &[Change],
    ) -> (Action, Gate)
    where
        World: Has<K>,
    {
        let needs = if want.standalone { Vec::new() } else { want.state.uses(self.owner()) };
        let gate = match needs.iter().chain(&want.after).find_map(|id| self.unusable.get(id)) {
            Some(needed) => Gate::Waiting(format!("waits for {needed}")),
            None => want.gate.clone(),
        };
        let Some(live) = live else {
            let asked = self.inputs.memory.creating.get(address).filter(|_| !K::NAMED);
            return match Has::<K>::seen(self.world) {
                Seen::Failed(error) if gate == Gate::Open => (Action::Keep, Gate::Unread(error.to_string())),
                _ if asked.is_some_and(|at| self.inputs.now.duration_since(*at) < LISTING_LAG) => {
                    (Action::Create, Gate::Underway("creating".into()))
                }
                _ => (Action::Create, gate),
            };
        };
        if !live.ours && (!K::ADOPTS || live.tags.contains_key(STACK_TAG)) {
            return (Action::Keep, Gate::Blocked(format!("`{}` exists and does not belong to this stack", live.id)));
        }
        if self.world.count::<K>(&want.name) > 1 {
            return (Action::Keep, Gate::Blocked("two resources carry its tags; delete or untag one".into()));
        }
        let worst = changes.iter().max_by_key(|change| change.effect);
        let action = match worst.map(|change| change.effect) {
            None => Action::Keep,
            Some(Effect::Recreates) => Action::Recreate,
            Some(_) => Action::Update,
        };
        match (&live.phase, worst) {
            (Phase::Deleting, _) => (Action::Create, Gate::Underway("the old one is being deleted".into())),
            (Phase::CreateFailed { at, .. }, _) if *at < self.inputs.uploaded_at => (Action::Recreate, Gate::Open),
            (Phase::CreateFailed { reason, .. }, _) => {
                (action, Gate::Blocked(format!("{reason}; upload the spec to try again")))
            }
            (_, Some(change)) if change.effect == Effect::Refused => {
                (action, Gate::Blocked(format!("`{}` cannot change", change.field)))
            }
            (Phase::Creating, _) => (action, Gate::Underway("creating".into())),
            (Phase::Updating, _) => (action, Gate::Underway("updating".into())),
            (Phase::UpdateFailed(reason), Some(_)) | (Phase::Stuck(reason), None) => {
                (action, Gate::Blocked(reason.clone()))
            }
            (Phase::Settling(reason), None) => (action, Gate::Underway(reason.clone())),
            (_, None) => (action, want.gate.clone()),
            (_, Some(_)) => (action, gate),
        }
    }

    /// Keeps the unwanted resources that `picks` chooses from being deleted yet.
    pub fn hold<K: Kind>(&mut self, reason: &str, picks: impl Fn(&Live<K>) -> bool)
    where
        World: Has<K>,
    {
        let held = self.world.ours::<K>().filter(|live| picks(live));
        self.held.extend(held.map(|live| (address::<K>(&live.name), reason.to_owned())));
    }

    pub fn hold_all(&mut self, reason: &str) {
        self.all_held = Some(reason.into());
    }

    /// Adds a step to delete each resource of ours that was not wanted, once nothing that is live uses it.
    pub fn finish(mut self) -> Plan {
        let mut users = Users { planner: &self, of: HashMap::new() };
        self.world.each_kind(&mut users);
        let mut sweep = Sweep { users: users.of, planner: &self, steps: Vec::new() };
        self.world.each_kind(&mut sweep);
        let steps = sweep.steps;
        self.plan.steps.extend(steps);
        self.plan
    }

    fn removes<K: Kind>(&self, live: &Live<K>) -> bool {
        // Of an `existing` cluster only what a release takes away may ever go, even if this stack once built it.
        let end = if self.inputs.spec.is_existing() { Some(End::Release) } else { self.inputs.end };
        live.ours && !self.wanted.contains(&address::<K>(&live.name)) && K::is_removed(live, self.owner(), end)
    }
}

/// Finds, for each ID, a live resource that uses it and is either wanted or going first.
struct Users<'a> {
    planner: &'a Planner<'a>,
    of: HashMap<String, String>,
}

impl Visit for Users<'_> {
    fn visit<K: Kind>(&mut self, seen: &Seen<K>) {
        for live in seen.all() {
            let address = address::<K>(&live.name);
            if self.planner.wanted.contains(&address) || self.planner.removes(live) {
                self.of.extend(live.state.uses(self.planner.owner()).into_iter().map(|id| (id, address.clone())));
            }
        }
    }
}

struct Sweep<'a> {
    planner: &'a Planner<'a>,
    users: HashMap<String, String>,
    steps: Vec<Step>,
}

impl Visit for Sweep<'_> {
    fn visit<K: Kind>(&mut self, seen: &Seen<K>) {
        for live in seen.all().iter().filter(|live| self.planner.removes(live)) {
            let address = address::<K>(&live.name);
            let gate = match (
                &live.phase,
                self.planner.held.get(&address).or(self.planner.all_held.as_ref()),
                self.users.get(&live.id),
            ) {
                (Phase::Deleting, ..) => Gate::Underway("deleting".into()),
                (_, Some(reason), _) => Gate::Waiting(reason.clone()),
                (_, _, Some(user)) => Gate::Waiting(format!("waits for {user}")),
                (Phase::Creating | Phase::Updating, ..) => Gate::Underway("busy".into()),
                _ => Gate::Open,
            };
            let task = Task {
                name: live.name.clone(),
                wanted: None,
                live: Some(live.clone()),
                tags: TagEdit::default(),
                differs: false,
            };
            self.steps.push(Step {
                address,
                action: Action::Delete,
                changes: Vec::new(),
                gate,
                work: Some(Box::new(task)),
            });
        }
    }
}

fn tag_change(live: &Pairs, edit: &TagEdit) -> Option<Change> {
    let touched = live.iter().filter(|(key, _)| edit.set.contains_key(*key) || edit.remove.contains(*key));
    let from: Value = touched.map(|(key, value)| (key.clone(), value.clone())).collect();
    let to: Value = edit.set.clone().into_iter().collect();
    (!edit.is_empty()).then(|| Change { field: "tags".into(), from, to, effect: Effect::InPlace })
}
