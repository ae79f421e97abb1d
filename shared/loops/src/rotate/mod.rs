//! The `rotate` pass: observe, plan, then mark nodes and change capacity.

mod act;

use std::time::{Duration, Instant};

use drover_cloud::{Class, Error, Result};
use drover_nodes::{
    Ledger,
    capacity::Capacity,
    cluster,
    rotation::{self, Observation, Pace, Plan, Wait},
    status::{Phase, Roster},
};
use drover_store::{End, Inventory, Record};
use jiff::Timestamp;

use crate::{Context, Loop, Metric, Next, Pass};

/// The wait while something slow is at work. A drain that ends cuts it short.
const WATCH_EVERY: Duration = Duration::from_secs(10);
/// Auto Scaling goes on trying to launch, and tells nobody when it succeeds.
const STALLED_EVERY: Duration = Duration::from_secs(60);

pub struct Rotate;

impl Pass for Rotate {
    const LOOP: Loop = Loop::Rotate;

    async fn run(context: &Context, cluster: &str, _: Timestamp) -> Result<Next> {
        let started = Instant::now();
        let Context { aws, stack, store } = context;
        let (record, inventory) = tokio::try_join!(Record::load(store, cluster), Inventory::load(store, cluster))?;
        let ending = record.ending.as_ref().map(|ending| ending.how);
        let is_over = match ending {
            None => false,
            Some(End::Release) => drover_nodes::has_let_go(store, cluster).await?,
            Some(End::Destroy { .. }) => true,
        };
        let Some(accepted) = record.accepted.as_ref().filter(|_| inventory.reachable && !is_over) else {
            return if ending.is_some() { forget(context, cluster).await } else { Ok(Next::Done) };
        };
        let (client, mut capacity, before) = tokio::try_join!(
            cluster::connect(aws, stack, &accepted.spec),
            Capacity::open(aws, store, &accepted.spec),
            Roster::load(store, cluster),
        )?;
        let Some(client) = client else { return Ok(Next::Done) };

        let mut seen =
            Observation::read((aws, store, &client), (&record, &accepted.spec), &inventory, capacity.ledger()).await?;
        let (mut plans, observing) = (rotation::plan(&seen.scene), started.elapsed());
        if plans.iter().any(Plan::acts) {
            seen.survey(aws, &client).await?;
            plans = rotation::plan(&seen.scene);
        }
        let outcome = act::act(context, &client, &mut seen, &plans, &mut capacity).await;

        let pace = plans.iter().map(|plan| plan.pace).max().unwrap_or_default();
        let mut roster = Roster::new(&seen.scene.groups, &plans);
        if pace == Pace::Idle {
            roster.add_images(aws, &seen).await?;
        } else {
            roster.keep_images(&before);
        }
        context.count(Metric::OverdueNodes, cluster, roster.overdue(seen.scene.now).count());
        roster.failure = outcome.as_ref().err().filter(|it| it.class == Class::Permanent).map(ToString::to_string);
        let is_stuck = pace == Pace::Idle || roster.failure.is_some();
        let struggling = plans.iter().filter(|plan| plan.struggles).count();
        context.count(Metric::Blocked, cluster, if is_stuck { roster.blockers().len() } else { struggling });
        if roster != before {
            store.update(&Roster::key(cluster), |stored: &mut Roster| stored.clone_from(&roster)).await?;
        }
        // Auto Scaling also refuses this way when an autoscaler has just moved the group, so it is worth another try.
        let has_marks = outcome.map_err(|it| if it.is("ValidationError") { Error::passing(it.message) } else { it })?;

        Ok(match pace {
            // Polling a large cluster takes no more than a third of the time.
            Pace::Moving => Next::Wait((observing * 2).clamp(Duration::from_secs(1), WATCH_EVERY)),
            Pace::Watching => Next::Wait(WATCH_EVERY),
            Pace::Idle if ending.is_some() && has_marks => Next::Wait(Duration::from_secs(1)),
            Pace::Idle if ending.is_some() => {
                forget(context, cluster).await?;
                context.wake(Loop::Reconcile, cluster).await?;
                Next::Done
            }
            // The status would otherwise show a terminated node until the schedule next fires.
            Pace::Idle if roster.nodes().any(|node| node.phase == Phase::Terminating) => Next::Wait(WATCH_EVERY),
            Pace::Idle if plans.iter().any(|plan| plan.stall.is_some()) => Next::Wait(STALLED_EVERY),
            Pace::Idle => next_window(&plans).map_or(Next::Done, Next::Wait),
        })
    }
}

/// A short window could open and close between two scheduled passes.
fn next_window(plans: &[Plan]) -> Option<Duration> {
    let openings = plans.iter().flat_map(|plan| plan.waiting.values()).filter_map(|(_, wait)| match wait {
        Wait::Window(opens) => Some(*opens),
        _ => None,
    });
    let wait = Timestamp::now().duration_until(openings.min()?);
    (wait.as_hours() < 1).then(|| wait.try_into().unwrap_or_default())
}

/// Leaves nothing that a later cluster of the same name would inherit.
async fn forget(context: &Context, cluster: &str) -> Result<Next> {
    if !drover_nodes::has_let_go(&context.store, cluster).await? {
        context.store.delete(&Ledger::key(cluster)).await?;
        context.store.delete(&Roster::key(cluster)).await?;
    }
    Ok(Next::Done)
}
