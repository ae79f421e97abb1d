//! The emulator's control API, for the whole stack. `tests/sandbox/control.py` is the other end.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Sandbox;

/// An AWS call that the sandbox answered.
#[derive(Debug, Clone, Deserialize)]
pub struct Call {
    /// Seconds since the epoch.
    pub time: f64,
    /// A function's name, such as `reconcile`, or `Admin` for tests and the command line.
    pub caller: String,
    pub service: String,
    pub action: String,
    pub resource: String,
    pub write: bool,
    /// As `Code: message`.
    pub error: Option<String>,
}

impl Call {
    /// Whether IAM refused it.
    pub fn denied(&self) -> bool {
        let codes = ["AccessDenied", "UnauthorizedOperation", "403"];
        self.error.as_ref().is_some_and(|error| codes.iter().any(|code| error.starts_with(code)))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}:{} {}", self.caller, self.service, self.action, self.resource)?;
        self.error.iter().try_for_each(|error| write!(out, " -> {error}"))
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct LogLine {
    pub time: f64,
    pub function: String,
    pub line: String,
}

/// An instance, as EC2, Auto Scaling and its kubelet see it.
#[derive(Debug, Clone, Deserialize)]
pub struct Machine {
    pub id: String,
    /// The name of its Node.
    pub node: String,
    pub zone: String,
    pub spot: bool,
    /// EC2's state, such as `running`.
    pub state: String,
    pub tags: BTreeMap<String, String>,
    /// The name of its Auto Scaling group.
    pub group: String,
    /// Auto Scaling's state, such as `Terminating:Wait`, while it is in the group.
    pub lifecycle: Option<String>,
    pub joined: bool,
    /// Why it has not joined.
    pub problem: Option<String>,
}

impl Machine {
    pub fn in_service(&self) -> bool {
        self.joined && self.state == "running" && self.lifecycle.as_deref() == Some("InService")
    }
}

/// Trouble for the functions' AWS calls. It strikes the next matching call, unless told otherwise.
#[derive(Debug, Clone)]
pub struct Fault(pub(super) Value);

impl Fault {
    /// Throttles this share of calls, from 0 to 1, until it is withdrawn.
    pub fn throttle(share: f64) -> Self {
        Self(json!({"effect": "throttle", "share": share}))
    }

    pub fn fail(status: u16, code: &str, message: &str) -> Self {
        Self(json!({"effect": "fail", "status": status, "code": code, "message": message})).times(1)
    }

    /// Holds the call this long, then carries it out.
    pub fn hang(seconds: f64) -> Self {
        Self(json!({"effect": "hang", "seconds": seconds})).times(1)
    }

    /// Carries the call out, then answers with a server error.
    pub fn lose_reply() -> Self {
        Self(json!({"effect": "lose"})).times(1)
    }

    /// Only this call, such as `eks` and `CreateNodegroup`.
    pub fn on(self, service: &str, action: &str) -> Self {
        self.with("service", service).with("action", action)
    }

    /// Only this function's calls, or `Admin` for the command line's.
    pub fn by(self, caller: &str) -> Self {
        self.with("caller", caller)
    }

    /// Only calls whose resource holds this text.
    pub fn touching(self, resource: &str) -> Self {
        self.with("resource", resource)
    }

    pub fn writes_only(self) -> Self {
        self.with("writes_only", true)
    }

    pub fn times(self, times: u32) -> Self {
        self.with("times", times)
    }

    pub fn until_withdrawn(self) -> Self {
        self.with("times", Value::Null)
    }

    pub(super) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[key] = value.into();
        self
    }
}

/// A fault that is in force.
pub struct Injected<'a> {
    sandbox: &'a Sandbox,
    id: usize,
}

impl Injected<'_> {
    /// Whether it has struck as many times as it was to.
    pub async fn spent(&self) -> bool {
        self.sandbox.ask::<Option<u32>>("strikes_left", json!({"fault": self.id})).await == Some(0)
    }

    pub async fn withdraw(self) {
        self.sandbox.ask("withdraw", json!({"fault": self.id})).await
    }
}

impl Sandbox {
    /// Calls any function of `tests/sandbox/control.py` with its arguments by name.
    pub async fn ask<T: DeserializeOwned>(&self, command: &str, arguments: Value) -> T {
        let request = self.http.post(format!("{}/_sandbox/{command}", self.endpoint)).json(&arguments);
        let response = request.send().await.expect("the emulator is running");
        let (status, text) = (response.status(), response.text().await.expect("the emulator is running"));
        assert!(status.is_success(), "the sandbox refused {command} {arguments}: {text}");
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("unexpected reply to {command}: {error}"))
    }

    /// For code that cannot await, inside a runtime or not.
    pub(super) fn ask_blocking<T: DeserializeOwned + Send>(&self, command: &str, arguments: Value) -> T {
        let ask = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime can start").block_on(self.ask(command, arguments))
        };
        std::thread::scope(|scope| scope.spawn(ask).join()).expect("the emulator answers")
    }

    pub async fn calls(&self) -> Vec<Call> {
        self.ask("calls", json!({})).await
    }

    pub async fn logs(&self) -> Vec<LogLine> {
        self.ask("logs", json!({})).await
    }

    /// Puts a whole EventBridge event on the default bus, as if from AWS.
    pub async fn emit(&self, event: Value) {
        self.ask("emit", json!({"event": event})).await
    }

    /// Warns of a spot interruption now, and reclaims the instances after `seconds`. AWS gives 120.
    pub async fn interrupt(&self, instances: &[&str], seconds: f64) {
        self.ask("interrupt", json!({"ids": instances, "seconds": seconds})).await
    }

    pub async fn advise_rebalance(&self, instance: &str) {
        self.ask("advise_rebalance", json!({"instance": instance})).await
    }

    /// Backdates an instance's launch so that it is this old now.
    pub async fn age(&self, instance: &str, age: jiff::SignedDuration) {
        self.ask("age", json!({"instance": instance, "seconds": age.as_secs_f64()})).await
    }

    pub async fn fire_schedule(&self) {
        self.ask("fire_schedule", json!({})).await
    }

    /// Releases a newer node image of every kind.
    pub async fn publish_image(&self) {
        self.ask("publish_image", json!({})).await
    }

    /// Sets any of the `Delays` of `tests/sandbox/world.py`, in seconds, or `wait_scale` for state machines' waits.
    pub async fn set_delays(&self, delays: Value) {
        self.ask("set_delays", delays).await
    }

    pub async fn inject(&self, fault: Fault) -> Injected<'_> {
        Injected { sandbox: self, id: self.ask("inject", fault.0).await }
    }

    /// Caps the account's concurrent Lambda invocations.
    pub async fn cap_concurrency(&self, limit: u32) {
        self.ask("cap_concurrency", json!({"limit": limit})).await
    }

    /// The most resident memory that one process of the function has had, in bytes.
    pub async fn peak_memory(&self, function: &str) -> u64 {
        self.ask("peak_memory", json!({"function": function})).await
    }
}
