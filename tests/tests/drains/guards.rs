//! Pods whose successor must not, or cannot, run beside them are evicted plainly.

use std::collections::BTreeMap;

use drover_drain::names::HANDOVER;
use drover_drain::{Departure, Drain, Fate, Ineligible, NoTraffic, PodReport, Snapshot, Wait, blockers, forecast};
use drover_tests::kubernetes::{NEVER_READY, Workload, budget, create, is_serving};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::scene::{Running, Scene, client_without, is_cordoned, patch};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";

fn one(app: &str) -> Workload {
    Workload::deployment(app, 1)
}

fn repelling(app: &str, key: &str) -> Workload {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    one(app)
        .pod_spec(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
}

fn spread(app: &str, key: &str, otherwise: &str) -> Workload {
    let selector = json!({"matchLabels": {"app": app}});
    let rule = json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": otherwise, "labelSelector": selector});
    one(app).pod_spec(json!({"topologySpreadConstraints": [rule]}))
}

/// Gives `workload` a claim that is bound to the volume `<scene>-<app>`.
pub async fn with_claim(scene: &Scene, workload: Workload, mode: &str) -> Workload {
    let (app, size) = (workload.name.clone(), json!({"storage": "1Gi"}));
    let volume = format!("{}-{app}", scene.name);
    let spec = json!({"accessModes": [mode], "capacity": size, "csi": {"driver": "disks.example.com", "volumeHandle": volume}});
    let object =
        |kind, name, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    create(&scene.admin, None, object("PersistentVolume", &volume, spec)).await.unwrap();
    let spec = json!({"accessModes": [mode], "resources": {"requests": size}, "volumeName": volume});
    scene.create(object("PersistentVolumeClaim", &app, spec)).await;
    workload.pod_spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": app}}]}))
}

fn app_of(pod_name: &str) -> String {
    pod_name.split('-').next().unwrap().into()
}

fn verdicts(pods: &[PodReport]) -> BTreeMap<String, Fate> {
    let fate = |pod: &PodReport| match pod.departure? {
        Departure::HandedOver => Some(Fate::HandOver),
        _ => pod.no_handover.map(Fate::Evict),
    };
    pods.iter().filter_map(|pod| Some((app_of(&pod.name), fate(pod)?))).collect()
}

#[tokio::test]
async fn each_guard_is_foretold_and_obeyed() {
    use Ineligible::*;
    let scene = Scene::new("guards").await;
    let no_surge = json!({"strategy": {"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}});
    let host_port =
        json!({"containers": [{"name": "main", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]});
    let cases = [
        (one("plain"), None),
        (one("recreate").spec(json!({"strategy": {"type": "Recreate"}})), Some(NoSurge)),
        (one("nosurge").spec(no_surge), Some(NoSurge)),
        (with_claim(&scene, one("once"), "ReadWriteOnce").await, Some(ExclusiveVolume)),
        (with_claim(&scene, one("oncepod"), "ReadWriteOncePod").await, Some(ExclusiveVolume)),
        (with_claim(&scene, one("many"), "ReadWriteMany").await, None),
        (repelling("repelzone", ZONE), Some(WideAntiAffinity)),
        (repelling("repelhost", HOST), None),
        (one("hostport").pod_spec(host_port), None),
        (spread("spreadzone", ZONE, "DoNotSchedule"), Some(WideSpread)),
        (spread("spreadsoft", ZONE, "ScheduleAnyway"), None),
        (spread("spreadhost", HOST, "DoNotSchedule"), None),
        (one("pinned").pod_spec(json!({"nodeName": scene.old.name})), Some(CouldReturn)),
        (one("tolerant").pod_spec(json!({"tolerations": [{"operator": "Exists"}]})), Some(CouldReturn)),
        (Workload::replica_set("bareset", 1), Some(NotDeployment)),
        (one("podout").annotate(HANDOVER, "false"), Some(OptedOut)),
        (one("deploymentout"), Some(OptedOut)),
        (one("unready"), Some(NotReady)),
    ];
    futures::future::join_all(cases.iter().map(|(workload, _)| scene.run(workload.clone()))).await;
    patch(&scene.api::<Deployment>(), "deploymentout", json!({"metadata": {"annotations": {HANDOVER: "false"}}})).await;
    let unready = scene.pods("unready").await[0].name_any();
    patch(&scene.api::<Pod>(), &unready, json!({"metadata": {"annotations": {NEVER_READY: "true"}}})).await;
    scene.until_pods("unready", |pods| !is_serving(&pods[0])).await;
    scene.node("spare").await;
    let expected: BTreeMap<_, _> =
        cases.into_iter().map(|(workload, why)| (workload.name, why.map_or(Fate::HandOver, Fate::Evict))).collect();

    let foretold = forecast(&Snapshot::read(&scene.drainer).await.unwrap(), &scene.order(), Timestamp::now());
    assert_eq!(foretold.into_iter().map(|pod| (app_of(&pod.name), pod.fate)).collect::<BTreeMap<_, _>>(), expected);
    assert_eq!(verdicts(&scene.drained(scene.order()).await), expected);
}

#[tokio::test]
async fn a_namespace_can_opt_out() {
    let scene = Scene::with("namespace-out", one("web")).await;
    let opt_out = json!({"metadata": {"annotations": {HANDOVER: "false"}}});
    patch(&Api::<Namespace>::all(scene.admin.clone()), &scene.name, opt_out).await;

    assert_eq!(scene.drained(scene.order()).await[0].no_handover, Some(Ineligible::OptedOut));
}

#[tokio::test]
async fn an_order_can_opt_out() {
    let scene = Scene::with("order-out", one("web").starts_in(1.0)).await;
    let observer = scene.observe().await;
    let mut order = scene.order();
    order.policy.handover = false;

    assert_eq!(scene.drained(order).await[0].no_handover, Some(Ineligible::OptedOut));
    assert!(observer.recovered().await.outage_seconds > 0.0, "the observer sees what a plain eviction costs");
}

#[tokio::test]
async fn a_refused_change_of_owner_falls_back_to_eviction() {
    let scene = Scene::with("refused", one("web")).await;
    let drain = Drain { client: client_without("patch", "pods").await, ..scene.drain() };

    let pods = Running::start(drain, vec![scene.order()], NoTraffic).drained().await;

    assert_eq!(pods[0].no_handover, Some(Ineligible::Refused));
}

#[tokio::test]
async fn budgets_that_forbid_eviction_are_named_beforehand_and_never_bought_off_with_a_successor() {
    let scene = Scene::new("forbidding").await;
    let rules = [
        ("all", json!({"minAvailable": "100%"})),
        ("movable", json!({"minAvailable": 1})),
        ("none", json!({"maxUnavailable": 0})),
        ("percent", json!({"maxUnavailable": "0%"})),
        ("twice", json!({"maxUnavailable": 1})),
    ];
    for (app, rule) in rules {
        scene.run(one(app)).await;
        scene.budget(app, rule).await;
    }
    let mut second = budget("twice", json!({"maxUnavailable": 1}));
    second["metadata"]["name"] = "again".into();
    scene.add_budget(second).await;
    scene.node("spare").await;
    let mut waits = ["all", "none", "percent"].map(|name| Wait::Budget { name: name.into() }).to_vec();
    waits.push(Wait::SeveralBudgets { names: vec!["again".into(), "twice".into()] });

    let snapshot = Snapshot::read(&scene.drainer).await.unwrap();
    let named = blockers(&snapshot, &scene.old, scene.order().policy, Timestamp::now());
    assert_eq!(named.into_iter().map(|blocker| blocker.wait).collect::<Vec<_>>(), waits);
    assert!(!is_cordoned(&scene.old_node().await));

    let observer = scene.observe().await;
    let mut drain = scene.start(scene.order());
    for wait in waits {
        drain.until_waiting(1, wait).await;
    }
    drain.until_node(&scene.old, drover_drain::NodeState::Waiting(Wait::Pods { count: 4 })).await;
    let score = observer.score().await;
    assert_eq!((score.pods.len(), score.replica_seconds_lost), (6, 0.0), "only `movable` gained a successor");
}
