//! Reading objects and ordering charts, which need no cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_resources::{
    Owner,
    workloads::{Object, Order, Outputs, Rendered, parse_yaml},
};
use drover_spec::{Parsed, Problem};
use itertools::Itertools;
use serde_json::{Value, json};

fn parse(plane: &str, rest: &str) -> Result<Parsed, Vec<Problem>> {
    let head = format!(
        "apiVersion: drover/v1
kind: Cluster
metadata: {{name: ci}}
controlPlane: {{version: '1.34', endpoint: public, {plane}}}
network: {{vpcId: vpc-0a1b2c3d, privateSubnets: [subnet-0a1b2c31, subnet-0a1b2c32]}}
access: {{admins: ['arn:aws:iam::111122223333:role/Admin']}}
"
    );
    drover_spec::parse((head + rest).as_bytes())
}

fn orders(plane: &str, charts: &str, outputs: &[(&str, &str)]) -> Vec<Order> {
    let settings = json!({
        "name": "drover", "partition": "aws", "account": "111122223333", "region": "eu-west-1", "specBucket": "",
        "stateBucket": "", "queueUrl": "", "rolePath": "/", "boundary": "", "passableRoles": "", "adoptableClusters": "",
        "securityGroup": "", "egressCidrs": "", "roles": { "reconcile": "", "rotate": "", "notice": "", "drain": "" },
    });
    let stack = serde_json::from_value(settings).unwrap();
    let outputs = outputs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let outputs = Outputs::new(Owner { stack: &stack, cluster: "ci" }, &outputs);
    let spec = parse(plane, &format!("kubernetes: {{charts: {charts}}}")).unwrap().spec;
    spec.kubernetes.charts.iter().map(|chart| Order::new(&spec, chart, spec.control_plane.version, &outputs)).collect()
}

fn objects(text: &str) -> Vec<Object> {
    parse_yaml(text).unwrap().into_iter().map(|body| Object::new(body).unwrap()).collect()
}

/// A change to this snapshot changes running clusters.
#[test]
fn presets_are_fixed() {
    let outputs = [("vpc", "vpc-0a1b2c3d"), ("endpoint", "https://ABC.eks.example.com")];
    let usual = "[{preset: cluster-autoscaler}, {preset: aws-load-balancer-controller}, {preset: cert-manager}, \
                 {preset: metrics-server}, {preset: cilium}]";
    let all = [("", usual), ("disableDefaultAddons: true", "[{preset: cilium}]"), ("", "[{preset: calico}]")];
    let all = all.into_iter().flat_map(|(plane, charts)| orders(plane, charts, &outputs)).map(|mut order| {
        assert_eq!(order.missing, None);
        order.values.sort_all_objects();
        format!("{:?}\n  {}\n  {}", order.release, order.values, order.digest())
    });
    insta::assert_snapshot!(all.format("\n").to_string());
}

#[test]
fn values_merge_over_a_preset_and_an_output_stays_text() {
    let charts = "[{preset: cert-manager, values: {crds: {keep: false}, note: ['${outputs.issuer}']}}]";
    let odd = "\"a\": [$1]\n${outputs.vpc}";

    let order = orders("", charts, &[("issuer", odd)]).remove(0);

    assert_eq!(order.values["crds"], json!({ "enabled": true, "keep": false }));
    assert_eq!(order.values["note"], json!([odd]));
    let pending = orders("", charts, &[("issuer", "(cluster/ci)")]).remove(0);
    assert_eq!(pending.missing.as_deref(), Some("issuer"));
}

#[test]
fn mistakes_are_refused_at_their_lines() {
    let rest = "addons: [{name: metrics-server}]
nodeGroups: [{name: a, instanceTypes: [m5.large], minSize: 0, maxSize: 1, amiFamily: Bottlerocket, registryCredentials: hub}]
kubernetes:
  storageClasses:
    - {name: a, default: true}
    - {name: b, default: true, parameters: {kmsKeyId: '${outputs.secretsKey}'}}
  manifests:
    - {name: both, file: manifests/a.yaml, objects: [{kind: Pod}]}
    - name: early
      beforeNodes: true
      objects:
        - apiVersion: v1
          kind: ConfigMap
          metadata: {name: a}
          data:
            one: ${outputs.regoin}
            two: ${outputs.nodeGroups.a.role}
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: a}}
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: ../b}}
  charts:
    - {name: bare}
    - {preset: metrics-server}
    - {preset: cilium}
    - {preset: calico}
    - {preset: cert-manager, version: ^1, repository: 'https://me:pw@example.com'}
";
    insta::assert_snapshot!(parse("", rest).unwrap_err().iter().join("\n"));
}

#[test]
fn yaml_is_read_as_kubectl_reads_it() {
    let text = "---\n# nothing\n---\nkind: List\nitems: [{mode: 0644, quoted: '0644', enabled: yes, 80: a, 80: b}, {}]";
    let first = json!({ "mode": 420, "quoted": "0644", "enabled": true, "80": "b" });
    assert_eq!(parse_yaml(text).unwrap(), [first, json!({})]);
}

#[test]
fn what_controllers_fill_in_is_not_claimed() {
    let read = objects(
        "{apiVersion: a/v1, kind: A, metadata: {name: a, labels: , uid: b}, status: {}, aggregationRule: {}, rules: [],
  webhooks: [{clientConfig: {caBundle: Cg==}}, {clientConfig: {caBundle: YQ==}}]}",
    );
    let webhooks = json!([{ "clientConfig": {} }, { "clientConfig": { "caBundle": "YQ==" } }]);
    let left = json!({ "apiVersion": "a/v1", "kind": "A", "metadata": { "name": "a" }, "aggregationRule": {}, "webhooks": webhooks });
    assert_eq!(read[0].body, left);
}

#[test]
fn a_new_rendering_keeps_made_up_passwords_but_not_certificates_or_settings() {
    let secret = |random: u8, user: &str| {
        let data = format!("{{password: p{random}, key: '-----BEGIN {random}', user: {user}}}");
        objects(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, stringData: {data}}}"))
    };
    let mut rendered = Rendered { objects: secret(2, "new"), ..Rendered::default() };

    rendered.keep_generated(&secret(3, "new"), &Rendered { objects: secret(1, "old"), ..Rendered::default() });

    let expected = [("password", "p1"), ("key", "-----BEGIN 2"), ("user", "new")];
    let expected: Value = expected.into_iter().map(|(key, text)| (key, BASE64_STANDARD.encode(text))).collect();
    assert_eq!(rendered.objects[0].body["data"], expected);
}
