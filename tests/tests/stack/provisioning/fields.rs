//! Every field of the schema reaches a request.
//!
//! The specs in `fields/` say so line by line: `key: value  # Action text` means that a request of that action holds
//! that text. A field that no line covers fails here.

use std::{cell::RefCell, collections::BTreeSet};

use drover_resources::{Gate, Step};
use drover_tests::sandbox::{Cluster, Fault, Sandbox, repository};
use itertools::Itertools;
use serde_json::Value;

use super::{driver::Driver, edit, make_role, requests};

const GROUPS: &str = include_str!("fields/groups.yaml");
const LATER: &str = include_str!("fields/later.yaml");
const NEW_VPC: &str = include_str!("fields/new-vpc.yaml");
const SUPPLIED: &str = include_str!("fields/supplied.yaml");

/// Settings that steer Drover and are sent nowhere, or that need more than AWS, each with the tests that use it.
const ELSEWHERE: &[(&str, &str)] = &[
    ("apiVersion", "tests/src/sandbox"),
    ("kind", "tests/src/sandbox"),
    ("metadata.account", "tests/tests/stack/provisioning/preflight.rs"),
    ("metadata.region", "tests/tests/stack/provisioning/preflight.rs"),
    ("controlPlane.type", "tests/tests/stack"),
    ("controlPlane.adopt", "tests/tests/stack"),
    ("controlPlane.enableAccessEntries", "tests/tests/stack"),
    ("controlPlane.kubeconfigSecret", "tests/tests/stack"),
    ("controlPlane.observeOnly", "tests/tests/stack"),
    ("nodeGroups.match", "tests/tests/stack"),
    ("controlPlane.loadBalancer", "tests/tests/stack/self_hosted.rs"),
    ("controlPlane.healthCheck", "tests/tests/stack/self_hosted.rs"),
    ("controlPlane.dns", "tests/tests/stack/self_hosted.rs"),
    ("nodeGroups.role", "tests/tests/stack/self_hosted.rs"),
    ("nodeGroups.boot", "tests/tests/stack/self_hosted.rs"),
    ("nodeGroups.image", "tests/tests/stack/self_hosted.rs"),
    ("access.accounts", "tests/tests/stack/workloads.rs"),
    ("kubernetes", "tests/tests/stack/workloads.rs"),
    ("rotation", "shared/nodes/tests"),
    ("nodeGroups.maxLifetime", "shared/nodes/tests"),
    ("nodeGroups.rotation", "shared/nodes/tests"),
    ("nodeGroups.drain", "tests/tests/drains"),
];

struct Case {
    path: String,
    action: String,
    text: String,
}

/// The annotated lines of a spec, with the path that their indentation gives them.
fn cases(spec: &str) -> Vec<Case> {
    let mut keys: Vec<(usize, &str)> = Vec::new();
    let each = spec.lines().filter_map(|line| {
        let content = line.trim_start_matches([' ', '-']);
        let (key, _) = content.split_once(':').filter(|_| !content.starts_with('#'))?;
        let depth = line.len() - content.len();
        keys.retain(|(outer, _)| *outer < depth);
        keys.push((depth, key));
        let (action, text) = content.split_once("  # ")?.1.split_once(' ')?;
        Some(Case { path: keys.iter().map(|(_, key)| key).join("."), action: action.into(), text: text.into() })
    });
    each.collect()
}

/// The path of each field. A section that is used in several places, such as a security group's rule, counts once:
/// its fields get all their paths, of which one must be covered.
fn fields(schema: &Value, path: &str, found: &mut Vec<(String, Vec<String>)>) {
    let alternatives = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    for inner in alternatives.chain(schema.get("items")) {
        fields(inner, path, found);
    }
    let Some(properties) = schema["properties"].as_object() else { return };
    for (key, field) in properties.iter().filter(|(key, _)| *key != "nodeDefaults") {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        fields(field, &path, found);
        let identity = format!("{key} of {}", properties.keys().join(" "));
        let is_section = field.to_string().contains("\"properties\":");
        match found.iter_mut().find(|(other, _)| *other == identity && !is_section) {
            Some((_, paths)) => paths.push(path),
            None => found.push((if is_section { String::new() } else { identity }, vec![path])),
        }
    }
}

