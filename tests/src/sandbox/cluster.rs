//! One test's cluster in a sandbox.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use aws_config::SdkConfig;
use drover_cloud::{Aws, Stack};
use drover_store::{Inventory, Record, State, Store};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Call, Fault, Injected, LogLine, Machine, Run, STACK, Sandbox};
use crate::kubernetes::Access;

/// Long enough for a loaded machine; only a failing test waits this long. `SANDBOX_PATIENCE` sets other seconds.
pub(super) fn patience() -> Duration {
    Duration::from_secs(std::env::var("SANDBOX_PATIENCE").map_or(240, |text| text.parse().expect("whole seconds")))
}

/// A name, and whatever comes to exist under it. Dropping this discards the cluster; if the test is failing, it
/// first prints the cluster's logs, failed calls and instances.
pub struct Cluster<'a> {
    pub name: String,
    pub sandbox: &'a Sandbox,
    /// For SDK clients.
    pub aws: SdkConfig,
    /// Drover's own records.
    pub store: Store,
}

impl Sandbox {
    /// Calls and logs are matched to a cluster by name, so choose one word that nothing else uses.
    pub async fn cluster(&self, name: &str) -> Cluster<'_> {
        let config = self.aws().await;
        let aws = Aws::new(config.clone());
        let stack = Stack::find(&aws, STACK).await.expect("SSM answers").expect("the stack is deployed");
        Cluster { name: name.into(), sandbox: self, aws: config, store: Store::new(&aws, &stack) }
    }
}

