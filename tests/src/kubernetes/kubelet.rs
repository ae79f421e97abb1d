//! Plays the kubelet of every Node, and the node controller for those whose kubelet is down.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

/// On a Node, `down`: it turns NotReady, its pods unready, and nothing on it starts or stops.
pub const KUBELET: &str = "sandbox.drover.dev/kubelet";
/// On a pod: how long after binding it turns Ready, such as `1.5s`. At once by default.
pub const START_DELAY: &str = "sandbox.drover.dev/start-delay";
/// On a pod: how long after deletion it is gone, capped by its grace period. At once by default.
pub const STOP_DELAY: &str = "sandbox.drover.dev/stop-delay";
/// On a pod, `true`: it runs but is not Ready, for as long as the annotation stays.
pub const NEVER_READY: &str = "sandbox.drover.dev/never-ready";
/// On a pod: it succeeds after running this long.
pub const RUN_FOR: &str = "sandbox.drover.dev/run-for";

const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

/// The next thing to happen to a pod.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Run { ready: bool, after: Duration },
    Succeed { after: Duration },
    Remove { after: Duration },
}

struct Kubelet {
    client: Client,
    /// Whether each node's kubelet is up; `None` once its Node is deleted.
    nodes: HashMap<String, Option<bool>>,
    pods: HashMap<String, Pod>,
    steps: HashMap<String, (Step, AbortHandle)>,
    addresses: u32,
}

pub async fn run(client: Client) {
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut nodes = watcher(Api::<Node>::all(client.clone()), watcher::Config::default()).default_backoff().boxed();
    let mut pods = watcher(Api::<Pod>::all(client.clone()), bound).default_backoff().boxed();
    let mut kubelet =
        Kubelet { client, nodes: HashMap::new(), pods: HashMap::new(), steps: HashMap::new(), addresses: 0 };
    loop {
        use watcher::Event::{Apply, Delete, InitApply};
        tokio::select! {
            Some(event) = nodes.next() => match event {
                Ok(Apply(node) | InitApply(node)) => kubelet.tend_node(&node),
                Ok(Delete(node)) => kubelet.set_node(node.name_any(), None),
                _ => {}
            },
            Some(event) = pods.next() => match event {
                Ok(Apply(pod) | InitApply(pod)) => {
                    let uid = pod.uid().unwrap_or_default();
                    kubelet.pods.insert(uid.clone(), pod);
                    kubelet.tend_pod(&uid);
                }
                Ok(Delete(pod)) => {
                    let uid = pod.uid().unwrap_or_default();
                    kubelet.pods.remove(&uid);
                    kubelet.tend_pod(&uid);
                }
                _ => {}
            },
        }
    }
}

impl Kubelet {
    fn tend_node(&mut self, node: &Node) {
        let up = node.annotations().get(KUBELET).is_none_or(|state| state != "down");
        self.set_node(node.name_any(), Some(up));
        if let Some((status, patch)) = node_patch(node, up) {
            let (api, name) = (Api::<Node>::all(self.client.clone()), node.name_any());
            tokio::spawn(persist(move || {
                let (api, name, patch) = (api.clone(), name.clone(), patch.clone());
                async move {
                    match status {
                        true => api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await,
                        false => api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await,
                    }
                }
            }));
        }
    }

    fn set_node(&mut self, name: String, up: Option<bool>) {
        if self.nodes.insert(name.clone(), up) != Some(up) {
            let on_node = self.pods.iter().filter(|(_, pod)| node_of(pod) == name).map(|(uid, _)| uid.clone());
            on_node.collect::<Vec<_>>().iter().for_each(|uid| self.tend_pod(uid));
        }
    }

    fn tend_pod(&mut self, uid: &str) {
        let pod = self.pods.get(uid);
        let step = pod.and_then(|pod| next_step(pod, *self.nodes.get(node_of(pod))?));
        if step == self.steps.get(uid).map(|(step, _)| *step) {
            return;
        }
        if let Some((_, superseded)) = self.steps.remove(uid) {
            superseded.abort();
        }
        if let (Some(pod), Some(step)) = (pod, step) {
            self.addresses += 1;
            let known = pod.status.as_ref().and_then(|status| status.pod_ip.clone());
            let ip = known.unwrap_or_else(|| std::net::Ipv4Addr::from(0x6440_0000 + self.addresses).to_string());
            let task = tokio::spawn(take(step, self.client.clone(), pod.clone(), ip));
            self.steps.insert(uid.to_owned(), (step, task.abort_handle()));
        }
    }
}

