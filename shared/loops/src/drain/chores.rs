//! What follows on AWS and in the records as drains go on: hooks, early replacements, and clearing away.

use std::collections::{BTreeMap, BTreeSet};

use drover_cloud::{Error, Result, ResultExt};
use drover_drain::{
    NodeRef, NodeState,
    marks::{self, Mark},
};
use drover_nodes::{
    Causes, PARALLEL, PerInstance, capacity,
    cluster::{self, instance_of, node_ref},
    hooks::{self, Action, Launch, Transition},
    instances::State,
};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Preconditions},
};

use super::view::{Departure, View};
use crate::{Context, Loop};

/// Our hooks time out after 15 minutes at the soonest, and most end well before this.
const FIRST_HEARTBEAT: SignedDuration = SignedDuration::from_mins(10);
const HEARTBEAT_EVERY: SignedDuration = SignedDuration::from_secs(60);
/// How long after its limit a hook is completed even though the drain has not ended.
const HOOK_GRACE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    RecordDrained,
    Release,
    Heartbeat(Transition),
    Admit,
    Abandon,
    ReplaceEarly,
    ClearAway(State),
}

pub struct Chores<'a> {
    context: &'a Context,
    cluster: &'a str,
    client: &'a Client,
    /// The instances whose drain has ended.
    emptied: BTreeSet<String>,
    /// A view lags behind what was just done, so each chore is remembered, with its time.
    done: BTreeMap<(String, Chore), Timestamp>,
    /// By fleet, whether our terminate hook is on it.
    hooked: BTreeMap<String, bool>,
}

impl<'a> Chores<'a> {
    pub fn new(context: &'a Context, cluster: &'a str, client: &'a Client) -> Self {
        Self { context, cluster, client, emptied: BTreeSet::new(), done: BTreeMap::new(), hooked: BTreeMap::new() }
    }

    pub fn note(&mut self, node: &NodeRef, state: &NodeState) {
        let Some(id) = instance_of(node) else { return };
        if state.is_done() {
            self.emptied.insert(id.into());
        } else {
            self.emptied.remove(id);
            self.done.remove(&(id.into(), Chore::RecordDrained));
        }
    }

    /// When the newest launch that is still held began.
    pub fn newest_launch(&self, view: &View) -> Option<Timestamp> {
        let has_ended =
            |id: &String| [Chore::Admit, Chore::Abandon].iter().any(|it| self.done.contains_key(&(id.clone(), *it)));
        view.launches.iter().filter(|(id, _)| !has_ended(id)).map(|(_, (launch, _))| launch.since).max()
    }

    pub async fn tend(&mut self, view: &View) -> Result<()> {
        let mut chores = Vec::new();
        for (id, Departure { causes, state, .. }) in &view.departures {
            let is_empty = causes.drained.is_some() || self.emptied.contains(id) || !view.nodes.contains_key(id);
            // One that rotation has marked has its replacement already.
            let needs_replacing = causes.interruption.is_some() && causes.rotation.is_none();
            let wanted = [
                (is_empty && causes.drained.is_none(), Chore::RecordDrained),
                (is_empty && is_held(causes), Chore::Release),
                (needs_replacing && causes.terminate_hook.is_none() && causes.shutdown.is_none(), Chore::ReplaceEarly),
                (is_empty && *state >= State::Stopped, Chore::ClearAway(*state)),
            ];
            chores.extend(wanted.into_iter().filter(|(is_due, _)| *is_due).map(|(_, chore)| (id, chore)));
        }
        for (id, (_, limit)) in &view.launches {
            if view.nodes.get(id).is_some_and(|node| cluster::unready(node).is_none()) {
                chores.push((id, Chore::Admit));
            } else if Timestamp::now() > *limit || view.departures.get(id).is_some_and(|it| it.causes.is_doomed()) {
                chores.push((id, Chore::Abandon));
            }
        }
        self.perform(view, chores).await.and(self.tend_hooks(view).await)
    }

    /// The chores that need nothing of Kubernetes.
    pub async fn tend_hooks(&mut self, view: &View) -> Result<()> {
        let (now, mut chores) = (Timestamp::now(), Vec::new());
        for (id, Departure { causes, termination_timeout, .. }) in &view.departures {
            let Some(hook) = causes.terminate_hook.filter(|hook| !hook.completed) else { continue };
            if view.is_destroying || now > hook.since + *termination_timeout + HOOK_GRACE {
                chores.push((id, Chore::Release));
            } else if now > hook.since + FIRST_HEARTBEAT {
                chores.push((id, Chore::Heartbeat(Transition::Terminate)));
            }
        }
        for (id, (launch, limit)) in &view.launches {
            if view.is_destroying {
                chores.push((id, Chore::Admit));
            } else if (launch.since + FIRST_HEARTBEAT..*limit).contains(&now) {
                chores.push((id, Chore::Heartbeat(Transition::Launch)));
            }
        }
        self.perform(view, chores).await
    }

