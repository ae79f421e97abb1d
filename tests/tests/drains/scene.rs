//! One test's namespace and nodes, on a control plane that all tests share.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_drain::names::HELD;
use drover_drain::{
    Drain, Error, NoTraffic, NodeRef, NodeState, Order, PodReport, PodState, Progress, RBAC_RULES, Report, Traffic,
    Wait,
};
use drover_tests::kubernetes::{self as k8s, ControlPlane, NEVER_READY, Observer, Workload, eventually};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, mpsc, watch};
use tokio::task::JoinHandle;

/// The user who has the library's rights and no others.
pub const DRAINER: &str = "drainer";
const PATIENCE: Duration = Duration::from_secs(120);

pub fn seconds(count: i64) -> SignedDuration {
    SignedDuration::from_secs(count)
}

pub async fn plane() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let start = || async {
        let plane = ControlPlane::temporary().await.unwrap();
        grant(&plane, DRAINER, serde_saphyr::from_str(RBAC_RULES).unwrap()).await;
        plane
    };
    PLANE.get_or_init(start).await
}

/// A client with the library's rights, less one verb on one resource.
pub async fn client_without(verb: &str, resource: &str) -> Client {
    let mut rules: Vec<Value> = serde_saphyr::from_str(RBAC_RULES).unwrap();
    let rule = rules.iter_mut().find(|rule| rule["resources"] == json!([resource])).unwrap();
    rule["verbs"].as_array_mut().unwrap().retain(|it| it != verb);
    let user = format!("cannot-{verb}-{resource}");
    grant(plane().await, &user, rules).await
}

async fn grant(plane: &ControlPlane, user: &str, rules: Vec<Value>) -> Client {
    let (admin, rbac) = (plane.access.client().await.unwrap(), "rbac.authorization.k8s.io");
    let object = |kind| json!({"apiVersion": format!("{rbac}/v1"), "kind": kind, "metadata": {"name": user}});
    let (mut role, mut binding) = (object("ClusterRole"), object("ClusterRoleBinding"));
    role["rules"] = rules.into();
    binding["roleRef"] = json!({"apiGroup": rbac, "kind": "ClusterRole", "name": user});
    binding["subjects"] = json!([{"apiGroup": rbac, "kind": "User", "name": user}]);
    k8s::create(&admin, None, role).await.unwrap();
    k8s::create(&admin, None, binding).await.unwrap();
    let client = plane.access.client_as(Some(user)).await.unwrap();
    let nodes = Api::<Node>::all(client.clone());
    eventually("the rights to apply", || async { nodes.list(&ListParams::default().limit(1)).await.ok() }).await;
    client
}

/// Workloads start on `<name>-old`, the only node at first.
pub struct Scene {
    pub name: String,
    pub admin: Client,
    pub drainer: Client,
    pub old: NodeRef,
}

impl Scene {
    pub async fn new(name: &str) -> Self {
        let access = &plane().await.access;
        let (admin, drainer) = (access.client().await.unwrap(), access.client_as(Some(DRAINER)).await.unwrap());
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        k8s::create(&admin, None, namespace).await.unwrap();
        let old = add_node(&admin, name, "old").await;
        Self { name: name.into(), admin, drainer, old }
    }

    /// A scene with `workload` running on the old node, and a spare node beside it.
    pub async fn with(name: &str, workload: Workload) -> Self {
        let scene = Self::new(name).await;
        scene.run(workload).await;
        scene.node("spare").await;
        scene
    }

