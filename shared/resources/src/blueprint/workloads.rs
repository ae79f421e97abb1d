//! What is kept inside the cluster, and the order in which it first goes in.

use std::collections::BTreeSet;

use drover_spec::{Chart, Kubernetes, Manifest, Namespace, Pairs, StorageClass};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    Change, Effect, Gate, Kind,
    kinds::{AWS_AUTH, AccountMap, Addon, Bundle, BundleContent, DROPPED, RoleAnnotation},
    planner::{Planner, Ref, Want},
    workloads::{Object, Order, Outputs, content_digest, is_kept},
    world::Seen,
};

pub const IGNORES_AWS_AUTH: &str =
    "the cluster was made without `access.accounts`, and EKS cannot turn `aws-auth` on afterwards";
/// The namespaces that every cluster has.
const BUILT_IN: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];
/// The parts of a chart's summary that plans may show. The rest are digests of what may be secret.
const SHOWN: [&str; 3] = ["chart", "namespace", "kubernetes"];

pub struct Workloads {
    namespaces: Option<Ref>,
    /// Those that the first nodes wait for.
    pub before_nodes: Vec<Ref>,
}

/// Wants what nodes may need in order to turn Ready.
pub fn want_early(planner: &mut Planner) -> Workloads {
    let section = &planner.inputs.spec.kubernetes;
    let objects = namespaces(section);
    let namespaces = (!objects.is_empty()).then(|| want_objects(planner, "namespaces", objects, Gate::Open, &[]));
    let after = Vec::from_iter(namespaces.clone());
    let mut before_nodes = Vec::new();
    for chart in section.charts.iter().filter(|chart| chart.comes_before_nodes()) {
        before_nodes.push(want_chart(planner, chart, Gate::Open, &after));
    }
    for manifest in section.manifests.iter().filter(|manifest| manifest.before_nodes) {
        before_nodes.push(want_manifest(planner, manifest, &after));
    }
    // Nodes wait only for the first attempt: a CNI may need a node to finish, and must not stop groups from changing.
    before_nodes.retain(|bundle| bundle.address.split_once('/').is_some_and(|(_, name)| is_new(planner, name)));
    Workloads { namespaces, before_nodes }
}

/// Wants the rest, once the outputs of the node groups are known.
pub fn want_rest(planner: &mut Planner, early: Workloads) {
    let section = &planner.inputs.spec.kubernetes;
    if !section.storage_classes.is_empty() {
        want_objects(
            planner,
            "storageclasses",
            section.storage_classes.iter().map(storage_class).collect(),
            Gate::Open,
            &[],
        );
    }
    let (mut after, gate) = (Vec::from_iter(early.namespaces), foundation(planner));
    let charts = section.charts.iter().filter(|chart| !chart.comes_before_nodes());
    let charts = charts.map(|chart| want_chart(planner, chart, gate.clone(), &after)).collect_vec();
    after.extend(charts);
    for manifest in section.manifests.iter().filter(|manifest| !manifest.before_nodes) {
        want_manifest(planner, manifest, &after);
    }
    want_annotations(planner);
    want_accounts(planner);
    hold_pruning(planner);
    if let Seen::Read(bundles) = &planner.world.bundles {
        let whole = bundles.iter().filter(|live| live.name == live.extra.bundle);
        planner.plan.bundles = Some(whole.map(|live| (live.name.clone(), live.state.summary.clone())).collect());
    }
}

/// A chart's webhook refuses requests until its pods run, which could keep an add-on from being installed.
fn foundation(planner: &Planner) -> Gate {
    let spec = planner.inputs.spec;
    let stands = |name: &str| planner.world.find::<Addon>(name).is_some_and(|live| live.phase.is_standing());
    let has_nodes = spec.node_groups.is_empty() || planner.plan.groups.values().any(|group| group.current.is_some());
    match has_nodes && spec.all_addons().iter().all(|addon| stands(&addon.name)) {
        true => Gate::Open,
        false => Gate::Waiting("waits for the add-ons and the first nodes".into()),
    }
}

/// An object may be on its way from one bundle to another, so nothing is pruned until all have been applied.
fn hold_pruning(planner: &mut Planner) {
    let is_due = |step: &&crate::Step| step.action != crate::Action::Keep || step.gate != Gate::Open;
    let prefix = format!("{}/", Bundle::NAME);
    let due = planner.plan.steps.iter().filter(is_due).find(|step| step.address.starts_with(&prefix));
    if let Some(reason) = due.map(|step| format!("waits for {}", step.address)) {
        return planner.hold::<Bundle>(&reason, |_| true);
    }
    // Both steps would write the one receipt.
    planner.hold::<Bundle>("waits for its dropped objects", |live| {
        !live.extra.dropped.is_empty() && live.name != format!("{}{DROPPED}", live.extra.bundle)
    });
}

