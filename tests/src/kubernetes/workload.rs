//! Small builders for the objects that tests run. Every workload's pods carry the label `app: <name>`.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{NEVER_READY, RUN_FOR, START_DELAY, STOP_DELAY, eventually};

/// Creates any object from its manifest. `namespace` is `None` for a kind that has none.
pub async fn create(client: &Client, namespace: Option<&str>, manifest: Value) -> Result<DynamicObject> {
    let object: DynamicObject = serde_json::from_value(manifest)?;
    let kind = GroupVersionKind::try_from(object.types.as_ref().context("the manifest names no kind")?)?;
    let resource = ApiResource::from_gvk(&kind);
    let api = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    Ok(api.create(&PostParams::default(), &object).await?)
}

/// A Node with room for 110 pods. `labels` is an object.
pub fn node(name: &str, mut labels: Value) -> Value {
    labels["kubernetes.io/hostname"] = name.into();
    let room = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": room, "allocatable": room},
    })
}

/// A disruption budget over `app`, with a `rule` such as `{"maxUnavailable": 1}`.
pub fn budget(app: &str, rule: Value) -> Value {
    let mut spec = json!({"selector": {"matchLabels": {"app": app}}});
    merge(&mut spec, rule);
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec})
}

/// Ready and not terminating.
pub fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// A controller and its pod template, or a bare pod. Times are in seconds.
#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub replicas: usize,
    api_version: &'static str,
    kind: &'static str,
    spec: Value,
    pod: Value,
}

impl Workload {
    fn new(api_version: &'static str, kind: &'static str, name: &str, replicas: usize) -> Self {
        let pod = json!({
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [{"name": "main", "image": "app"}]},
        });
        Self { name: name.into(), replicas, api_version, kind, spec: json!({}), pod }
    }

    fn replicated(kind: &'static str, name: &str, replicas: usize) -> Self {
        Self::new("apps/v1", kind, name, replicas)
            .spec(json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}}))
    }

    pub fn deployment(name: &str, replicas: usize) -> Self {
        Self::replicated("Deployment", name, replicas)
    }

    pub fn replica_set(name: &str, replicas: usize) -> Self {
        Self::replicated("ReplicaSet", name, replicas)
    }

    pub fn stateful_set(name: &str, replicas: usize) -> Self {
        Self::replicated("StatefulSet", name, replicas).spec(json!({"serviceName": name}))
    }

    /// `nodes` is how many pods to expect.
    pub fn daemon_set(name: &str, nodes: usize) -> Self {
        Self::new("apps/v1", "DaemonSet", name, nodes).spec(json!({"selector": {"matchLabels": {"app": name}}}))
    }

    pub fn job(name: &str) -> Self {
        Self::new("batch/v1", "Job", name, 1).pod_spec(json!({"restartPolicy": "Never"}))
    }

    pub fn bare_pod(name: &str) -> Self {
        Self::new("v1", "Pod", name, 1).pod_spec(json!({"restartPolicy": "Never"}))
    }

    /// Merges `fields` into the controller's spec.
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.spec, fields);
        self
    }

    /// Merges `fields` into the pod's spec.
    pub fn pod_spec(mut self, fields: Value) -> Self {
        merge(&mut self.pod["spec"], fields);
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.pod["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.pod["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Runs only on nodes with this label.
    pub fn on(self, key: &str, value: &str) -> Self {
        self.pod_spec(json!({"nodeSelector": {key: value}}))
    }

    pub fn starts_in(self, seconds: f64) -> Self {
        self.annotate(START_DELAY, &format!("{seconds}s"))
    }

    pub fn stops_in(self, seconds: f64) -> Self {
        self.annotate(STOP_DELAY, &format!("{seconds}s"))
    }

    pub fn runs_for(self, seconds: f64) -> Self {
        self.annotate(RUN_FOR, &format!("{seconds}s"))
    }

    pub fn never_ready(self) -> Self {
        self.annotate(NEVER_READY, "true")
    }

    pub fn grace(self, seconds: u32) -> Self {
        self.pod_spec(json!({"terminationGracePeriodSeconds": seconds}))
    }

    pub fn manifest(&self) -> Value {
        let mut manifest = match self.kind {
            "Pod" => self.pod.clone(),
            _ => json!({"spec": {"template": self.pod}}),
        };
        let head = json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": self.name}});
        merge(&mut manifest, head);
        merge(&mut manifest["spec"], self.spec.clone());
        manifest
    }

    pub async fn create(&self, client: &Client, namespace: &str) -> Result<()> {
        create(client, Some(namespace), self.manifest()).await.map(drop)
    }

    /// Waits until exactly its replicas exist and all are serving, and returns them.
    pub async fn ready(&self, client: &Client, namespace: &str) -> Vec<Pod> {
        let api: Api<Pod> = Api::namespaced(client.clone(), namespace);
        let own = ListParams::default().labels(&format!("app={}", self.name));
        eventually(&format!("{namespace}/{} to be ready", self.name), || async {
            let pods = api.list(&own).await.ok()?.items;
            (pods.len() == self.replicas && pods.iter().all(is_serving)).then_some(pods)
        })
        .await
    }
}

fn merge(target: &mut Value, fields: Value) {
    match fields {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut target[key], value)),
        value => *target = value,
    }
}
