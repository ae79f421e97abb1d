//! Follows the stored causes, and turns them into orders.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drover_cloud::Result;
use drover_drain::Order;
use drover_nodes::{
    Causes, Folder,
    cluster::{self, Nodes},
    hooks::Launch,
    instances::{self, State},
    orders,
};
use drover_spec::NodeGroup;
use drover_store::{End, Inventory, Record};
use jiff::{SignedDuration, Timestamp};
use kube::Client;

use crate::Context;

/// One moment of a cluster's departures and launches.
#[derive(Clone)]
pub struct View {
    pub is_destroying: bool,
    pub departures: BTreeMap<String, Departure>,
    /// Each with the time by which it must be Ready.
    pub launches: BTreeMap<String, (Launch, Timestamp)>,
    /// Listed after every one of the departures was first seen, so an instance that is missing here has no Node.
    pub nodes: Arc<Nodes>,
    pub orders: Vec<Order>,
}

/// An instance with a cause to drain.
#[derive(Clone)]
pub struct Departure {
    pub causes: Causes,
    pub state: State,
    pub termination_timeout: SignedDuration,
}

pub struct Watcher<'a> {
    context: &'a Context,
    client: &'a Client,
    is_destroying: bool,
    inventory: &'a Inventory,
    groups: Vec<NodeGroup>,
    causes: Folder<Causes>,
    launches: Folder<Launch>,
    nodes: Option<Arc<Nodes>>,
    states: BTreeMap<String, State>,
    /// Every instance that had a cause to drain during this pass.
    seen: BTreeSet<String>,
}

impl<'a> Watcher<'a> {
    pub fn new(
        context: &'a Context,
        cluster: &str,
        client: &'a Client,
        record: &Record,
        inventory: &'a Inventory,
    ) -> Self {
        Self {
            context,
            client,
            is_destroying: record.ending.as_ref().is_some_and(|ending| matches!(ending.how, End::Destroy { .. })),
            inventory,
            groups: record.accepted.as_ref().map(|accepted| inventory.settings(&accepted.spec)).unwrap_or_default(),
            causes: Folder::new(cluster),
            launches: Folder::new(cluster),
            nodes: None,
            states: BTreeMap::new(),
            seen: BTreeSet::new(),
        }
    }

    pub async fn look(&mut self) -> Result<View> {
        tokio::try_join!(self.causes.refresh(&self.context.store), self.launches.refresh(&self.context.store))?;
        if self.is_destroying {
            return Ok(self.view());
        }
        let draining = || self.causes.iter().filter(|(_, causes)| causes.drains()).map(|(id, _)| id);
        let is_unknown = |nodes: &Arc<Nodes>| draining().any(|id| !self.seen.contains(id) && !nodes.contains_key(id));
        if self.nodes.as_ref().is_none_or(is_unknown) || self.launches.iter().next().is_some() {
            self.nodes = Some(Arc::new(cluster::nodes(self.client).await?));
        }
        self.seen.extend(draining().map(String::from));

        // Only EC2's own word counts as a machine being off, and the drain goes on without it.
        let going = self.causes.iter().filter(|(_, causes)| causes.shutdown.is_some()).map(|(id, _)| id);
        let going: Vec<_> = going.filter(|id| self.states.get(*id) != Some(&State::Terminated)).collect();
        match instances::by_id(&self.context.aws, going).await {
            Ok(found) => self.states.extend(found.into_iter().map(|(id, instance)| (id, instance.state))),
            Err(error) => tracing::warn!(%error, "cannot tell which machines are off"),
        }
        Ok(self.view())
    }

    pub fn view(&self) -> View {
        let (now, nodes) = (Timestamp::now(), self.nodes.clone().unwrap_or_default());
        let causes_of = |id: &str| {
            let mut causes = self.causes.get(id).cloned().unwrap_or_default();
            causes.lapse(now);
            causes
        };
        let state = |id: &str| self.states.get(id).copied().unwrap_or_default();
        let settings =
            |causes: &Causes| self.group(causes.fleet.as_deref()).map(|it| it.drain.clone()).unwrap_or_default();

        let mut orders = Vec::new();
        for (id, node) in nodes.iter() {
            let causes = causes_of(id);
            let was_ordered = self.seen.contains(id) || orders::is_cordoned_by_stack(id, node);
            let is_called_off = was_ordered && !causes.drains() && state(id) == State::Up;
            if is_called_off || (causes.drains() && causes.drained.is_none()) {
                orders.push(Order {
                    down: state(id) >= State::Stopped,
                    ..orders::order(id, node, &causes, &settings(&causes), now)
                });
            }
        }
        let departure = |(id, _): (&str, _)| {
            let causes = Some(causes_of(id)).filter(Causes::drains)?;
            Some((
                id.into(),
                Departure { termination_timeout: settings(&causes).termination_timeout.0, state: state(id), causes },
            ))
        };
        let launch = |(id, launch): (&str, &Launch)| {
            let policy = self.group(Some(&launch.fleet)).map(|it| it.rotation.clone()).unwrap_or_default();
            (id.into(), (launch.clone(), launch.since + policy.ready_timeout.0))
        };
        View {
            is_destroying: self.is_destroying,
            departures: self.causes.iter().filter_map(departure).collect(),
            launches: self.launches.iter().map(launch).collect(),
            nodes,
            orders,
        }
    }

    /// Nothing for a group that the spec no longer has, which gets the defaults.
    fn group(&self, fleet: Option<&str>) -> Option<&NodeGroup> {
        let (name, _) = self.inventory.fleet(fleet?)?;
        self.groups.iter().find(|group| group.name == name)
    }
}
