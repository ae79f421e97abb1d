//! What the loops share: lease, pass, then done or wait.
//!
//! Whoever has work for a loop starts a new execution, so nothing waits behind a sleeping one. On its first turn an
//! execution names itself the loop's runner, and any other ends on its next turn. No work is lost that way, because
//! the runner's first pass begins after every earlier execution was started.
//!
//! A storm of events wakes `rotate` and `drain` many times a second, and so many executions would use up a small
//! account's concurrency. Their wake-ups within one second therefore share an execution, and each execution of theirs
//! goes on until it has begun a pass a full second after its first turn.

use std::time::Duration;

use drover_cloud::{Result, ResultExt};
use drover_store::{Document, Lease};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tracing::Instrument;
use uuid::Uuid;

use crate::Context;

/// A turn costs about 9 of an execution's 25,000 history events, and each retry 3 more.
const TURNS_PER_EXECUTION: u32 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loop {
    Reconcile,
    Rotate,
    Drain,
    Render,
}

impl Loop {
    fn name(self) -> &'static str {
        match self {
            Self::Reconcile => "reconcile",
            Self::Rotate => "rotate",
            Self::Drain => "drain",
            Self::Render => "render",
        }
    }

    fn shares_wake_ups(self) -> bool {
        self != Self::Reconcile
    }

    /// Reconciling and rotating both change groups, so they take turns. A drain waits for neither.
    fn lease(self) -> &'static str {
        match self {
            Self::Reconcile | Self::Rotate => "resources",
            Self::Drain | Self::Render => self.name(),
        }
    }
}

/// What a pass asks for when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Done,
    /// Another pass after this long, rounded up to a second. A wake-up cuts it short.
    Wait(Duration),
}

/// One round of a loop's work on one cluster.
pub trait Pass {
    const LOOP: Loop;

    /// Runs under the loop's lease, and may be cancelled at any await. Lambda kills it at `deadline`.
    fn run(context: &Context, cluster: &str, deadline: Timestamp) -> impl Future<Output = Result<Next>>;
}

/// The state of an execution: a function's input, and its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    cluster: String,
    execution: String,
    #[serde(default)]
    number: u32,
    /// When the first turn began.
    started: Option<Timestamp>,
    /// Absent once the execution should end.
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_seconds: Option<u64>,
}

/// The one execution of a loop that may go on.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Runner {
    execution: String,
}

impl Document for Runner {
    const FORMAT: u32 = 1;
}

impl Turn {
    pub async fn take<P: Pass>(self, context: &Context, deadline: Timestamp) -> Result<Self> {
        let span = tracing::info_span!("pass", r#loop = P::LOOP.name(), cluster = self.cluster);
        let began = Timestamp::now();
        let started = self.started.unwrap_or(began);
        let mut next = (self.next::<P>(context, deadline).instrument(span.clone()).await)
            .inspect_err(|error| span.in_scope(|| context.note_failure(&self.cluster, error)))?;
        if P::LOOP.shares_wake_ups() && began < started + SignedDuration::from_secs(1) {
            next = Next::Wait(Duration::from_secs(1));
        }
        let wait_seconds = match next {
            Next::Done => None,
            Next::Wait(_) if self.number >= TURNS_PER_EXECUTION => {
                context.wake(P::LOOP, &self.cluster).await?;
                None
            }
            Next::Wait(time) => Some(time.as_secs() + u64::from(time.subsec_nanos() > 0)),
        };
        Ok(Self { number: self.number + 1, started: Some(started), wait_seconds, ..self })
    }

    async fn next<P: Pass>(&self, context: &Context, deadline: Timestamp) -> Result<Next> {
        let key = format!("loops/{}/{}.runner.json", self.cluster, P::LOOP.name());
        let is_runner = |runner: &mut Runner| {
            if self.number == 0 || runner.execution.is_empty() {
                runner.execution.clone_from(&self.execution);
            }
            runner.execution == self.execution
        };
        if !context.store.update(&key, is_runner).await? {
            return Ok(Next::Done);
        }
        let lease = format!("loops/{}/{}.lease.json", self.cluster, P::LOOP.lease());
        let next = Lease::hold(&context.store, lease, Box::pin(P::run(context, &self.cluster, deadline))).await?;
        Ok(next.unwrap_or(Next::Wait(Duration::from_secs(1))))
    }
}

impl Context {
    /// Has a loop run a pass on `cluster` at once, whether it is idle, waiting or running.
    pub async fn wake(&self, which: Loop, cluster: &str) -> Result<()> {
        // An execution's name has at most 80 characters.
        let id = match which.shares_wake_ups() {
            true => hex::encode(&Sha256::digest(format!("{cluster} {}", Timestamp::now().as_second()))[..16]),
            false => Uuid::new_v4().simple().to_string(),
        };
        let execution = format!("{cluster:.47}-{id}");
        let turn = Turn {
            cluster: cluster.into(),
            execution: execution.clone(),
            number: 0,
            started: None,
            wait_seconds: None,
        };
        let machine = self.stack.arn("states", &format!("stateMachine:{}-{}", self.stack.name, which.name()));
        let request = self.aws.sfn().start_execution().state_machine_arn(machine).name(execution);
        // A shared wake-up, or the SDK's own retry, can meet an execution that has already ended.
        let started = request.input(serde_json::to_string(&turn)?).send().await;
        started.unless(|error| error.is("ExecutionAlreadyExists"))?;
        Ok(())
    }
}