fn is_within(path: &str, section: &str) -> bool {
    path.strip_prefix(section).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

#[test]
fn every_field_has_a_case() {
    assert!(ELSEWHERE.iter().all(|(_, tests)| repository().join(tests).exists()));
    let covered = [GROUPS, LATER, NEW_VPC, SUPPLIED].into_iter().flat_map(cases).map(|case| case.path).collect_vec();
    let is_covered = |path: &String| {
        covered.iter().any(|case| is_within(case, path))
            || ELSEWHERE.iter().any(|(section, _)| is_within(path, section))
    };
    let mut all = Vec::new();
    fields(&drover_spec::editor_schema(), "", &mut all);
    assert!(all.len() > 100);

    let missing = all.iter().filter(|(_, paths)| !paths.iter().any(is_covered)).map(|(_, paths)| &paths[0]);
    assert_eq!(missing.collect_vec(), [""; 0], "annotate a line in fields/, or name the tests in ELSEWHERE");
}

/// Sends each step once, whether or not the sandbox knows what it names, and checks the spec's cases.
async fn check(cluster: &Cluster<'_>, spec: &str) {
    let (driver, tried) = (Driver::new(cluster, spec).await, RefCell::new(BTreeSet::new()));
    let identity = |step: &Step| format!("{} {:?} {:?}", step.address, step.action, step.changes);
    let goes_on = |step: &Step| {
        (step.is_ready() || matches!(step.gate, Gate::Underway(_))) && !tried.borrow().contains(&identity(step))
    };
    let once = async |step: &Step| {
        if tried.borrow_mut().insert(identity(step)) {
            driver.perform(step).await.ok();
        }
    };
    driver.run(|plan| !plan.steps.iter().any(goes_on), once).await;

    let sent = requests(cluster).await.into_iter().map(|it| (it.text(), it.action)).collect_vec();
    let is_met = |case: &Case| {
        let mut of_action = sent.iter().filter(|(_, action)| *action == case.action).map(|(text, _)| text).peekable();
        match case.text.strip_prefix("never ") {
            Some(unwanted) => of_action.peek().is_some() && of_action.all(|text| !text.contains(unwanted)),
            None => of_action.any(|text| text.contains(&case.text)),
        }
    };
    let unmet = cases(spec).into_iter().filter(|case| !is_met(case));
    assert_eq!(unmet.map(|case| format!("{}: {} {}", case.path, case.action, case.text)).collect_vec(), [""; 0]);
}

#[tokio::test]
async fn the_fields_of_a_running_cluster_reach_aws() {
    let cluster = Sandbox::shared().cluster("fielded").await;
    make_role(&cluster, "/", "FieldedViewer").await;
    let images = aws_sdk_ssm::Client::new(&cluster.aws).get_parameter();
    let image =
        images.name("/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id");
    let image = image.send().await.unwrap().parameter.unwrap().value.unwrap();
    check(&cluster, &edit(GROUPS, &[("ami-00000000", &image)])).await;

    // With an image in the template, EKS refuses to be told anything else about it.
    let sent = requests(&cluster).await;
    let custom = sent.iter().find(|it| it.action == "CreateNodegroup" && it.text().contains("templated")).unwrap();
    assert_eq!(["amiType", "version", "releaseVersion"].map(|key| custom.params.get(key)), [None; 3]);

    check(&cluster, LATER).await;
}

#[tokio::test]
async fn the_fields_that_exclude_those_reach_aws() {
    for (name, spec) in [("fieldvpc", NEW_VPC), ("fieldown", SUPPLIED)] {
        let cluster = Sandbox::shared().cluster(name).await;
        // The request is all that matters here, and a control plane is costly.
        cluster.inject(Fault::fail(400, "Refused", "Not now").by("Admin").on("eks", "CreateCluster")).await;
        check(&cluster, spec).await;
    }
}
