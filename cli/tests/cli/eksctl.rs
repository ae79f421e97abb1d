//! `drover import eksctl`.

use insta::assert_snapshot;
use serde_json::Value;

use crate::drover;

const NEW_VPC: &str = include_str!("eksctl/new-vpc.yaml");
const OWN_VPC: &str = include_str!("eksctl/own-vpc.yaml");

fn leaves(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().flat_map(|(key, it)| leaves(it, format!("{path}.{key}").trim_start_matches('.'))).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().flat_map(|(index, it)| leaves(it, &format!("{path}[{index}]"))).collect()
        }
        _ => vec![path.into()],
    }
}

#[test]
fn eksctls_defaults_are_written_out_and_the_gaps_are_all_that_is_wrong() {
    let run = drover("import eksctl in.yaml", NEW_VPC);
    assert_snapshot!(run);
    assert_eq!(drover("validate in.yaml", &run.stdout).code, 2);
    let filled = (run.stdout.replace("version: TODO", "version: 1.35"))
        .replace("availabilityZones: [TODO]", "availabilityZones: [eu-west-1a, eu-west-1b]")
        .replace("admins: [TODO]", "admins: [arn:aws:iam::111122223333:role/Admin]")
        .replace("instanceTypes: [TODO]", "instanceTypes: [m5.large]");
    drover("validate in.yaml", &filled).success();
}

#[test]
fn a_file_that_says_everything_needs_nothing_more() {
    let run = drover("import eksctl in.yaml", OWN_VPC);
    assert_snapshot!(run);
    drover("validate in.yaml", &run.stdout).success();
}

#[test]
fn every_key_has_a_fate_even_where_a_value_has_the_wrong_type() {
    let mut files = vec![NEW_VPC.to_owned(), OWN_VPC.to_owned()];
    let config = drover_spec::read_yaml(OWN_VPC.as_bytes()).unwrap();
    for leaf in leaves(&config, "").iter().filter(|leaf| *leaf != "apiVersion").step_by(3) {
        let (mut damaged, pointer) = (config.clone(), format!("/{}", leaf.replace(['.', '['], "/").replace(']', "")));
        let parent = pointer.rsplit_once('/').map(|(parent, _)| parent).filter(|it| !it.is_empty());
        *damaged.pointer_mut(parent.unwrap_or(&pointer)).unwrap() = 7.into();
        files.push(damaged.to_string());
    }
    for file in files {
        let report: Value =
            serde_json::from_str(&drover("import eksctl in.yaml --format json", &file).success()).unwrap();
        for leaf in leaves(&drover_spec::read_yaml(file.as_bytes()).unwrap(), "") {
            let covers = |entry: &Value| {
                let rest = leaf.strip_prefix(entry["key"].as_str().unwrap());
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            };
            assert!(report["keys"].as_array().unwrap().iter().any(covers), "`{leaf}` has no fate in {file}");
        }
    }
}

#[test]
fn an_opt_out_stays_out_and_no_group_is_invented() {
    let groups = |text: &str| {
        let file =
            format!("apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\nmetadata: {{name: a}}\nnodeGroups: {text}");
        drover_spec::read_yaml(drover("import eksctl in.yaml", &file).success().as_bytes()).unwrap()["nodeGroups"]
            .take()
    };
    let idle = groups("[{name: g, desiredCapacity: 0, tags: {k8s.io/cluster-autoscaler/enabled: 'false'}}]");
    assert_eq!((&idle[0]["autoscaling"], &idle[0]["maxSize"]), (&false.into(), &1.into()));
    assert_eq!(groups("{name: g}")[0], Value::Null);
}
