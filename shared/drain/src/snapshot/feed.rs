//! Keeps a snapshot current, with one watch for each kind.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::{apps, core, policy, storage};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Snapshot;
use crate::{Error, describe};

const PAGE_SIZE: u32 = 250;
/// Failures in a row before the first read is given up, and before a running drain is.
const FAILURES_AT_START: u32 = 3;
const FAILURES_MIDWAY: u32 = 30;
/// How long the first read may go without any kind being completed.
const SILENCE: Duration = Duration::from_secs(60);

type Change = Box<dyn FnOnce(&mut Snapshot) + Send>;

enum Message {
    Changed(Change),
    Listed(String, Change),
    Failed(String, String),
}

pub struct Feed {
    pub snapshot: Snapshot,
    /// The kinds that may be out of date: how often each has failed in a row, and the last error.
    behind: BTreeMap<String, (u32, String)>,
    sender: mpsc::UnboundedSender<Message>,
    messages: mpsc::UnboundedReceiver<Message>,
    watches: JoinSet<()>,
}

impl Feed {
    /// Returns once every kind has been listed.
    pub async fn open(client: &Client) -> Result<Self, Error> {
        let (sender, messages) = mpsc::unbounded_channel();
        let mut feed =
            Self { snapshot: Snapshot::default(), behind: BTreeMap::new(), sender, messages, watches: JoinSet::new() };
        feed.watch::<core::v1::Pod, _>(client, uid, |it| &mut it.pods);
        feed.watch::<core::v1::Node, _>(client, ResourceExt::name_any, |it| &mut it.nodes);
        feed.watch::<core::v1::Namespace, _>(client, ResourceExt::name_any, |it| &mut it.namespaces);
        feed.watch::<core::v1::PersistentVolumeClaim, _>(client, path, |it| &mut it.claims);
        feed.watch::<apps::v1::Deployment, _>(client, uid, |it| &mut it.deployments);
        feed.watch::<apps::v1::ReplicaSet, _>(client, uid, |it| &mut it.replica_sets);
        feed.watch::<apps::v1::StatefulSet, _>(client, uid, |it| &mut it.stateful_sets);
        feed.watch::<policy::v1::PodDisruptionBudget, _>(client, uid, |it| &mut it.budgets);
        feed.watch::<storage::v1::VolumeAttachment, _>(client, uid, |it| &mut it.attachments);
        while let Some(kind) = feed.behind.keys().next().cloned() {
            let silent = |_| Error::Read { kind, message: "the API server does not answer".into() };
            tokio::time::timeout(SILENCE, feed.changed()).await.map_err(silent)?;
            feed.check(FAILURES_AT_START)?;
        }
        Ok(feed)
    }

    /// Waits for a change. Safe to cancel.
    pub async fn changed(&mut self) {
        if let Some(message) = self.messages.recv().await {
            self.apply(message);
        }
    }

    /// Takes in every change that has arrived. Fails once a kind has been unreadable for about a minute.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        while let Ok(message) = self.messages.try_recv() {
            self.apply(message);
        }
        self.check(FAILURES_MIDWAY)
    }

    /// Why the snapshot cannot be trusted, if it cannot.
    pub fn fault(&self) -> Option<&str> {
        self.behind.values().next().map(|(_, message)| message.as_str())
    }

    fn check(&self, limit: u32) -> Result<(), Error> {
        match self.behind.iter().find(|(_, (failures, _))| *failures >= limit) {
            Some((kind, (_, message))) => Err(Error::Read { kind: kind.clone(), message: message.clone() }),
            None => Ok(()),
        }
    }

    fn apply(&mut self, message: Message) {
        match message {
            Message::Changed(change) => change(&mut self.snapshot),
            Message::Listed(kind, change) => {
                self.behind.remove(&kind);
                change(&mut self.snapshot);
            }
            Message::Failed(kind, message) => {
                tracing::debug!(kind, message, "a watch failed");
                let known = self.behind.entry(kind).or_default();
                *known = (known.0 + 1, message);
            }
        }
    }

    fn watch<K, D>(
        &mut self,
        client: &Client,
        key: fn(&K) -> String,
        table: fn(&mut Snapshot) -> &mut HashMap<String, D>,
    ) where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        D: for<'a> From<&'a K> + Send + 'static,
    {
        let kind = K::plural(&()).into_owned();
        self.behind.insert(kind.clone(), Default::default());
        let (api, sender) = (Api::<K>::all(client.clone()), self.sender.clone());
        self.watches.spawn(async move {
            let mut listed = HashMap::new();
            let mut pause = Duration::ZERO;
            // The watcher would resume by itself after an error, but gives no sign once it has. A new list does.
            let start = || watcher::watcher(api.clone(), watcher::Config::default().page_size(PAGE_SIZE)).boxed();
            let mut events = start();
            while let Some(event) = events.next().await {
                let message = match event {
                    Ok(Event::Init) => {
                        listed.clear();
                        continue;
                    }
                    Ok(Event::InitApply(object)) => {
                        listed.insert(key(&object), D::from(&object));
                        continue;
                    }
                    Ok(Event::InitDone) => {
                        let all = std::mem::take(&mut listed);
                        Message::Listed(kind.clone(), Box::new(move |it| *table(it) = all))
                    }
                    Ok(Event::Apply(object)) => {
                        let (key, digest) = (key(&object), D::from(&object));
                        Message::Changed(Box::new(move |it| drop(table(it).insert(key, digest))))
                    }
                    Ok(Event::Delete(object)) => {
                        let key = key(&object);
                        Message::Changed(Box::new(move |it| drop(table(it).remove(&key))))
                    }
                    Err(error) => {
                        let _ = sender.send(Message::Failed(kind.clone(), explain(error)));
                        pause = (pause * 2).clamp(Duration::from_millis(250), Duration::from_secs(2));
                        tokio::time::sleep(pause).await;
                        events = start();
                        continue;
                    }
                };
                let _ = sender.send(message);
            }
        });
    }
}

fn explain(error: watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => describe(&error),
        WatchError(status) => describe(&kube::Error::Api(status)),
        NoResourceVersion => error.to_string(),
    }
}

fn uid(object: &impl ResourceExt) -> String {
    object.uid().unwrap_or_default()
}

fn path(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
