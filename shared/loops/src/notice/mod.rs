//! The `notice` function: records what AWS says of our instances, and cordons the nodes that are doomed.

mod locate;

use std::{collections::BTreeSet, time::Duration};

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent, SqsMessage};
use drover_cloud::{Error, Result, ResultExt};
use drover_drain::marks::{self, Mark};
use drover_nodes::{
    Causes, PerInstance, SETTLING,
    cluster::{self, Nodes},
    event::{self, Notice, Signal},
    hooks::{Action, Launch, Transition},
    instances::{Instance, State},
    orders,
};
use drover_store::{End, Record};
use futures::future::{join_all, try_join_all};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use locate::Found;
use tracing::Instrument;

use crate::{Context, Loop};

/// What is kept of an invocation for answering it.
const RESERVE: SignedDuration = SignedDuration::from_secs(2);
/// One cluster whose API does not answer must not use up the invocation.
const KUBERNETES_TIMEOUT: Duration = Duration::from_secs(5);

/// A notice, and the position in the batch of the message that brought it.
type Item = (usize, Notice);

/// Handles a batch. It never fails as a whole: only messages that may yet succeed are returned to the queue.
pub async fn handle(context: &Context, batch: SqsEvent, deadline: Timestamp) -> Result<SqsBatchResponse> {
    let mut items = Vec::new();
    for (position, message) in batch.records.iter().enumerate() {
        match event::parse(message.body.as_deref().unwrap_or_default()) {
            Ok(notices) => items.extend(notices.into_iter().map(|notice| (position, notice))),
            Err(error) => tracing::warn!(%error, id = message.message_id, "dropped an unreadable message"),
        }
    }
    let limit = Timestamp::now().duration_until(deadline - RESERVE).try_into().unwrap_or_default();
    let failed = tokio::time::timeout(limit, attend(context, &items)).await;
    let failed = failed.unwrap_or_else(|_| items.iter().map(|(position, _)| *position).collect());

    let failed: Vec<_> = failed.into_iter().map(|position| &batch.records[position]).collect();
    let _ =
        tokio::time::timeout(Duration::from_secs(1), join_all(failed.iter().map(|it| retry_soon(context, it)))).await;
    let mut response = SqsBatchResponse::default();
    response.set_failures(failed.into_iter().filter_map(|message| message.message_id.clone()));
    Ok(response)
}

/// Returns the positions of the messages to try again.
async fn attend(context: &Context, items: &[Item]) -> BTreeSet<usize> {
    let (found, mut failed) = locate::locate(context, items).await;
    let by_cluster = found.into_iter().into_group_map_by(|found| found.cluster.clone());
    let outcomes = by_cluster.iter().map(async |(cluster, found)| {
        let span = tracing::info_span!("notice", cluster);
        let outcome = attend_cluster(context, cluster, found).instrument(span.clone()).await;
        outcome.inspect_err(|error| tracing::warn!(parent: &span, %error, "will try again")).err().map(|_| found)
    });
    failed.extend(join_all(outcomes).await.into_iter().flatten().flatten().map(|found| found.position));
    failed
}