fn namespaces(section: &Kubernetes) -> Vec<Value> {
    let of_charts: BTreeSet<String> = section.charts.iter().map(|chart| chart.release().namespace).collect();
    let implied = (of_charts.into_iter().filter(|name| !BUILT_IN.contains(&name.as_str()))).map(|name| Namespace {
        name,
        labels: Pairs::new(),
        annotations: Pairs::new(),
    });
    let all = section.namespaces.iter().cloned().chain(implied).unique_by(|namespace| namespace.name.clone());
    all.map(|metadata| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata })).collect()
}

fn storage_class(class: &StorageClass) -> Value {
    let StorageClass { name, default, reclaim_policy, parameters } = class;
    let defaults = [("type", "gp3"), ("encrypted", "true")].map(|(key, value)| (key.into(), value.into()));
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": name, "annotations": { "storageclass.kubernetes.io/is-default-class": default.to_string() } },
        "provisioner": "ebs.csi.aws.com",
        "parameters": defaults.into_iter().chain(parameters.clone()).collect::<Pairs>(),
        "reclaimPolicy": reclaim_policy,
        "allowVolumeExpansion": true,
        "volumeBindingMode": "WaitForFirstConsumer",
    })
}

fn want_manifest(planner: &mut Planner, manifest: &Manifest, after: &[Ref]) -> Ref {
    let (bodies, gate) = match planner.world.sources.files.get(&manifest.name) {
        None => (manifest.objects.iter().cloned().map_into().collect(), Gate::Open),
        Some(Ok(bodies)) => (bodies.clone(), Gate::Open),
        Some(Err(reason)) => (Vec::new(), Gate::Blocked(reason.clone())),
    };
    let unknown = planner.inputs.spec.unknown_references(json!(bodies), "", manifest.before_nodes);
    let gate = unknown.into_iter().next().map_or(gate, |problem| Gate::Blocked(problem.message));
    want_objects(planner, &format!("manifest/{}", manifest.name), bodies, gate, after)
}

fn want_objects(planner: &mut Planner, name: &str, bodies: Vec<Value>, mut gate: Gate, after: &[Ref]) -> Ref {
    let outputs = Outputs::new(planner.owner(), &planner.plan.outputs);
    let (roles, mut objects) = (outputs.roles(planner.inputs.spec), Vec::new());
    for mut body in bodies {
        if let Some(missing) = outputs.fill(&mut body).filter(|_| gate == Gate::Open) {
            gate = waits_for(&missing);
        }
        match Object::new(body) {
            Ok(object) => objects.push(object.with_role("default", &roles)),
            Err(reason) => gate = Gate::Blocked(reason),
        }
    }
    let mut summary = Pairs::new();
    for object in &objects {
        // Kinds of two groups can share a name, and then a line of the summary.
        summary.entry(object.id.to_string()).or_default().push_str(&content_digest(&object.body));
    }
    if let Some(live) = planner.world.find::<Bundle>(name).filter(|_| matches!(gate, Gate::Blocked(_))) {
        summary.clone_from(&live.state.summary);
    }
    want_bundle(planner, name, summary, BundleContent::Objects(objects), gate, after)
}

fn want_chart(planner: &mut Planner, chart: &Chart, first_time: Gate, after: &[Ref]) -> Ref {
    let (spec, outputs) = (planner.inputs.spec, Outputs::new(planner.owner(), &planner.plan.outputs));
    let order = Order::new(spec, chart, planner.version(), &outputs);
    let (release, mut roles) = (&order.release, outputs.roles(spec));
    roles.retain(|account, _| account.starts_with(&format!("{}/", release.namespace)));
    let name = format!("chart/{}", release.name);
    let gate = match (&order.missing, planner.world.sources.renderings.of(&order, planner.inputs.uploaded_at)) {
        (Some(missing), _) => waits_for(missing),
        (None, None) if planner.world.cluster().is_none() => Gate::Waiting("waits for the cluster".into()),
        (None, None) => {
            planner.plan.needs_rendering = true;
            Gate::Underway("being rendered".into())
        }
        (None, Some(outcome)) => match &outcome.failure {
            Some(failure) => Gate::Blocked(failure.clone()),
            None if is_new(planner, &name) => first_time,
            None => Gate::Open,
        },
    };
    let summary = [
        ("chart", Some(format!("{} {} from {}", release.chart, release.version, release.repository))),
        ("namespace", Some(release.namespace.clone())),
        ("kubernetes", Some(order.kubernetes.to_string())),
        ("values", Some(content_digest(&order.values))),
        ("roles", (!roles.is_empty()).then(|| content_digest(&roles))),
    ];
    let summary = summary.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
    let (release, namespace) = (release.name.clone(), release.namespace.clone());
    let content = BundleContent::Chart { release, namespace, order: order.digest(), roles };
    want_bundle(planner, &name, summary, content, gate, after)
}

