//! The loop: watch, plan, act.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use crate::act::{self, Outcome};
use crate::events::Events;
use crate::memory::Memory;
use crate::plan::{Action, Plan, plan};
use crate::recorder::Recorder;
use crate::snapshot::Feed;
use crate::traffic::Questions;
use crate::{Error, NodeState, Order, PodState, Progress, Report, Traffic, Wait, describe, names};

/// Requests on the wire at once. More would only queue in the API server.
const PARALLEL: usize = 16;
/// Actions decided but not yet answered. The rest wait for a later plan, which knows more.
const OUTSTANDING: usize = 96;
const ASK_AGAIN: Duration = Duration::from_secs(2);
/// How soon a caller should return to a drain that is blocked.
const LOOK_AGAIN: Duration = Duration::from_secs(10);
/// How long an idle limit stretches while pods are starting or stopping.
const IDLE_WHILE_MOVING: Duration = Duration::from_secs(30);
/// With a deadline this near, a run does not stop for being idle.
const IMMINENT: Duration = Duration::from_secs(180);
/// How long a run that is stopping waits for the answers to its last requests.
const WIND_DOWN: Duration = Duration::from_secs(2);

/// One run of a cluster's drain.
pub struct Drain {
    pub client: Client,
    /// Who holds pods. A run takes over the holds of earlier runs with the same name at once, and sweeps others'
    /// only when they lapse, so two drains that may run together need different names.
    pub holder: String,
    /// When to return, finished or not. It takes up to five seconds more.
    pub stop_at: Option<Timestamp>,
    /// Return once everything has been blocked this long, unless a deadline is near.
    pub stop_when_idle: Option<Duration>,
    /// Told of each change in a node or a pod as it happens.
    pub progress: Option<mpsc::UnboundedSender<Progress>>,
}

impl Drain {
    /// A run with no limits, under the name that the deployed stack uses.
    pub fn new(client: Client) -> Self {
        Self { client, holder: "drover".into(), stop_at: None, stop_when_idle: None, progress: None }
    }

    /// Carries out `orders`, following changes to them, until all are finished or a limit is reached.
    ///
    /// Pods held on nodes with no order are let go, so with no orders this is a sweep. Stopping at a limit, failing
    /// or being dropped leaves pods held and nodes cordoned for the next run to resume.
    ///
    /// # Errors
    /// When the cluster cannot be read. No node is reported done from a view that may be out of date.
    pub async fn run(self, mut orders: watch::Receiver<Vec<Order>>, traffic: &impl Traffic) -> Result<Report, Error> {
        if orders.borrow().is_empty() && !any_held(&self.client).await? && orders.borrow().is_empty() {
            return Ok(Report::default());
        }
        let time_left = self.stop_at.map_or(Duration::MAX, |at| until(at) + WIND_DOWN);
        let too_slow = |_| Error::Read { kind: "objects".into(), message: "the time limit came first".into() };
        let feed = tokio::time::timeout(time_left, Feed::open(&self.client)).await.map_err(too_slow)??;
        let mut run = Run {
            feed,
            orders: Vec::new(),
            memory: Memory::new(self.holder.clone()),
            recorder: Recorder::new(self.progress.clone(), Events::start(self.client.clone()), Timestamp::now()),
            requests: JoinSet::new(),
            wire: Arc::new(Semaphore::new(PARALLEL)),
            limits: Self { progress: None, ..self },
        };
        run.take_orders(&orders.borrow_and_update());
        let mut asking = FuturesUnordered::new();
        let mut ask_again = Timestamp::MIN;
        loop {
            let began = Instant::now();
            let mut round = run.round()?;
            let now = Timestamp::now();
            if round.ends && !orders.has_changed().unwrap_or(false) || run.limits.stop_at.is_some_and(|at| at <= now) {
                return Ok(run.finish(round).await);
            }
            if asking.is_empty() && !round.questions.is_empty() {
                if ask_again <= now || run.has_new(&round.questions) {
                    asking.push(std::mem::take(&mut round.questions).ask(traffic));
                } else {
                    round.wake = round.wake.min(ask_again);
                }
            }
            // In a large or busy cluster changes never pause, so planning is held to a share of the time.
            tokio::time::sleep((began.elapsed() * 3).min(Duration::from_millis(250))).await;

            tokio::select! {
                Ok(()) = orders.changed() => run.take_orders(&orders.borrow_and_update()),
                Some(answers) = asking.next() => {
                    run.memory.learn(answers);
                    ask_again = Timestamp::now() + ASK_AGAIN;
                }
                Some(Ok(answered)) = run.requests.join_next() => run.settle(answered),
                () = run.feed.changed() => {}
                () = tokio::time::sleep(until(round.wake)) => {}
            }
        }
    }
}

struct Run {
    limits: Drain,
    feed: Feed,
    orders: Vec<Order>,
    memory: Memory,
    recorder: Recorder,
    requests: JoinSet<(Action, Outcome)>,
    wire: Arc<Semaphore>,
}

/// What is left of a plan once its actions have been started.
struct Round {
    ends: bool,
    wake: Timestamp,
    questions: Questions,
    still_held: BTreeMap<String, String>,
    look_again: Option<Timestamp>,
}

