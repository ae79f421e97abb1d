use drover_nodes::placement::{Host, Room, Tenant, Volumes};
use serde_json::{Value, from_value, json};

use crate::world::tenant;

fn host(taints: Value) -> Host {
    let labels = json!({ "kubernetes.io/hostname": "old", "group": "blue", "zone": "a", "cores": "4" });
    let node = json!({
        "metadata": { "name": "old", "labels": labels },
        "spec": { "taints": taints },
        "status": { "allocatable": { "cpu": "3920m", "memory": "16Gi", "pods": "110" } },
    });
    Host::new(&from_value(node).unwrap(), &[])
}

fn fits(host: Host, tenant: &Tenant) -> bool {
    Room::from_iter([host]).has_place("", tenant)
}

fn requiring(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": key, "operator": operator, "values": values }] }] })
}

fn with_volume(mut source: Value) -> Tenant {
    source["claimRef"] = json!({ "namespace": "shop", "name": "data" });
    let volumes = [from_value(json!({ "metadata": { "name": "pv-1" }, "spec": source })).unwrap()];
    let spec =
        json!({ "containers": [], "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }] });
    let pod = json!({ "metadata": { "namespace": "shop", "name": "db-0" }, "spec": spec });
    Tenant::new(&from_value(pod).unwrap(), &Volumes::new(&volumes))
}

#[test]
fn requests_are_compared_across_units() {
    for (memory, expected) in [("16384Mi", true), ("17G", true), ("18G", false), ("1.8e10", false), ("0.5Ti", false)] {
        let init = json!({ "initContainers": [{ "name": "init", "resources": { "requests": { "memory": memory } } }] });
        assert_eq!(fits(host(json!([])), &tenant("web", "3.9", init)), expected, "{memory}");
    }
    assert!(!fits(host(json!([])), &tenant("web", "4", json!({}))));
}

#[test]
fn required_affinity_is_honoured() {
    for (key, operator, values, expected) in [
        ("zone", "In", &["a", "b"][..], true),
        ("zone", "NotIn", &["a"], false),
        ("gpu", "NotIn", &["t4"], true),
        ("gpu", "Exists", &[], false),
        ("gpu", "DoesNotExist", &[], true),
        ("cores", "Gt", &["4"], false),
        ("cores", "Lt", &["16"], true),
    ] {
        let affinity = json!({ "requiredDuringSchedulingIgnoredDuringExecution": requiring(key, operator, values) });
        let tenant = tenant("web", "1", json!({ "affinity": { "nodeAffinity": affinity } }));
        assert_eq!(fits(host(json!([])), &tenant), expected, "{key} {operator}");
    }
}

#[test]
fn only_hard_taints_keep_a_pod_out() {
    let tainted = |effect: &str| host(json!([{ "key": "team", "value": "ci", "effect": effect }]));
    let tolerating = |toleration: Value| tenant("web", "1", json!({ "tolerations": [toleration] }));
    assert!(fits(tainted("PreferNoSchedule"), &tenant("web", "1", json!({}))));
    assert!(fits(tainted("NoSchedule"), &tolerating(json!({ "key": "team", "value": "ci" }))));
    assert!(fits(tainted("NoExecute"), &tolerating(json!({ "operator": "Exists" }))));
    assert!(!fits(tainted("NoSchedule"), &tolerating(json!({ "key": "team", "value": "web" }))));
}

#[test]
fn a_volume_ties_its_pod_to_a_zone_or_a_node() {
    let reaching =
        |key: &str, value: &str| with_volume(json!({ "nodeAffinity": { "required": requiring(key, "In", &[value]) } }));
    assert!(fits(host(json!([])), &reaching("zone", "a")));
    assert!(!fits(host(json!([])), &reaching("zone", "b")));
    assert_eq!(reaching("zone", "a").local_volume, None);
    assert_eq!(reaching("topology.topolvm.io/node", "old").local_volume.as_deref(), Some("pv-1"));
    assert_eq!(with_volume(json!({ "local": { "path": "/mnt/nvme" } })).local_volume.as_deref(), Some("pv-1"));
}

#[test]
fn a_successor_lacks_the_labels_that_change() {
    let relabelled = [("group".to_owned(), "green".to_owned())].into();
    let admits = |selector: Value| {
        host(json!([])).successor_admits(&tenant("web", "1", json!({ "nodeSelector": selector })), &relabelled)
    };
    assert!(admits(json!({ "zone": "a" })));
    assert!(!admits(json!({ "group": "blue" })));
    assert!(!admits(json!({ "kubernetes.io/hostname": "old" })));
}
