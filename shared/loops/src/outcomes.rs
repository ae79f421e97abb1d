//! What became of an upload, a cluster or a drain, published on the account's default event bus.

use std::time::Duration;

use aws_sdk_eventbridge::types::PutEventsRequestEntry;
use drover_cloud::{Error, Result};
use drover_drain::{NodeReport, NodeState};
use drover_store::{Inventory, Refused, Stage, State};
use serde_json::{Value, json};

use crate::Context;

/// The template's rule and the functions' policy name it.
const SOURCE: &str = "drover";
/// The most that one `PutEvents` takes.
const BATCH: usize = 10;
/// The caller may hold a lease that a drain with a deadline is waiting for.
const PATIENCE: Duration = Duration::from_secs(3);

/// It holds names and counts, and never a value from a spec.
pub struct Outcome {
    kind: &'static str,
    summary: String,
    detail: Value,
}

impl Outcome {
    pub fn refused(refused: &Refused) -> Self {
        let paths: Vec<_> = refused.problems.iter().map(|problem| &problem.path).collect();
        let detail = json!({ "revision": refused.upload.revision, "settings": paths });
        Self { kind: "Spec Refused", summary: "an upload was refused".into(), detail }
    }

    /// Nothing unless the cluster has come to rest since `before`.
    pub fn cluster(before: &Inventory, after: &Inventory) -> Option<Self> {
        let (kind, summary) = match after.state {
            _ if (before.state, &before.revision) == (after.state, &after.revision) => return None,
            State::Working | State::Paused => return None,
            State::Settled => ("Cluster Settled", "the cluster is as its spec says"),
            State::Blocked => ("Cluster Blocked", "the cluster is blocked"),
            State::Destroyed => ("Cluster Destroyed", "the cluster is destroyed"),
            State::Released => ("Cluster Released", "the cluster is released"),
        };
        let blocked = after.resources.iter().filter(|it| it.stage == Stage::Blocked).map(|it| &it.address);
        let detail = json!({ "revision": after.revision, "blocked": blocked.collect::<Vec<_>>() });
        Some(Self { kind, summary: summary.into(), detail })
    }

    /// Nothing while the drain goes on.
    pub fn drain(report: &NodeReport) -> Option<Self> {
        let kind = match report.state {
            NodeState::Waiting(_) => return None,
            NodeState::Drained | NodeState::Gone => "Node Drained",
            NodeState::Expired => "Deadline Missed",
            NodeState::GaveUp | NodeState::Withdrawn => "Drain Abandoned",
        };
        let detail = json!({
            "node": report.node.name,
            "instance": drover_nodes::cluster::instance_of(&report.node),
            "cause": report.cause,
            "pods": report.pods.len(),
            "seconds": report.at.duration_since(report.since).as_secs(),
        });
        Some(Self { kind, summary: format!("node {}: {}", report.node.name, report.state), detail })
    }
}

impl Context {
    /// A failure is only logged: no work waits for its announcement.
    pub async fn announce(&self, cluster: &str, outcomes: impl IntoIterator<Item = Outcome>) {
        let entry = |Outcome { kind, summary, mut detail }| {
            detail["stack"] = self.stack.name.as_str().into();
            detail["cluster"] = cluster.into();
            detail["summary"] = summary.into();
            PutEventsRequestEntry::builder().source(SOURCE).detail_type(kind).detail(detail.to_string()).build()
        };
        let entries: Vec<_> = outcomes.into_iter().map(entry).collect();
        let all = futures::future::try_join_all(entries.chunks(BATCH).map(|batch| self.put_events(batch)));
        let sent = tokio::time::timeout(PATIENCE, all).await;
        if let Err(error) = sent.unwrap_or_else(|_| Err(Error::passing("EventBridge did not answer in time"))) {
            tracing::warn!(cluster, %error, "an outcome was not published");
        }
    }

    async fn put_events(&self, batch: &[PutEventsRequestEntry]) -> Result<()> {
        let reply = self.aws.events().put_events().set_entries(Some(batch.into())).send().await?;
        match reply.entries().iter().find_map(|entry| entry.error_code()) {
            Some(code) => Err(Error::passing(format!("PutEvents: {code}"))),
            None => Ok(()),
        }
    }
}