    /// Adds the Ready node `<name>-<suffix>`, in a zone of its own.
    pub async fn node(&self, suffix: &str) -> NodeRef {
        add_node(&self.admin, &self.name, suffix).await
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.admin.clone(), &self.name)
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.admin.clone())
    }

    pub async fn old_node(&self) -> Node {
        self.nodes().get(&self.old.name).await.unwrap()
    }

    pub async fn create(&self, manifest: Value) {
        k8s::create(&self.admin, Some(&self.name), manifest).await.unwrap();
    }

    /// Starts a workload and waits for it. With `never_ready`, these first pods are let through all the same, so
    /// that only successors wait for [`Self::admit`].
    pub async fn run(&self, workload: Workload) -> Vec<Pod> {
        let workload = workload.on("scene", &self.name);
        workload.create(&self.admin, &self.name).await.unwrap();
        for pod in self.until_pods(&workload.name, |pods| pods.len() == workload.replicas).await {
            self.admit(&pod).await;
        }
        workload.ready(&self.admin, &self.name).await
    }

    /// Lets a `never_ready` pod turn Ready.
    pub async fn admit(&self, pod: &Pod) {
        if pod.annotations().contains_key(NEVER_READY) {
            patch(&self.api::<Pod>(), &pod.name_any(), json!({"metadata": {"annotations": {NEVER_READY: null}}})).await;
        }
    }

    /// Waits for `count` pods of `app` that have yet to be admitted.
    pub async fn successors(&self, app: &str, count: usize) -> Vec<Pod> {
        let gated =
            |pod: &Pod| pod.annotations().contains_key(NEVER_READY) && pod.metadata.deletion_timestamp.is_none();
        let pods = self.until_pods(app, |pods| pods.iter().filter(|pod| gated(pod)).count() == count).await;
        pods.into_iter().filter(gated).collect()
    }

    pub async fn admit_successors(&self, app: &str, count: usize) {
        for pod in self.successors(app, count).await {
            self.admit(&pod).await;
        }
    }

    /// Adds a budget over `app`, and waits for its first status.
    pub async fn budget(&self, app: &str, rule: Value) {
        self.add_budget(k8s::budget(app, rule)).await;
    }

    pub async fn add_budget(&self, manifest: Value) {
        let (name, api) =
            (manifest["metadata"]["name"].as_str().unwrap().to_owned(), self.api::<PodDisruptionBudget>());
        self.create(manifest).await;
        let counted = || async { api.get(&name).await.ok()?.status.filter(|status| status.current_healthy > 0) };
        eventually("the budget's status", counted).await;
    }

    pub async fn pods(&self, app: &str) -> Vec<Pod> {
        self.api().list(&ListParams::default().labels(&format!("app={app}"))).await.unwrap().items
    }

    pub async fn until_pods(&self, app: &str, wanted: impl Fn(&[Pod]) -> bool) -> Vec<Pod> {
        let what = format!("the pods of {}/{app} to be as expected", self.name);
        eventually(&what, || async { Some(self.pods(app).await).filter(|pods| wanted(pods)) }).await
    }

    pub async fn held(&self) -> Vec<Pod> {
        self.api().list(&ListParams::default().labels(HELD)).await.unwrap().items
    }

    /// The reasons of Drover's Events about one object, sorted.
    pub async fn events(&self, namespace: &str, object: &str) -> Vec<String> {
        let about = ListParams::default().fields(&format!("involvedObject.name={object},source=drover"));
        let events = Api::<Event>::namespaced(self.admin.clone(), namespace).list(&about).await.unwrap();
        let mut reasons: Vec<_> = events.into_iter().filter_map(|event| event.reason).collect();
        reasons.sort();
        reasons
    }

    pub async fn observe(&self) -> Observer {
        Observer::start(&self.admin, Some(&self.name)).await.unwrap()
    }

    /// An order for the old node, with no time limit.
    pub fn order(&self) -> Order {
        Order::new(self.old.clone(), "test", Timestamp::now())
    }

    pub fn order_within(&self, deadline: i64) -> Order {
        let order = self.order();
        Order { deadline: Some(order.since + seconds(deadline)), ..order }
    }

    pub fn drain(&self) -> Drain {
        Drain { holder: self.name.clone(), ..Drain::new(self.drainer.clone()) }
    }

    pub fn start(&self, order: Order) -> Running {
        Running::start(self.drain(), vec![order], NoTraffic)
    }

    /// Drains the old node to the end, which must be that it is empty.
    pub async fn drained(&self, order: Order) -> Vec<PodReport> {
        self.start(order).drained().await
    }
}

