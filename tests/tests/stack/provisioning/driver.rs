//! Runs the planner and the kinds in this process, so that a test decides what happens to each step.

use std::cell::RefCell;

use aws_config::retry::RetryConfig;
use drover_cloud::{Class, Result};
use drover_loops::{Context, review::observe_and_plan};
use drover_resources::{Action, Gate, Plan, Scope, Step};
use drover_spec::Spec;
use drover_store::{End, Memory};
use drover_tests::sandbox::Cluster;
use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;

pub struct Driver<'a> {
    cluster: &'a Cluster<'a>,
    context: Context,
    pub spec: Spec,
    pub end: Option<End>,
    /// Only what `reconcile` stores before it acts, which is all that survives a crash.
    memory: RefCell<Memory>,
}

pub fn parse(spec: &str) -> Spec {
    drover_spec::parse(spec.as_bytes()).unwrap_or_else(|problems| panic!("{}", problems.iter().join("\n"))).spec
}

pub fn kind(step: &Step) -> &str {
    step.address.split('/').next().unwrap()
}

pub fn is_settled(plan: &Plan) -> bool {
    plan.steps.iter().all(|step| step.action == Action::Keep && step.gate == Gate::Open)
}

impl<'a> Driver<'a> {
    /// The SDK retries nothing, so a failed call ends its step as a crash would.
    pub async fn new(cluster: &'a Cluster<'a>, spec: &str) -> Self {
        let context = super::context(cluster.aws.to_builder().retry_config(RetryConfig::disabled()).build()).await;
        Self { cluster, context, spec: parse(spec), end: None, memory: RefCell::default() }
    }

    fn scope<'s>(&'s self, memory: &'s Memory) -> Scope<'s> {
        let mut scope = Scope::new(&self.context.aws, &self.context.stack, &self.spec, memory);
        (scope.end, scope.reads_kubernetes) = (self.end, true);
        scope
    }

    pub async fn plan(&self) -> Plan {
        let memory = self.memory.borrow().clone();
        let (_, plan) =
            Box::pin(observe_and_plan(&self.context, &self.scope(&memory), Timestamp::UNIX_EPOCH)).await.unwrap();
        let mut memory = self.memory.borrow_mut();
        let is_missing =
            |address: &String| plan.steps.iter().any(|it| it.address == *address && it.action == Action::Create);
        memory.creating.retain(|address, _| is_missing(address));
        memory.tag_keys.extend(self.spec.metadata.tags.keys().cloned());
        plan
    }

    pub async fn perform(&self, step: &Step) -> Result<()> {
        if step.action == Action::Create {
            self.memory.borrow_mut().creating.insert(step.address.clone(), Timestamp::now());
        }
        let memory = self.memory.borrow().clone();
        step.perform(&self.scope(&memory)).await.map(drop)
    }

    /// Gives every step that is ready to `act`, round after round, until `done` accepts a plan.
    pub async fn run(&self, mut done: impl FnMut(&Plan) -> bool, act: impl AsyncFn(&Step)) -> Plan {
        let left = Unfinished::default();
        let round = async || {
            let plan = self.plan().await;
            if done(&plan) {
                return Some(plan);
            }
            let open = plan.steps.iter().filter(|step| step.action != Action::Keep || step.gate != Gate::Open);
            left.0.replace(
                open.map(|it| format!("{} {:?} {:?} {:?}", it.address, it.action, it.gate, it.changes)).join("\n"),
            );
            join_all(plan.steps.iter().filter(|step| step.is_ready()).map(|step| act(step))).await;
            None
        };
        self.cluster.eventually("the plan to run out", round).await
    }

    /// Performs a step, which may fail only in a way that `reconcile` would try again.
    pub async fn attempt(&self, step: &Step) {
        if let Err(error) = self.perform(step).await {
            assert!(error.class == Class::Passing || Step::may_be_lag(&error), "{}: {error}", step.address);
        }
    }

    pub async fn settle(&self) -> Plan {
        self.run(is_settled, async |step| self.attempt(step).await).await
    }
}

/// Prints the last plan if the test fails.
#[derive(Default)]
struct Unfinished(RefCell<String>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the last plan\n{}", self.0.borrow());
        }
    }
}