fn waits_for(output: &str) -> Gate {
    Gate::Waiting(format!("waits for the output `{output}`"))
}

fn is_new(planner: &Planner, name: &str) -> bool {
    let unread = !matches!(planner.world.bundles, Seen::Read(_));
    planner.world.find::<Bundle>(name).is_none() && !(unread && planner.inputs.memory.bundles.contains_key(name))
}

/// Only a new bundle waits for those in `after`, so that one that is stuck keeps no other from being repaired.
fn want_bundle(
    planner: &mut Planner,
    name: &str,
    summary: Pairs,
    content: BundleContent,
    gate: Gate,
    after: &[Ref],
) -> Ref {
    let live = planner.world.find::<Bundle>(name);
    let gate = match live.filter(|live| live.state.summary == summary && Bundle::is_contested(live, planner.inputs.now))
    {
        Some(live) => Gate::Blocked(format!("something else keeps changing {}", live.state.drifted.iter().join(", "))),
        None => gate,
    };
    let changes = describe(live.map(|live| &live.state), &summary);
    let after = if is_new(planner, name) { after } else { &[] };
    let bundle = Bundle { summary, content: Some(content), ..Bundle::default() };
    let reference = planner.want(Want::new(name, bundle).after(after).gate(gate));
    if let Some(step) = planner.plan.steps.last_mut().filter(|step| step.address == reference.address) {
        step.changes = changes;
    }
    reference
}

/// Names each object that differs, and shows nothing of what it holds.
fn describe(live: Option<&Bundle>, wanted: &Pairs) -> Vec<Change> {
    let (nothing, drifted) = (Pairs::new(), live.iter().flat_map(|live| &live.drifted));
    let before = live.map_or(&nothing, |live| &live.summary);
    let change = |field: String, from: Value, to: Value| Change { field, from, to, effect: Effect::InPlace };
    let differing =
        before.keys().chain(wanted.keys()).sorted().dedup().filter(|key| before.get(*key) != wanted.get(*key));
    let each = differing.map(|key| {
        let fate = match (before.get(key), wanted.get(key)) {
            (from, to) if SHOWN.contains(&key.as_str()) => return change(key.clone(), json!(from), json!(to)),
            (None, _) => "added",
            (_, Some(_)) => "changed",
            (_, None) if key.split(' ').next().is_some_and(is_kept) => "dropped, but stays in the cluster",
            (_, None) => "dropped",
        };
        change(key.clone(), Value::Null, fate.into())
    });
    each.chain(drifted.map(|id| change(id.to_string(), Value::Null, "put back".into()))).collect()
}

fn want_annotations(planner: &mut Planner) {
    for (account, role) in Outputs::new(planner.owner(), &planner.plan.outputs).roles(planner.inputs.spec) {
        match planner.world.find::<RoleAnnotation>(&account) {
            Some(live) if live.ours => drop(planner.want(Want::new(account, RoleAnnotation { role: Some(role) }))),
            Some(live) if live.state.role.as_ref() != Some(&role) => {
                planner
                    .plan
                    .notes
                    .push(format!("the service account {account} is annotated with another role than `{role}`"));
            }
            _ => {}
        }
    }
}

fn want_accounts(planner: &mut Planner) {
    let (accounts, world) = (planner.inputs.spec.access.accounts.clone(), planner.world);
    if !accounts.is_empty() {
        let gate = if world.sources.ignores_aws_auth { Gate::Blocked(IGNORES_AWS_AUTH.into()) } else { Gate::Open };
        planner.want(Want::new(AWS_AUTH, AccountMap { accounts }).gate(gate));
    }
    if let Seen::Read(maps) = &world.account_maps {
        planner.plan.mapped_accounts = Some(maps.iter().flat_map(|live| live.state.accounts.clone()).collect());
    }
}
