//! Scores what workloads suffered, from a pod watch alone. It shares no code with the drain.
//!
//! An app is the pods of one namespace with the same `app` label. It is owed as many serving pods as it had when
//! observation began, so start observing once the workloads are ready.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use tokio::task::JoinHandle;

use super::{eventually, is_serving};

#[derive(Debug, Default, Clone, Serialize)]
pub struct Score {
    /// Seconds with no serving pod, summed over apps.
    pub outage_seconds: f64,
    /// Missing serving pods, summed over time and apps.
    pub replica_seconds_lost: f64,
    /// The pods whose going took a disruption budget below its floor.
    pub budget_breaches: Vec<String>,
    /// The most pods that were alive at once and not terminating.
    pub peak_pods: usize,
    /// Every pod seen, in order of first sight.
    pub pods: Vec<PodLife>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PodLife {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub app: String,
    pub node: Option<String>,
    /// When it was first seen serving.
    pub ready: Option<Timestamp>,
    /// When it was told to stop, and the grace period that it was given. `None` if it vanished unwarned.
    pub signalled: Option<Timestamp>,
    pub grace_seconds: Option<i64>,
    pub gone: Option<Timestamp>,
    #[serde(skip)]
    serving: bool,
    #[serde(skip)]
    version: u64,
}

pub struct Observer {
    api: Api<Pod>,
    ledger: Arc<Mutex<Ledger>>,
    watch: JoinHandle<()>,
}

impl Observer {
    /// Observes one namespace, or all.
    pub async fn start(client: &Client, namespace: Option<&str>) -> Result<Self> {
        let (api, budgets): (Api<Pod>, Api<PodDisruptionBudget>) = match namespace {
            Some(name) => (Api::namespaced(client.clone(), name), Api::namespaced(client.clone(), name)),
            None => (Api::all(client.clone()), Api::all(client.clone())),
        };
        let budgets = budgets.list(&ListParams::default()).await?.items;
        let mut events = watcher(api.clone(), watcher::Config::default().labels("app")).default_backoff().boxed();
        let mut present = Vec::new();
        loop {
            match events.try_next().await? {
                Some(watcher::Event::InitApply(pod)) => present.push(pod),
                Some(watcher::Event::Init) => {}
                _ => break,
            }
        }
        let ledger = Arc::new(Mutex::new(Ledger::open(&present, budgets)?));
        let shared = ledger.clone();
        let watch = tokio::spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    Ok(watcher::Event::Apply(pod)) => shared.lock().unwrap().record(&pod, false),
                    Ok(watcher::Event::Delete(pod)) => shared.lock().unwrap().record(&pod, true),
                    Ok(_) => shared.lock().unwrap().missed_events = true,
                    Err(_) => {}
                }
            }
        });
        Ok(Self { api, ledger, watch })
    }

    /// The score so far, once the watch has caught up with the API server.
    pub async fn score(&self) -> Score {
        let all = ListParams::default().labels("app");
        eventually("the observer to catch up", || async {
            let listed = self.api.list_metadata(&all).await.ok()?.items;
            let mut ledger = self.ledger.lock().unwrap();
            assert!(!ledger.missed_events, "the observer's watch expired, so its score would be wrong");
            let seen = |pod| ledger.life(pod).is_some_and(|life| life.version >= version(pod));
            let alive = ledger.score.pods.iter().filter(|life| life.gone.is_none()).count();
            (alive == listed.len() && listed.iter().all(|pod| seen(&pod.metadata))).then(|| {
                ledger.accrue();
                ledger.score.clone()
            })
        })
        .await
    }

    /// The score once every app has all its serving pods again.
    pub async fn recovered(&self) -> Score {
        self.score().await;
        let whole = || self.ledger.lock().unwrap().apps.values().all(|app| app.serving >= app.owed);
        eventually("every app to recover", || async { whole().then_some(()) }).await;
        self.score().await
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

#[derive(Default)]
struct Tally {
    serving: i64,
    owed: i64,
}

struct Ledger {
    score: Score,
    index: BTreeMap<String, usize>,
    apps: BTreeMap<(String, String), Tally>,
    budgets: Vec<(String, Selector, Tally)>,
    alive: usize,
    accrued: Timestamp,
    missed_events: bool,
}

impl Ledger {
    fn open(present: &[Pod], budgets: Vec<PodDisruptionBudget>) -> Result<Self> {
        let mut ledger = Self {
            score: Score::default(),
            index: BTreeMap::new(),
            apps: BTreeMap::new(),
            budgets: Vec::new(),
            alive: 0,
            accrued: Timestamp::now(),
            missed_events: false,
        };
        present.iter().for_each(|pod| ledger.record(pod, false));
        ledger.apps.values_mut().for_each(|app| app.owed = app.serving);
        for budget in budgets {
            let (namespace, spec) = (budget.namespace().unwrap_or_default(), budget.spec.unwrap_or_default());
            let selector = Selector::try_from(spec.selector.unwrap_or_default())?;
            let covered = |pod: &&Pod| pod.namespace().as_ref() == Some(&namespace) && selector.matches(pod.labels());
            let serving = present.iter().filter(covered).filter(|pod| is_serving(pod)).count() as i64;
            let resolve = |amount| match amount {
                IntOrString::Int(count) => Ok(i64::from(count)),
                IntOrString::String(text) => {
                    text.trim_end_matches('%').parse().map(|it: i64| (it * serving + 99) / 100)
                }
            };
            let owed = match (spec.min_available, spec.max_unavailable) {
                (Some(least), _) => resolve(least)?,
                (_, Some(most)) => serving - resolve(most)?,
                _ => 0,
            };
            ledger.budgets.push((namespace, selector, Tally { serving, owed }));
        }
        Ok(ledger)
    }

    fn life(&self, pod: &kube::api::ObjectMeta) -> Option<&PodLife> {
        Some(&self.score.pods[*self.index.get(pod.uid.as_ref()?)?])
    }

    fn accrue(&mut self) {
        let now = Timestamp::now();
        let seconds = now.duration_since(std::mem::replace(&mut self.accrued, now)).as_secs_f64();
        for app in self.apps.values().filter(|app| app.serving < app.owed) {
            self.score.replica_seconds_lost += (app.owed - app.serving) as f64 * seconds;
            self.score.outage_seconds += if app.serving == 0 { seconds } else { 0.0 };
        }
    }

    fn record(&mut self, pod: &Pod, gone: bool) {
        self.accrue();
        let now = self.accrued;
        let position = *self.index.entry(pod.uid().unwrap_or_default()).or_insert_with(|| {
            self.score.pods.push(PodLife::new(pod));
            self.alive += 1;
            self.score.pods.len() - 1
        });
        let life = &mut self.score.pods[position];
        let was_alive = life.signalled.is_none();
        life.version = version(&pod.metadata);
        life.node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        life.gone = gone.then_some(now);
        if let Some(grace @ 1..) = pod.metadata.deletion_grace_period_seconds {
            life.signalled.get_or_insert(now);
            life.grace_seconds = Some(grace);
        }
        self.alive -= usize::from(was_alive && (gone || life.signalled.is_some()));
        self.score.peak_pods = self.score.peak_pods.max(self.alive);

        let serving = !gone && is_serving(pod);
        let change = i64::from(serving) - i64::from(std::mem::replace(&mut life.serving, serving));
        if serving {
            life.ready.get_or_insert(now);
        }
        self.apps.entry((life.namespace.clone(), life.app.clone())).or_default().serving += change;
        for (namespace, selector, tally) in &mut self.budgets {
            if *namespace == life.namespace && selector.matches(pod.labels()) {
                tally.serving += change;
                if change < 0 && tally.serving < tally.owed {
                    self.score.budget_breaches.push(format!("{namespace}/{}", life.name));
                }
            }
        }
    }
}

impl PodLife {
    fn new(pod: &Pod) -> Self {
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            app: pod.labels().get("app").cloned().unwrap_or_default(),
            node: None,
            ready: None,
            signalled: None,
            grace_seconds: None,
            gone: None,
            serving: false,
            version: 0,
        }
    }
}

fn version(pod: &kube::api::ObjectMeta) -> u64 {
    pod.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default()
}
