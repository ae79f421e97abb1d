//! `reconcile`: observes a cluster, plans, and starts every step that is ready.

mod journal;

use std::time::Duration;

use drover_cloud::{Error, Result};
use drover_resources::{Plan, Scope, Step};
use drover_store::{Accepted, End, Inventory, Record, State};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};

use self::journal::Journal;
use crate::{Context, Loop, Metric, Next, Outcome, Pass, review::observe_and_plan};

/// How many steps are started at once.
const PARALLEL: usize = 12;
/// A pass starts no new round after this long, so that a newer spec and rotation get their turn.
const PASS_TIME: SignedDuration = SignedDuration::from_secs(15);
const WHILE_AWS_WORKS: Duration = Duration::from_secs(3);
/// `rotate` wakes this loop when it is done, so this is only a safety net.
const WHILE_NODES_MOVE: Duration = Duration::from_secs(120);

pub struct Reconcile;

impl Pass for Reconcile {
    const LOOP: Loop = Loop::Reconcile;

    async fn run(context: &Context, cluster: &str, _: Timestamp) -> Result<Next> {
        let (record, before) =
            futures::try_join!(Record::load(&context.store, cluster), Inventory::recover(&context.store, cluster))?;
        let Some(accepted) = &record.accepted else { return Ok(Next::Done) };
        let (end, now) = (record.ending.as_ref().map(|ending| ending.how), Timestamp::now());
        if matches!(before.state, State::Destroyed | State::Released) && before.revision.as_deref() == record.revision()
        {
            return Ok(Next::Done);
        }
        let mut journal = Journal::new(&context.store, cluster, before.clone(), &record);
        // `drover resume` wakes the loop, and the schedule does once a pause has run out.
        if record.active_pause(&context.store, now).await?.is_some() {
            journal.inventory.state = State::Paused;
            journal.save().await?;
            return Ok(Next::Done);
        }
        // Rotation needs its access to take its marks back.
        if end == Some(End::Release) && !drover_nodes::has_let_go(&context.store, cluster).await? {
            context.wake(Loop::Rotate, cluster).await?;
            return Ok(Next::Wait(Duration::from_secs(10)));
        }

        let plan = Box::pin(converge(context, accepted, end, &mut journal)).await;
        let plan = match plan {
            Ok(plan) => Ok(plan),
            Err(error) => Err(journal.fail(error).await),
        };
        let after = &journal.inventory;
        context.announce(cluster, Outcome::cluster(&before, after)).await;
        let plan = plan?;
        context.count(Metric::WaitingOnAws, cluster, usize::from(journal.is_waiting_on_aws(&plan)));
        context.count(Metric::Blocked, cluster, usize::from(after.state == State::Blocked));
        let news = (&after.groups, &after.revision, after.reachable, after.upgrading)
            != (&before.groups, &before.revision, before.reachable, before.upgrading);
        if after.reachable && (news || (plan.needs_rotation && after.resources != before.resources)) {
            context.wake(Loop::Rotate, cluster).await?;
        }
        if plan.needs_rendering {
            context.wake(Loop::Render, cluster).await?;
        }
        Ok(match after.state {
            State::Working if journal.is_waiting_on_aws(&plan) => Next::Wait(WHILE_AWS_WORKS),
            State::Working => Next::Wait(WHILE_NODES_MOVE),
            _ => Next::Done,
        })
    }
}

/// Plans and acts in rounds, since most steps take effect at once and free others. Returns the last plan.
async fn converge(context: &Context, accepted: &Accepted, end: Option<End>, journal: &mut Journal<'_>) -> Result<Plan> {
    let started = Timestamp::now();
    loop {
        let memory = journal.inventory.memory.clone();
        let mut scope = Scope::new(&context.aws, &context.stack, &accepted.spec, &memory);
        (scope.end, scope.reads_kubernetes) = (end, true);
        let (world, plan) = observe_and_plan(context, &scope, accepted.upload.uploaded_at).await?;
        let in_time = scope.now.duration_since(started) < PASS_TIME;
        let ready: Vec<&Step> = plan.steps.iter().filter(|step| in_time && journal.should_start(step)).collect();

        journal.note_plan(&plan, world.cluster().map(|live| live.state.version), &ready, scope.now);
        journal.save().await?;
        if ready.is_empty() {
            return Ok(plan);
        }
        let each = stream::iter(ready).map(async |step| (step, step.perform(&scope).await));
        let outcomes: Vec<(&Step, Result<Option<String>, Error>)> = each.buffer_unordered(PARALLEL).collect().await;
        for (step, outcome) in outcomes {
            journal.note_outcome(step, outcome, scope.now);
        }
    }
}
