//! The `drain` pass: empties the nodes of every instance that has a cause to go.
//!
//! Three things run side by side, so that none delays another: the drain itself, the watch on causes that gives it
//! its orders, and the chores on AWS that follow from its progress.

mod chores;
mod view;

use std::time::Duration;

use chores::Chores;
use drover_cloud::{Error, Result};
use drover_drain::{NodeReport, NodeState, Order, Progress, Report};
use drover_nodes::{Targets, cluster, status::Drains};
use drover_store::{Inventory, Record};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{mpsc, watch};
use view::{View, Watcher};

use crate::{Context, Loop, Metric, Next, Outcome, Pass};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A drain that has been blocked this long waits in Step Functions, where it holds no concurrency.
const IDLE_LIMIT: Duration = Duration::from_secs(3);
/// The same, for a drain that the last pass left blocked.
const GLANCE: Duration = Duration::from_millis(200);
/// What is kept of an invocation for the last chores.
const RESERVE: SignedDuration = SignedDuration::from_secs(45);
const SHORTEST_WAIT: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(60);
/// How long a drain may be blocked before that raises the alarm.
const ALARM_AFTER: SignedDuration = SignedDuration::from_mins(30);

pub struct Drain;

impl Pass for Drain {
    const LOOP: Loop = Loop::Drain;

    async fn run(context: &Context, cluster: &str, deadline: Timestamp) -> Result<Next> {
        let Context { aws, stack, store } = context;
        let (record, inventory, drains) = tokio::try_join!(
            Record::load(store, cluster),
            Inventory::load(store, cluster),
            Drains::load(store, cluster)
        )?;
        let Some(accepted) = &record.accepted else { return Ok(Next::Done) };
        let Some(client) = cluster::connect(aws, stack, &accepted.spec).await? else { return Ok(Next::Done) };
        let mut watcher = Watcher::new(context, cluster, &client, &record, &inventory);
        let mut chores = Chores::new(context, cluster, &client);
        let first = match watcher.look().await {
            Ok(view) if !view.is_destroying => view,
            // Hooks are kept alive, and completed in the end, even while Kubernetes cannot be reached.
            other => return chores.tend_hooks(&watcher.view()).await.and(other).map(|_| Next::Done),
        };

        let was_blocked =
            |order: &Order| drains.reports.iter().any(|it| it.node == order.node && it.blockers().next().is_some());
        let idle_limit = if first.orders.iter().all(was_blocked) { GLANCE } else { IDLE_LIMIT };
        let (orders, ordered) = watch::channel(first.orders.clone());
        let (views, viewed) = watch::channel(first);
        let (progress, progressed) = mpsc::unbounded_channel();
        let fleets = inventory.groups.values().flat_map(|group| group.fleets()).map(|it| it.auto_scaling_group.clone());
        let targets = Targets::new(aws, cluster, fleets.collect());
        let drain = drover_drain::Drain {
            stop_at: Some(deadline - RESERVE),
            stop_when_idle: Some(idle_limit),
            progress: Some(progress),
            ..drover_drain::Drain::new(client.clone())
        };
        let draining = async {
            tokio::select! {
                report = drain.run(ordered, &targets) => report,
                () = follow(&mut watcher, &orders, &views) => unreachable!("the watch never ends"),
            }
        };
        let (report, ()) = tokio::join!(draining, keep_up(&mut chores, viewed, progressed));

        report.iter().flat_map(|report| &report.nodes).for_each(|node| chores.note(&node.node, &node.state));
        let view = views.borrow().clone();
        let tended = chores.tend(&view).await;
        let report = report.map_err(|error| Error::passing(error.to_string()))?;
        publish(context, cluster, &report).await?;
        tended?;
        Ok(next(&view, &report, &chores))
    }
}

/// A failed look leaves the orders as they were: a fault in S3 must not stop a drain that has a deadline.
async fn follow(watcher: &mut Watcher<'_>, orders: &watch::Sender<Vec<Order>>, views: &watch::Sender<View>) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        match watcher.look().await {
            Ok(view) => {
                orders.send_if_modified(|given| std::mem::replace(given, view.orders.clone()) != view.orders);
                views.send_replace(view);
            }
            Err(error) => tracing::warn!(%error, "cannot look for new causes"),
        }
    }
}

/// Does the chores after each look and each node that ends, until the drain does. What fails is tried again.
async fn keep_up(
    chores: &mut Chores<'_>,
    mut views: watch::Receiver<View>,
    mut progress: mpsc::UnboundedReceiver<Progress>,
) {
    views.mark_changed();
    let mut changes = Vec::new();
    loop {
        let mut has_news = tokio::select! {
            count = progress.recv_many(&mut changes, usize::MAX) => if count == 0 { return } else { false },
            Ok(()) = views.changed() => true,
        };
        for change in changes.drain(..) {
            if let Progress::Node { node, state } = change {
                has_news |= state.is_done();
                chores.note(&node, &state);
            }
        }
        if has_news {
            let view = views.borrow_and_update().clone();
            let _ = chores.tend(&view).await.inspect_err(|error| tracing::warn!(%error, "a chore failed"));
        }
    }
}

async fn publish(context: &Context, cluster: &str, report: &Report) -> Result<()> {
    let now = Timestamp::now();
    let is_stuck = |node: &&NodeReport| node.blockers().next().is_some() && now > node.since + ALARM_AFTER;
    context.count(Metric::Blocked, cluster, report.nodes.iter().filter(is_stuck).count() + report.still_held.len());
    context.count(
        Metric::MissedDeadlines,
        cluster,
        report.nodes.iter().filter(|it| it.state == NodeState::Expired).count(),
    );
    let add = |drains: &mut Drains| {
        let had_ended = |node: &NodeReport| {
            drains.reports.iter().any(|it| it.node == node.node && (it.state.is_done() || it.state == node.state))
        };
        let news: Vec<_> = report.nodes.iter().filter(|node| !had_ended(node)).collect();
        drains.add(&report.nodes, now);
        news
    };
    let news = context.store.update(&Drains::key(cluster), add).await?;
    context.count(Metric::DrainedNodes, cluster, news.iter().filter(|node| node.state.is_done()).count());
    context.announce(cluster, news.into_iter().filter_map(Outcome::drain)).await;
    Ok(())
}

fn next(view: &View, report: &Report, chores: &Chores) -> Next {
    let now = Timestamp::now();
    let mut wait = report.look_again.map(|at| now.duration_until(at));
    // Each look lists the cluster, so the longer a drain with no deadline has been blocked, the rarer they get.
    if view.orders.iter().all(|order| order.deadline.is_none())
        && let Some(newest) = view.orders.iter().map(|order| order.since).max()
    {
        wait = wait.map(|wait| wait.max((now.duration_since(newest) / 20).min(LONGEST_WAIT)));
    }
    let launching = chores.newest_launch(view).map(|since| (now.duration_since(since) / 20).max(SHORTEST_WAIT));
    wait.into_iter().chain(launching).min().map_or(Next::Done, |wait| Next::Wait(wait.try_into().unwrap_or_default()))
}
