//! Finds the cluster of each notice. Events name none, and come for every instance in the account.

use std::collections::{BTreeMap, BTreeSet};

use drover_cloud::Result;
use drover_nodes::{
    PARALLEL, SETTLING,
    event::{Notice, Signal, Subject},
    instances::{self, Instance},
    status::Roster,
};
use drover_store::Inventory;
use futures::{StreamExt, future::try_join_all, stream};
use itertools::{Either, Itertools};
use jiff::Timestamp;

use super::Item;
use crate::Context;

/// A notice about an instance of ours.
pub struct Found<'a> {
    /// Its message's position in the batch.
    pub position: usize,
    pub notice: &'a Notice,
    pub cluster: String,
    pub instance: Instance,
}

/// The notices that are ours and still true, and the positions of the messages that cannot be placed yet.
pub async fn locate<'a>(context: &Context, items: &'a [Item]) -> (Vec<Found<'a>>, BTreeSet<usize>) {
    let (known, is_complete) = match ask_ec2(context, items).await {
        Ok(known) => (known, true),
        Err(error) => {
            tracing::warn!(%error, "cannot ask EC2, so only nodes on a roster are found");
            (ask_rosters(context).await, false)
        }
    };
    let now = Timestamp::now();
    let (mut all, mut unplaced) = (Vec::new(), BTreeSet::new());
    for (position, notice) in items {
        let named = known.values().filter(|(_, instance)| match &notice.subject {
            Subject::Instance(id) => instance.id == *id,
            Subject::Reservation(id) => instance.reservation.as_ref() == Some(id),
        });
        let found = named.cloned().map(|(cluster, instance)| Found { position: *position, notice, cluster, instance });
        let found = found.collect_vec();
        // A launch hook can fire before EC2 lists its instance.
        let is_early = matches!(notice.signal, Signal::Hook { .. }) && now.duration_since(notice.at) < SETTLING;
        let mut is_placed = if found.is_empty() { is_complete && !is_early } else { true };
        for found in found {
            match found.is_current(now) {
                Some(true) => all.push(found),
                Some(false) if is_complete => {}
                _ => is_placed = false,
            }
        }
        unplaced.extend((!is_placed).then_some(*position));
    }
    (all, unplaced)
}

/// Our instances by ID, each with its cluster.
type Known = BTreeMap<String, (String, Instance)>;

async fn ask_ec2(context: &Context, items: &[Item]) -> Result<Known> {
    let subjects = items.iter().map(|(_, notice)| &notice.subject).unique();
    let (ids, reservations): (Vec<&str>, Vec<&str>) = subjects.partition_map(|subject| match subject {
        Subject::Instance(id) => Either::Left(id.as_str()),
        Subject::Reservation(id) => Either::Right(id.as_str()),
    });
    let aws = &context.aws;
    let (named, reserved) =
        tokio::try_join!(instances::by_id(aws, ids), instances::in_reservations(aws, reservations))?;
    let all = named.into_iter().chain(reserved).collect_vec();
    // The instances of a cluster that something else built carry no tag of ours, so their group tells.
    let has_strangers = all.iter().any(|(_, it)| it.fleet.is_some() && it.cluster(&context.stack).is_none());
    let foreign = context.stack.adoptable_clusters.iter().filter(|_| has_strangers);
    let foreign = try_join_all(
        foreign.map(async |name| Inventory::load(&context.store, name).await.map(|it| (name.as_str(), it))),
    )
    .await?;
    let ours = |(id, instance): (String, Instance)| {
        let by_fleet =
            || foreign.iter().find(|(_, it)| instance.fleet.as_ref().is_some_and(|fleet| it.fleet(fleet).is_some()));
        let cluster = instance.cluster(&context.stack).or_else(|| Some(by_fleet()?.0))?.to_owned();
        Some((id, (cluster, instance)))
    };
    Ok(all.into_iter().filter_map(ours).collect())
}

/// What cannot be read is left out, and so tried again.
async fn ask_rosters(context: &Context) -> Known {
    let clusters = context.store.clusters().await.unwrap_or_default();
    let rosters = stream::iter(clusters).map(async |cluster| (Roster::load(&context.store, &cluster).await, cluster));
    let mut known = Known::new();
    for (roster, cluster) in rosters.buffer_unordered(PARALLEL).collect::<Vec<_>>().await {
        let nodes = roster.iter().flat_map(Roster::nodes);
        known.extend(nodes.map(|node| (node.instance.clone(), (cluster.clone(), Instance::from(node)))));
    }
    known
}