    /// Tries every chore that is not yet done, the most pressing first, and returns the first failure.
    async fn perform(&mut self, view: &View, mut chores: Vec<(&String, Chore)>) -> Result<()> {
        let now = Timestamp::now();
        self.done.retain(|(_, chore), at| !matches!(chore, Chore::Heartbeat(_)) || now < *at + HEARTBEAT_EVERY);
        chores.retain(|(id, chore)| !self.done.contains_key(&((*id).clone(), *chore)));
        chores.sort_by_key(|(_, chore)| *chore);
        for (id, _) in chores.iter().filter(|(_, chore)| *chore == Chore::ReplaceEarly) {
            let fleet = fleet_of(view, id);
            if !self.hooked.contains_key(fleet) {
                self.hooked.insert(
                    fleet.into(),
                    !fleet.is_empty() && hooks::holds_terminations(&self.context.aws, fleet).await?,
                );
            }
        }
        let this = &*self;
        let outcomes = stream::iter(chores).map(async |(id, chore)| (id, chore, this.chore(view, id, chore).await));
        let outcomes: Vec<_> = outcomes.buffered(PARALLEL).collect().await;

        let is_for_rotation = |id: &str| view.departures[id].causes.rotation.is_some();
        if outcomes
            .iter()
            .any(|(id, chore, outcome)| *chore == Chore::RecordDrained && outcome.is_ok() && is_for_rotation(id))
        {
            self.context.wake(Loop::Rotate, self.cluster).await?;
        }
        let remembered = outcomes
            .into_iter()
            .map(|(id, chore, outcome)| outcome.map(|()| self.done.insert((id.clone(), chore), now)));
        remembered.collect::<Vec<_>>().into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    async fn chore(&self, view: &View, id: &str, chore: Chore) -> Result<()> {
        let Context { aws, store, .. } = self.context;
        let key = Causes::key(self.cluster, id);
        let action = |transition| Action { transition, fleet: fleet_of(view, id), instance: id };
        match chore {
            Chore::RecordDrained => {
                let now = Timestamp::now();
                store
                    .update(&key, |it: &mut Causes| it.drained = it.drained.or(Some(now)).filter(|_| it.drains()))
                    .await?;
            }
            Chore::Release => {
                action(Transition::Terminate).proceed(aws).await?;
                store
                    .update(&key, |it: &mut Causes| it.terminate_hook.iter_mut().for_each(|hook| hook.completed = true))
                    .await?;
            }
            Chore::Heartbeat(transition) => action(transition).heartbeat(aws).await?,
            Chore::Admit => action(Transition::Launch).proceed(aws).await?,
            Chore::Abandon => action(Transition::Launch).abandon(aws).await?,
            Chore::ReplaceEarly if self.hooked[fleet_of(view, id)] => capacity::replace_early(aws, id).await?,
            Chore::ReplaceEarly => return Ok(()),
            Chore::ClearAway(state) => self.clear_away(id, view.nodes.get(id), state).await?,
        }
        if matches!(chore, Chore::Admit | Chore::Abandon) {
            store.delete(&Launch::key(self.cluster, id)).await?;
        }
        tracing::info!(instance = id, ?chore, "done");
        Ok(())
    }

    /// A Node that still has volumes must stay: only its out-of-service taint makes Kubernetes detach them at once.
    async fn clear_away(&self, id: &str, node: Option<&Node>, state: State) -> Result<()> {
        if let Some(node) = node {
            let has_volumes =
                node.status.as_ref().is_some_and(|it| it.volumes_attached.iter().flatten().next().is_some());
            if has_volumes || state != State::Terminated {
                let marked = marks::apply(self.client, &node_ref(node), &[Mark::OutOfService]).await;
                return marked.map(drop).map_err(|error| Error::passing(error.to_string()));
            }
            let pinned =
                DeleteParams::default().preconditions(Preconditions { uid: node.uid(), resource_version: None });
            let deleted = Api::<Node>::all(self.client.clone()).delete(&node.name_any(), &pinned).await;
            deleted.unless(|error| error.is_not_found() || error.is("409"))?;
        }
        if state == State::Terminated {
            self.context.store.delete(&Causes::key(self.cluster, id)).await?;
        }
        Ok(())
    }
}

fn is_held(causes: &Causes) -> bool {
    causes.terminate_hook.is_some_and(|hook| !hook.completed)
}

fn fleet_of<'a>(view: &'a View, id: &str) -> &'a str {
    let launching = view.launches.get(id).map(|(launch, _)| launch.fleet.as_str());
    launching.or_else(|| view.departures.get(id)?.causes.fleet.as_deref()).unwrap_or_default()
}