/// The write that brings a Node in line with its kubelet, and whether it goes to the status.
fn node_patch(node: &Node, up: bool) -> Option<(bool, Value)> {
    let (wanted, reason) = if up { ("True", "KubeletReady") } else { ("Unknown", "NodeStatusUnknown") };
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if !conditions.any(|condition| condition.type_ == "Ready" && condition.status == wanted) {
        let ready = json!({"type": "Ready", "status": wanted, "reason": reason, "lastTransitionTime": now()});
        return Some((true, json!({"status": {"conditions": [ready]}})));
    }
    let mut taints = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
    match (up, taints.iter().any(|taint| taint.key == NOT_READY_TAINT)) {
        (true, true) => taints.retain(|taint| taint.key != NOT_READY_TAINT),
        (false, false) => {
            taints.push(Taint { key: NOT_READY_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() });
        }
        _ => return None,
    }
    Some((false, json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints}})))
}

fn next_step(pod: &Pod, kubelet_up: Option<bool>) -> Option<Step> {
    let delay = |key| {
        let text = pod.annotations().get(key)?;
        Some(text.parse::<SignedDuration>().unwrap_or_else(|error| panic!("{key}: {error}")).unsigned_abs())
    };
    let status = pod.status.as_ref()?;
    let phase = status.phase.as_deref().unwrap_or("Pending");
    let is_ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
    let ready = pod.annotations().get(NEVER_READY).is_none_or(|value| value != "true");
    match (kubelet_up, pod.metadata.deletion_grace_period_seconds, phase) {
        // The real pod collector does the same about a minute after the Node goes.
        (None, ..) => Some(Step::Remove { after: Duration::ZERO }),
        (Some(false), ..) => is_ready.then_some(Step::Run { ready: false, after: Duration::ZERO }),
        (_, Some(grace), _) => {
            let grace = Duration::from_secs(grace.unsigned_abs());
            Some(Step::Remove { after: delay(STOP_DELAY).unwrap_or_default().min(grace) })
        }
        (_, _, "Pending") => Some(Step::Run { ready, after: delay(START_DELAY).unwrap_or_default() }),
        (_, _, "Running") if ready != is_ready => Some(Step::Run { ready, after: Duration::ZERO }),
        (_, _, "Running") => delay(RUN_FOR).map(|after| Step::Succeed { after }),
        _ => None,
    }
}

async fn take(step: Step, client: Client, pod: Pod, ip: String) {
    let api: Api<Pod> = Api::namespaced(client, &pod.namespace().unwrap_or_default());
    let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
    let (Step::Run { after, .. } | Step::Succeed { after } | Step::Remove { after }) = step;
    tokio::time::sleep(after).await;
    let (phase, ready) = match step {
        Step::Run { ready, .. } => ("Running", ready),
        Step::Succeed { .. } => ("Succeeded", false),
        Step::Remove { .. } => {
            let pinned = Preconditions { uid: Some(uid), resource_version: None };
            let params = DeleteParams::default().grace_period(0).preconditions(pinned);
            return persist(|| api.delete(&name, &params)).await;
        }
    };
    let state = if phase == "Running" { json!({"running": {}}) } else { json!({"terminated": {"exitCode": 0}}) };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let containers: Vec<_> = containers.map(|it| json!({"name": it.name, "ready": ready, "state": state})).collect();
    let ready = json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": now()});
    let status = json!({"phase": phase, "podIP": ip, "conditions": [ready], "containerStatuses": containers});
    let (params, patch) =
        (PatchParams::default(), Patch::Strategic(json!({"metadata": {"uid": uid}, "status": status})));
    persist(|| api.patch_status(&name, &params, &patch)).await;
}

/// Repeats a write until it lands, or its object has gone or changed, which a watch event will follow.
async fn persist<T, F: Future<Output = kube::Result<T>>>(write: impl Fn() -> F) {
    loop {
        match write().await {
            Ok(_) => return,
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) => return,
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
