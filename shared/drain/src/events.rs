//! Leaves Kubernetes Events, in the background, so that they never delay a drain.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::snapshot::Pod;

const PARALLEL: usize = 2;
/// How long the end of a run waits for the backlog.
const FLUSH: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Hash)]
pub enum Subject<'a> {
    Node { name: &'a str, uid: &'a str },
    Pod { namespace: &'a str, name: &'a str, uid: &'a str },
}

impl<'a> From<&'a Pod> for Subject<'a> {
    fn from(pod: &'a Pod) -> Self {
        Self::Pod { namespace: &pod.namespace, name: &pod.name, uid: &pod.uid }
    }
}

#[derive(Debug, Clone, Copy, Hash, PartialEq)]
pub enum Reason {
    DrainStarted,
    Drained,
    DrainExpired,
    DrainTimedOut,
    DrainWithdrawn,
    DrainBlocked,
    HandoverStarted,
    HandedOver,
    HandedBack,
    DrainEvicted,
    DrainDeleted,
}

pub struct Events {
    queue: mpsc::UnboundedSender<(Api<Event>, Event)>,
    client: Client,
    sent: HashSet<u64>,
    sender: JoinSet<()>,
}

impl Events {
    pub fn start(client: Client) -> Self {
        let (queue, mut backlog) = mpsc::unbounded_channel::<(Api<Event>, Event)>();
        let mut sender = JoinSet::new();
        let backlog = futures::stream::poll_fn(move |context| backlog.poll_recv(context));
        sender.spawn(backlog.for_each_concurrent(PARALLEL, |(api, event)| async move {
            if let Err(error) = api.create(&PostParams::default(), &event).await {
                tracing::debug!(%error, "an Event was not recorded");
            }
        }));
        Self { queue, client, sent: HashSet::new(), sender }
    }

    /// Records an Event once for each `occasion`, however many runs see the same thing.
    pub fn record(&mut self, subject: Subject, reason: Reason, message: String, occasion: Timestamp) {
        let mut hasher = DefaultHasher::new();
        (subject, reason, &message, occasion).hash(&mut hasher);
        let identity = hasher.finish();
        if !self.sent.insert(identity) {
            return;
        }
        let (kind, namespace, name, uid) = match subject {
            Subject::Node { name, uid } => ("Node", None, name, uid),
            Subject::Pod { namespace, name, uid } => ("Pod", Some(namespace), name, uid),
        };
        use Reason::{DrainBlocked, DrainDeleted, DrainExpired, DrainTimedOut};
        let is_warning = matches!(reason, DrainBlocked | DrainDeleted | DrainExpired | DrainTimedOut);
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(format!("drover.{identity:016x}")), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some(kind.into()),
                namespace: namespace.map(Into::into),
                name: Some(name.into()),
                uid: Some(uid.into()),
                ..ObjectReference::default()
            },
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(format!("{reason:?}")),
            message: Some(message),
            source: Some(EventSource { component: Some("drover".into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        let _ = self.queue.send((Api::namespaced(self.client.clone(), namespace.unwrap_or("default")), event));
    }

    pub async fn flush(mut self) {
        drop(self.queue);
        let _ = tokio::time::timeout(FLUSH, self.sender.join_next()).await;
    }
}