impl Run {
    /// An order that is dropped before its node is done counts as withdrawn.
    fn take_orders(&mut self, given: &[Order]) {
        let dropped = std::mem::replace(&mut self.orders, given.to_vec()).into_iter().filter(|old| {
            given.iter().all(|order| order.node != old.node)
                && !self.recorder.state(&old.node).is_some_and(NodeState::is_done)
        });
        let withdrawn: Vec<_> = dropped.map(|old| Order { withdrawn: true, ..old }).collect();
        self.orders.extend(withdrawn);
    }

    fn round(&mut self) -> Result<Round, Error> {
        while let Some(answered) = self.requests.try_join_next() {
            self.settle(answered.expect("a request task neither panics nor is aborted"));
        }
        self.feed.catch_up()?;
        let now = Timestamp::now();
        self.memory.observe(&self.feed.snapshot, &self.orders, now);
        let mut plan = plan(&self.feed.snapshot, &self.orders, &self.memory, now);
        if let Some(message) = self.feed.fault() {
            plan.actions.retain(Action::is_safe_when_blind);
            for node in &mut plan.nodes {
                if !node.state.is_finished() || self.recorder.state(&node.order.node) != Some(&node.state) {
                    node.state = NodeState::Waiting(Wait::Error { message: message.into() });
                }
            }
        }
        for node in &plan.nodes {
            self.recorder.observe(node, &self.memory, now);
        }

        let at_rest = self.requests.is_empty() && plan.actions.is_empty();
        let finished = at_rest && plan.is_finished();
        let idle_at = self.idle_limit(&plan, now).map(|limit| self.recorder.last_change() + limit);
        let soon = plan.alarm.unwrap_or(Timestamp::MAX).min(now + LOOK_AGAIN);
        let round = Round {
            ends: finished || (at_rest && idle_at.is_some_and(|at| at <= now)),
            wake: [idle_at, self.limits.stop_at]
                .into_iter()
                .flatten()
                .filter(|at| *at > now)
                .fold(soon, Timestamp::min),
            look_again: match (finished && plan.still_held.is_empty(), at_rest) {
                (true, _) => plan.next_sweep,
                (false, true) => Some(soon),
                (false, false) => Some(now),
            },
            questions: plan.questions,
            still_held: plan.still_held,
        };
        let mut actions = plan.actions;
        if self.limits.stop_at.is_none_or(|at| now < at) {
            actions.truncate(OUTSTANDING.saturating_sub(self.requests.len()));
            actions.into_iter().for_each(|action| self.start(action));
        }
        // Once undone, the node is free for anyone to mark again.
        self.orders.retain(|order| self.recorder.state(&order.node) != Some(&NodeState::Withdrawn));
        Ok(round)
    }

    fn idle_limit(&self, plan: &Plan, now: Timestamp) -> Option<Duration> {
        let mut limit = self.limits.stop_when_idle?;
        for node in plan.nodes.iter().filter(|node| !node.state.is_finished()) {
            if node.order.deadline.is_some_and(|deadline| deadline < now + IMMINENT) {
                return None;
            }
            let moving = |state: &PodState| {
                matches!(
                    state,
                    PodState::Stopping | PodState::Waiting(Wait::Successor | Wait::TargetHealth | Wait::Turn)
                )
            };
            if matches!(node.state, NodeState::Waiting(Wait::Cordon | Wait::Turn))
                || node.pods.iter().any(|(_, state)| moving(state))
            {
                limit = limit.max(IDLE_WHILE_MOVING);
            }
        }
        Some(limit)
    }

    fn has_new(&self, questions: &Questions) -> bool {
        questions.successors.iter().any(|(uid, _)| !self.memory.healthy.contains_key(uid))
            || questions.nodes.iter().any(|node| self.memory.nodes.get(node).is_none_or(|it| it.deregistered.is_none()))
    }

    fn start(&mut self, action: Action) {
        // Two orders that name one node in different ways would plan everything twice.
        if self.memory.attempt(action.subject().0).in_flight {
            return;
        }
        self.memory.begin(&action);
        let (client, wire) = (self.limits.client.clone(), self.wire.clone());
        self.requests.spawn(async move {
            let _turn = wire.acquire().await;
            let outcome = act::perform(&client, &action).await;
            (action, outcome)
        });
    }

    fn settle(&mut self, (action, outcome): (Action, Outcome)) {
        let now = Timestamp::now();
        self.memory.end(&action, &outcome, now);
        match &outcome {
            Outcome::Done => self.recorder.done(&action, now),
            Outcome::Refused(message) | Outcome::Failed(message) => tracing::warn!(message, "a request failed"),
            Outcome::Outdated | Outcome::OverBudget(_) => {}
        }
    }

    async fn finish(mut self, round: Round) -> Report {
        let limit = tokio::time::Instant::now() + WIND_DOWN;
        while let Ok(Some(Ok(answered))) = tokio::time::timeout_at(limit, self.requests.join_next()).await {
            self.settle(answered);
        }
        drop((self.requests, self.feed));
        self.recorder.finish(round.still_held, round.look_again).await
    }
}

fn until(moment: Timestamp) -> Duration {
    Timestamp::now().duration_until(moment).try_into().unwrap_or_default()
}

/// Spares a sweep of a quiet cluster from listing all of it.
async fn any_held(client: &Client) -> Result<bool, Error> {
    let held = Api::<Pod>::all(client.clone()).list(&ListParams::default().labels(names::HELD).limit(1)).await;
    let held = held.map_err(|error| Error::Read { kind: "pods".into(), message: describe(&error) })?;
    Ok(!held.items.is_empty() || held.metadata.continue_.is_some_and(|token| !token.is_empty()))
}