impl<'a> Cluster<'a> {
    /// A spec for this cluster in the sandbox's VPC. `rest` is more top-level YAML, such as `nodeGroups`.
    pub fn spec(&self, rest: &str) -> String {
        format!(
            r#"apiVersion: drover/v1
kind: Cluster
metadata:
  name: {}
controlPlane:
  version: "1.34"
  endpoint: public
network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60712, subnet-0a1b2c3d4e5f60713]
access:
  admins: [arn:aws:iam::111122223333:role/Admin]
{rest}
"#,
            self.name
        )
    }

    /// Writes the spec to a file, for the command line.
    pub fn file(&self, spec: &str) -> PathBuf {
        let path = self.sandbox.dir().join(format!("{}.yaml", self.name));
        std::fs::write(&path, spec).expect("the sandbox's folder is writable");
        path
    }

    /// Runs a `drover` command that takes a spec file, such as `plan`.
    pub async fn drover_with(&self, command: &str, spec: &str) -> Run {
        self.sandbox.drover(&[command, &self.file(spec).to_string_lossy()]).await
    }

    /// Runs `drover apply`, which must succeed.
    pub async fn apply(&self, spec: &str) {
        self.drover_with("apply", spec).await.success();
    }

    /// Uploads the spec with a plain S3 put, and returns the object's version.
    pub async fn upload(&self, spec: &str) -> String {
        let put = aws_sdk_s3::Client::new(&self.aws).put_object().bucket(self.sandbox.output("SpecBucket"));
        let put = put.key(self.key()).body(spec.as_bytes().to_vec().into());
        put.send().await.expect("the upload succeeds").version_id.expect("the bucket is versioned")
    }

    /// The spec's key in the spec bucket.
    pub fn key(&self) -> String {
        format!("specs/{}.yaml", self.name)
    }

    pub async fn record(&self) -> Record {
        Record::load(&self.store, &self.name).await.expect("the record can be read")
    }

    pub async fn inventory(&self) -> Inventory {
        Inventory::load(&self.store, &self.name).await.expect("the inventory can be read")
    }

    /// Waits until the cluster has settled on this upload and `reconcile` has ended.
    pub async fn settled_on(&self, revision: &str) -> Inventory {
        let settled = |it: &Inventory| it.state == State::Settled && it.revision.as_deref() == Some(revision);
        let inventory =
            self.eventually("the cluster to settle", async || Some(self.inventory().await).filter(settled)).await;
        self.loop_ended("reconcile").await;
        inventory
    }

    /// Uploads the spec and waits until the cluster has settled on it.
    pub async fn settle(&self, spec: &str) -> Inventory {
        self.settled_on(&self.upload(spec).await).await
    }

    /// Sets a node group's size as cluster-autoscaler would.
    pub async fn autoscale(&self, group: &str, size: i32) {
        let fleet = self.inventory().await.groups[group].current.clone().expect("the group exists");
        let set = aws_sdk_autoscaling::Client::new(&self.aws).set_desired_capacity().desired_capacity(size);
        set.auto_scaling_group_name(fleet.auto_scaling_group).send().await.expect("the size is within bounds");
    }

    /// Polls until `probe` yields a value.
    pub async fn eventually<T>(&self, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            assert!(started.elapsed() < patience(), "{}: gave up waiting for {what}", self.name);
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }

    /// Polls until `holds` does.
    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        self.eventually(what, async || holds().await.then_some(())).await
    }

    /// Calls a function of `tests/sandbox/control.py` that takes the cluster, with any other arguments.
    pub async fn ask<T: DeserializeOwned>(&self, command: &str, mut arguments: Value) -> T {
        arguments["cluster"] = self.name.as_str().into();
        self.sandbox.ask(command, arguments).await
    }

    /// The administrator's endpoint and token, once there is a control plane.
    pub async fn access(&self) -> Access {
        self.eventually("a control plane", async || self.ask("access", json!({})).await).await
    }

    pub async fn kube(&self) -> kube::Client {
        self.access().await.client().await.expect("the control plane's settings are sound")
    }

    /// Every instance that the cluster has had, oldest first.
    pub async fn machines(&self) -> Vec<Machine> {
        self.ask("machines", json!({})).await
    }

    /// Waits until exactly this many instances are left, all joined and in service, and returns them.
    pub async fn nodes(&self, count: usize) -> Vec<Machine> {
        self.eventually(&format!("exactly {count} nodes"), async || {
            let mut machines = self.machines().await;
            machines.retain(|machine| machine.state != "terminated");
            (machines.len() == count && machines.iter().all(Machine::in_service)).then_some(machines)
        })
        .await
    }

    /// Waits until the instance has been terminated.
    pub async fn terminated(&self, instance: &str) {
        let gone = |machine: &Machine| machine.id == instance && machine.state == "terminated";
        self.until(&format!("{instance} to terminate"), async || self.machines().await.iter().any(gone)).await
    }

    /// The loops, such as `reconcile`, that are running or waiting for this cluster.
    pub async fn loops(&self) -> Vec<String> {
        self.ask("loops", json!({})).await
    }

    /// Waits until this loop is neither running nor waiting.
    pub async fn loop_ended(&self, name: &str) {
        self.until(&format!("{name} to end"), async || !self.loops().await.iter().any(|it| it == name)).await
    }

    /// The AWS calls that name the cluster or touch what is tagged with it. Keep its length to skip them later.
    pub async fn calls(&self) -> Vec<Call> {
        self.ask("calls", json!({})).await
    }

    /// What the functions tried to change after the first `skip` calls, apart from Drover's own records and loops.
    pub async fn writes(&self, skip: usize) -> Vec<Call> {
        let own = ["events", "s3", "sqs", "states"];
        let changes = |call: &Call| call.write && call.caller != "Admin" && !own.contains(&call.service.as_str());
        self.calls().await.into_iter().skip(skip).filter(changes).collect()
    }

    /// The functions' log lines that name the cluster.
    pub async fn logs(&self) -> Vec<LogLine> {
        self.ask("logs", json!({})).await
    }

    /// Injects a fault into this cluster's calls alone.
    pub async fn inject(&self, fault: Fault) -> Injected<'a> {
        self.sandbox.inject(fault.with("cluster", self.name.as_str())).await
    }

    /// Kills the function's running invocations for this cluster, and says how many there were.
    pub async fn kill(&self, function: &str) -> usize {
        self.ask("kill", json!({"function": function})).await
    }

    /// Makes launches fail with this message from Auto Scaling, or succeed again.
    pub async fn fail_launches(&self, reason: Option<&str>) {
        self.ask("fail_launches", json!({"reason": reason})).await
    }

    /// Keeps instances from joining, or lets them.
    pub async fn block_joins(&self, blocked: bool) {
        self.ask("block_joins", json!({"blocked": blocked})).await
    }

    fn print_evidence(&self) {
        let about = json!({"cluster": self.name});
        let logs: Vec<LogLine> = self.sandbox.ask_blocking("logs", about.clone());
        let calls: Vec<Call> = self.sandbox.ask_blocking("calls", about.clone());
        let machines: Vec<Machine> = self.sandbox.ask_blocking("machines", about);
        let tail = |title: &str, lines: Vec<String>| {
            eprintln!("---- {}: {title}\n{}", self.name, lines[lines.len().saturating_sub(40)..].join("\n"));
        };
        tail("last log lines", logs.iter().map(|it| format!("{}: {}", it.function, it.line)).collect());
        let writes = calls.iter().filter(|call| call.write && !["s3", "states"].contains(&call.service.as_str()));
        tail("last writes", writes.map(Call::to_string).collect());
        let denied = calls.iter().filter(|call| call.denied()).map(Call::to_string);
        tail("calls that IAM denied", itertools::Itertools::unique(denied).collect());
        let describe =
            |it: &Machine| format!("{} {} {} {:?} {:?}", it.id, it.group, it.state, it.lifecycle, it.problem);
        tail("instances", machines.iter().map(describe).collect());
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_evidence();
        }
        self.sandbox.ask_blocking("discard", json!({"cluster": self.name}))
    }
}
