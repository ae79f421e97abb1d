//! `intake`: accepts or refuses what users put in the spec bucket, and starts a cluster's loops where there is work.
//!
//! An event only says where to look, and the schedule looks everywhere, so a lost or late event changes no outcome.

mod objects;
mod requests;
mod specs;

use std::collections::BTreeSet;

use drover_cloud::Result;
use drover_store::{Inventory, Record, State};
use futures::{StreamExt, stream};
use serde::Deserialize;

use crate::{Context, Loop};

/// How many clusters the schedule checks at once.
const PARALLEL: usize = 8;

/// An event from EventBridge: an upload, or else the schedule.
#[derive(Debug, Deserialize)]
pub struct Event {
    #[serde(default)]
    detail: Detail,
}

#[derive(Debug, Default, Deserialize)]
struct Detail {
    object: Option<Object>,
}

#[derive(Debug, Deserialize)]
struct Object {
    key: String,
}

impl Event {
    /// The key that was uploaded.
    pub fn key(&self) -> Option<&str> {
        self.detail.object.as_ref().map(|object| object.key.as_str())
    }
}

pub async fn handle(context: &Context, event: Event) -> Result<()> {
    let Some(key) = event.key() else { return tick(context).await };
    if key.starts_with("requests/") {
        return requests::take(context, key).await;
    }
    let Some(cluster) = specs::cluster_of(key) else {
        tracing::warn!(key, "ignored: a spec is named specs/<cluster>.yaml, .yml or .json");
        return Ok(());
    };
    // Waking is repeated for a duplicate event, since the first delivery may have failed just before it.
    if specs::take(context, cluster).await?.tended_spec().is_some() {
        context.wake(Loop::Reconcile, cluster).await?;
    }
    Ok(())
}

/// One cluster's failure keeps no other from being tended.
async fn tick(context: &Context) -> Result<()> {
    let (known, uploaded) = futures::try_join!(context.store.clusters(), objects::list(context, "specs/"))?;
    let uploaded = uploaded.iter().filter_map(|(key, _)| specs::cluster_of(key)).map(String::from);
    let clusters: BTreeSet<String> = known.into_iter().chain(uploaded).collect();
    let each = stream::iter(&clusters).map(async |cluster| {
        let taken = specs::take(context, cluster).await;
        let woken = async { wake_loops(context, cluster, &Record::load(&context.store, cluster).await?).await }.await;
        woken.and(taken).map(drop).inspect_err(|error| tracing::error!(cluster, %error, "the scheduled check failed"))
    });
    each.buffer_unordered(PARALLEL).collect::<Vec<_>>().await.into_iter().collect()
}

async fn wake_loops(context: &Context, cluster: &str, record: &Record) -> Result<()> {
    let inventory = Inventory::load(&context.store, cluster).await?;
    let ended = matches!(inventory.state, State::Destroyed | State::Released)
        && inventory.revision.as_deref() == record.revision();
    if record.accepted.is_none() || ended {
        return Ok(());
    }
    // Its pass hands back any pod that a crash left held.
    if inventory.reachable {
        context.wake(Loop::Drain, cluster).await?;
    }
    if inventory.reachable || record.ending.is_some() {
        context.wake(Loop::Rotate, cluster).await?;
    }
    context.wake(Loop::Reconcile, cluster).await
}
