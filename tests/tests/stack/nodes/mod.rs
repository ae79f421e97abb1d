//! Events about instances, and rotation.

mod events;
mod hooks;
mod replacement;
mod rotation;
mod target_group;

use std::ops::Deref;

use drover_nodes::status::{Drains, Roster};
use drover_tests::kubernetes::{self as k8s, Observer, Score, Workload};
use drover_tests::sandbox::{ACCOUNT, Cluster, Machine, REGION, STACK, Sandbox, repository};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

const NAMESPACE: &str = "default";

/// A settled cluster.
struct Scene {
    cluster: Cluster<'static>,
    kube: kube::Client,
    nodes: Api<Node>,
    autoscaling: aws_sdk_autoscaling::Client,
}

impl Deref for Scene {
    type Target = Cluster<'static>;

    fn deref(&self) -> &Self::Target {
        &self.cluster
    }
}

impl Scene {
    /// `groups` is the spec's `nodeGroups`, which start `size` nodes.
    async fn start(name: &str, groups: &str, size: usize) -> (Self, Vec<Machine>) {
        let cluster = Sandbox::shared().cluster(name).await;
        cluster.settle(&cluster.spec(&format!("nodeGroups: {groups}"))).await;
        let machines = cluster.nodes(size).await;
        let (kube, autoscaling) = (cluster.kube().await, aws_sdk_autoscaling::Client::new(&cluster.aws));
        let scene = Self { nodes: Api::all(kube.clone()), cluster, kube, autoscaling };
        scene.rest().await;
        (scene, machines)
    }

    async fn change(&self, groups: &str) {
        self.upload(&self.spec(&format!("nodeGroups: {groups}"))).await;
    }

    async fn drover(&self, arguments: &[&str]) {
        self.sandbox.drover(arguments).await.success();
    }

    /// Runs a pass of `rotate` as the schedule would, without disturbing the other tests' clusters.
    async fn tick(&self) {
        let execution = uuid::Uuid::new_v4().to_string();
        let start = aws_sdk_sfn::Client::new(&self.aws).start_execution();
        let start = start.state_machine_arn(format!("arn:aws:states:{REGION}:{ACCOUNT}:stateMachine:{STACK}-rotate"));
        start.input(json!({"cluster": self.name, "execution": execution}).to_string()).send().await.unwrap();
    }

    async fn rest(&self) {
        self.until("every loop to end", async || self.loops().await.is_empty()).await;
    }

    async fn run(&self, workload: &Workload) {
        workload.create(&self.kube, NAMESPACE).await.unwrap();
        workload.ready(&self.kube, NAMESPACE).await;
    }

    /// Runs a one-replica Deployment on the machine, and then lets it run anywhere.
    async fn run_on(&self, machine: &Machine, workload: Workload) {
        let label = format!("runs-{}", workload.name);
        self.patch(&machine.node, json!({"metadata": {"labels": {&label: "true"}}})).await;
        let preference =
            json!({"weight": 100, "preference": {"matchExpressions": [{"key": label, "operator": "Exists"}]}});
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}});
        let workload = workload.pod_spec(json!({"affinity": affinity}));
        workload.create(&self.kube, NAMESPACE).await.unwrap();
        let pod = workload.ready(&self.kube, NAMESPACE).await.remove(0);
        assert_eq!(pod.spec.unwrap().node_name.as_ref(), Some(&machine.node));
    }

    async fn budget(&self, app: &str, rule: Value) {
        k8s::create(&self.kube, Some(NAMESPACE), k8s::budget(app, rule)).await.unwrap();
    }

    async fn observe(&self) -> Observer {
        Observer::start(&self.kube, Some(NAMESPACE)).await.unwrap()
    }

    async fn patch(&self, node: &str, patch: Value) {
        self.nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    async fn all_nodes(&self) -> Vec<Node> {
        self.nodes.list(&Default::default()).await.unwrap().items
    }

    async fn is_cordoned(&self, node: &str) -> bool {
        is_cordoned(&self.nodes.get(node).await.unwrap())
    }

    async fn machine(&self, id: &str) -> Machine {
        self.machines().await.into_iter().find(|machine| machine.id == id).unwrap()
    }

    /// An Auto Scaling group's desired size and maximum.
    async fn size(&self, fleet: &str) -> (i32, i32) {
        let reply =
            self.autoscaling.describe_auto_scaling_groups().auto_scaling_group_names(fleet).send().await.unwrap();
        let group = &reply.auto_scaling_groups()[0];
        (group.desired_capacity.unwrap(), group.max_size.unwrap())
    }

    async fn send(&self, body: impl ToString) {
        let send = aws_sdk_sqs::Client::new(&self.aws).send_message().queue_url(self.sandbox.output("NoticeQueue"));
        send.message_body(body.to_string()).send().await.unwrap();
    }

    async fn roster(&self) -> Roster {
        Roster::load(&self.store, &self.name).await.unwrap()
    }

    async fn drains(&self) -> Drains {
        Drains::load(&self.store, &self.name).await.unwrap()
    }

    async fn blocked_by(&self, words: &str) {
        let says = async || self.roster().await.blockers().iter().any(|blocker| blocker.contains(words));
        self.until(&format!("the status to say: {words}"), says).await;
    }

    /// How often the functions have made this call, with any outcome.
    async fn count(&self, action: &str) -> usize {
        self.calls().await.iter().filter(|call| call.action == action && call.caller != "Admin").count()
    }
}

/// A sample of events/nodes, about this machine and sent at this time.
fn event(sample: &str, machine: &Machine, at: Timestamp) -> Value {
    let text = std::fs::read_to_string(repository().join(format!("events/nodes/{sample}.json"))).unwrap();
    let text = text.replace("i-0a1b2c3d4e5f60718", &machine.id).replace("ci-builds", &machine.group);
    text.replace("2027-01-04T10:00:00Z", &format!("{at:.0}")).parse().unwrap()
}

fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

/// Whether anything of Drover's is on the node, beside the label of its group.
fn is_marked(node: &Node) -> bool {
    let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_ref());
    let annotations = node.metadata.annotations.iter().flatten();
    is_cordoned(node)
        || taints.is_some_and(|it| !it.is_empty())
        || annotations
            .into_iter()
            .any(|(key, _)| key.starts_with("drover.dev/") || key.starts_with("cluster-autoscaler"))
}

#[track_caller]
fn assert_lossless(score: &Score) {
    assert_eq!((score.replica_seconds_lost, &score.budget_breaches), (0.0, &Vec::new()));
}