/// Cordoning and recording do not wait for each other, and the loops are woken even if one of them fails.
async fn attend_cluster(context: &Context, cluster: &str, found: &[Found<'_>]) -> Result<()> {
    let record = Record::load(&context.store, cluster).await?;
    let ending = record.ending.as_ref().map(|ending| ending.how);
    let is_tended = match ending {
        None => record.accepted.is_some(),
        Some(End::Release) => !drover_nodes::has_let_go(&context.store, cluster).await?,
        Some(End::Destroy { .. }) => false,
    };
    let passes =
        |found: &&Found| !is_tended || matches!(found.notice.signal, Signal::Hook { transition: Transition::Warm, .. });
    try_join_all(found.iter().filter(passes).map(|found| let_pass(context, found))).await?;

    let news: Vec<_> = found.iter().filter(|found| !passes(found)).collect();
    let (shutdowns, warnings): (Vec<&Found>, Vec<&Found>) =
        news.iter().partition(|it| it.notice.signal == Signal::Shutdown);
    let cordons = tokio::time::timeout(KUBERNETES_TIMEOUT, cordon(context, &record, &news));
    let (nodes, recorded) = tokio::join!(cordons, record_and_wake(context, cluster, &warnings));
    let nodes = nodes.unwrap_or_else(|_| Err(Error::passing("Kubernetes: no answer")));

    // Every termination ends with such an event. With no Node left there is nothing to do, or to write.
    let has_node = |found: &&Found| nodes.as_ref().map_or(true, |nodes| nodes.contains_key(&found.instance.id));
    record_and_wake(context, cluster, &shutdowns.into_iter().filter(has_node).collect_vec()).await?;
    // The drain cordons too, and tries until it has, so the messages need not come back for that.
    let _ = nodes.inspect_err(|error| tracing::warn!(%error, "left the cordon to the drain"));
    recorded
}

/// Completes a hook that has nothing to wait for.
async fn let_pass(context: &Context, found: &Found<'_>) -> Result<()> {
    let Signal::Hook { transition, fleet } = &found.notice.signal else { return Ok(()) };
    Action { transition: *transition, fleet, instance: &found.instance.id }.proceed(&context.aws).await
}

/// Cordons the nodes of doomed instances, and returns those that it found.
async fn cordon(context: &Context, record: &Record, news: &[&Found<'_>]) -> Result<Nodes> {
    let mut doomed =
        news.iter().map(|found| (&found.instance, found.causes())).filter(|(_, it)| it.is_doomed()).collect_vec();
    doomed = doomed.into_iter().unique_by(|(instance, _)| &instance.id).collect();
    let Some(accepted) = record.accepted.as_ref().filter(|_| !doomed.is_empty()) else { return Ok(Nodes::new()) };
    let Some(client) = cluster::connect(&context.aws, &context.stack, &accepted.spec).await? else {
        return Ok(Nodes::new());
    };
    let instances: Vec<&Instance> = doomed.iter().map(|(instance, _)| *instance).collect();
    let nodes = cluster::nodes_of(&client, &instances).await?;
    let cordons = doomed.iter().filter_map(|(instance, causes)| {
        Some(cordon_node(&client, nodes.get(&instance.id)?, orders::cause(&instance.id, causes)))
    });
    join_all(cordons).await.into_iter().collect::<Result<()>>()?;
    Ok(nodes)
}

async fn cordon_node(client: &Client, node: &Node, cause: String) -> Result<()> {
    if let Some(patch) = marks::patch(node, &[Mark::Cordon { cause: cause.clone() }, Mark::ExcludeFromLoadBalancers]) {
        let nodes = Api::<Node>::all(client.clone());
        nodes.patch(&node.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.found()?;
        tracing::info!(node = node.name_any(), cause, "cordoned");
    }
    Ok(())
}

async fn record_and_wake(context: &Context, cluster: &str, news: &[&Found<'_>]) -> Result<()> {
    let by_instance = news.iter().into_group_map_by(|found| found.instance.id.as_str());
    let recorded = join_all(by_instance.iter().map(|(id, news)| record(context, cluster, id, news))).await;
    let loops = news.iter().map(|found| match found.notice.signal {
        Signal::RebalanceAdvice | Signal::Maintenance { .. } => Loop::Rotate,
        Signal::Interruption { .. } | Signal::Shutdown | Signal::Hook { .. } => Loop::Drain,
    });
    let loops = loops.collect_vec();
    let wakes = [Loop::Drain, Loop::Rotate].into_iter().filter(|which| loops.contains(which));
    try_join_all(wakes.map(|which| context.wake(which, cluster))).await?;
    recorded.into_iter().collect()
}

async fn record(context: &Context, cluster: &str, instance: &str, news: &[&&Found<'_>]) -> Result<()> {
    let mut causes = Vec::new();
    for found in news {
        if let Signal::Hook { transition: Transition::Launch, fleet } = &found.notice.signal {
            let launch = Launch { fleet: fleet.clone(), since: found.notice.at };
            let earliest = |known: &mut Launch| {
                if known.fleet.is_empty() || launch.since < known.since {
                    known.clone_from(&launch);
                }
            };
            context.store.update(&Launch::key(cluster, instance), earliest).await?;
        } else {
            causes.push(found);
        }
    }
    if !causes.is_empty() {
        let note = |known: &mut Causes| causes.iter().for_each(|found| found.note(known));
        context.store.update(&Causes::key(cluster, instance), note).await?;
    }
    Ok(())
}

/// Brings a failed message back in a second at first, rather than after the queue's visibility timeout.
async fn retry_soon(context: &Context, message: &SqsMessage) {
    let receipts: i32 = message.attributes.get("ApproximateReceiveCount").and_then(|it| it.parse().ok()).unwrap_or(1);
    let request = context.aws.sqs().change_message_visibility().queue_url(&context.stack.queue_url);
    let request =
        request.set_receipt_handle(message.receipt_handle.clone()).visibility_timeout(1 + receipts * receipts / 10);
    if let Err(error) = request.send().await {
        tracing::warn!(error = %Error::from(error), "cannot hasten a message");
    }
}

impl Found<'_> {
    fn note(&self, causes: &mut Causes) {
        causes.fleet = self.instance.fleet.clone().or(causes.fleet.take());
        causes.note(&self.notice.signal, self.notice.at);
    }

    /// What this notice alone says.
    fn causes(&self) -> Causes {
        let mut causes = Causes::default();
        self.note(&mut causes);
        causes
    }

    /// Whether the event is still true, or `None` if it is too early to tell.
    fn is_current(&self, now: Timestamp) -> Option<bool> {
        match (&self.notice.signal, self.instance.state) {
            (Signal::Shutdown, State::Up) => (now.duration_since(self.notice.at) > SETTLING).then_some(false),
            (Signal::Shutdown, _) => Some(true),
            (_, State::Terminated) => Some(false),
            _ => {
                let mut lapsed = self.causes();
                lapsed.lapse(now);
                Some(lapsed == self.causes())
            }
        }
    }
}