async fn add_node(admin: &Client, scene: &str, suffix: &str) -> NodeRef {
    let name = format!("{scene}-{suffix}");
    let mut manifest = k8s::node(&name, json!({"scene": scene, "topology.kubernetes.io/zone": name}));
    manifest["spec"]["providerID"] = format!("test://{}", uuid::Uuid::new_v4()).into();
    k8s::create(admin, None, manifest).await.unwrap();
    let nodes = Api::<Node>::all(admin.clone());
    let untainted = |node: &Node| node.spec.as_ref().is_some_and(|spec| spec.taints.iter().flatten().count() == 0);
    NodeRef::of(&eventually("a node to be Ready", || async { nodes.get(&name).await.ok().filter(untainted) }).await)
}

pub async fn patch<K: Clone + DeserializeOwned + std::fmt::Debug>(api: &Api<K>, name: &str, change: Value) {
    api.patch(name, &PatchParams::default(), &Patch::Merge(change)).await.unwrap();
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

pub fn owner_kind(pod: &Pod) -> &str {
    &pod.owner_references().iter().find(|owner| owner.controller == Some(true)).unwrap().kind
}

/// A drain in the background. Dropping it is a crash.
pub struct Running {
    pub orders: watch::Sender<Vec<Order>>,
    progress: mpsc::UnboundedReceiver<Progress>,
    pods: BTreeMap<String, PodReport>,
    nodes: BTreeMap<NodeRef, NodeState>,
    task: JoinHandle<Result<Report, Error>>,
}

impl Running {
    pub fn start(drain: Drain, orders: Vec<Order>, traffic: impl Traffic + Send + 'static) -> Self {
        let ((orders, listening), (reporting, progress)) = (watch::channel(orders), mpsc::unbounded_channel());
        let task =
            tokio::spawn(async move { Drain { progress: Some(reporting), ..drain }.run(listening, &traffic).await });
        Self { orders, progress, pods: BTreeMap::new(), nodes: BTreeMap::new(), task }
    }

    async fn until(&mut self, what: String, reached: impl Fn(&Self) -> bool) {
        while !reached(self) {
            match tokio::time::timeout(PATIENCE, self.progress.recv()).await {
                Ok(Some(Progress::Pod { pod, .. })) => drop(self.pods.insert(pod.uid.clone(), pod)),
                Ok(Some(Progress::Node { node, state })) => drop(self.nodes.insert(node, state)),
                _ => panic!("never saw {what}: {:#?} {:#?}", self.nodes, self.pods),
            }
        }
    }

    /// Follows progress until `count` pods wait for this.
    pub async fn until_waiting(&mut self, count: usize, wait: Wait) {
        let state = PodState::Waiting(wait);
        let reached = |run: &Self| run.pods.values().filter(|pod| pod.state == state).count() == count;
        self.until(format!("{count} pods {state:?}"), reached).await;
    }

    pub async fn until_node(&mut self, node: &NodeRef, state: NodeState) {
        self.until(format!("{} {state:?}", node.name), |run| run.nodes.get(node) == Some(&state)).await;
    }

    pub async fn until_node_is(&mut self, node: &NodeRef, wanted: impl Fn(&NodeState) -> bool) {
        self.until(format!("{} as expected", node.name), |run| run.nodes.get(node).is_some_and(&wanted)).await;
    }

    pub async fn finish(mut self) -> Report {
        match tokio::time::timeout(PATIENCE, &mut self.task).await {
            Ok(ended) => ended.unwrap().unwrap(),
            Err(_) => panic!(
                "the drain never ended: {:#?}",
                std::iter::from_fn(|| self.progress.try_recv().ok()).collect::<Vec<_>>()
            ),
        }
    }

    /// The pods of all nodes, each of which must end drained.
    pub async fn drained(self) -> Vec<PodReport> {
        let report = self.finish().await;
        assert!(report.nodes.iter().all(|node| node.state == NodeState::Drained), "{report:#?}");
        report.nodes.into_iter().flat_map(|node| node.pods).collect()
    }

    pub async fn withdraw(self) -> Report {
        self.orders.send(Vec::new()).unwrap();
        self.finish().await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
