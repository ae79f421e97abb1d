//! What the README and the manual show must work.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{drover, repository};

fn pages() -> Vec<(PathBuf, String)> {
    let files = [".", "docs"].into_iter().flat_map(|folder| fs::read_dir(repository().join(folder)).unwrap());
    let pages = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn fill(value: &mut Value, rest: &Value) {
    for (key, default) in rest.as_object().into_iter().flatten() {
        if value[key].is_null() { value[key] = default.clone() } else { fill(&mut value[key], default) }
    }
}

/// An excerpt is checked as part of a spec that supplies only what is required.
fn completed(mut excerpt: Value) -> Value {
    fill(&mut excerpt, &json!({ "apiVersion": "drover/v1", "kind": "Cluster", "metadata": { "name": "manual" } }));
    if excerpt["controlPlane"]["type"] != "existing" {
        let mut rest = json!({
            "controlPlane": { "version": "1.34", "endpoint": "public" },
            "access": { "admins": ["arn:aws:iam::111122223333:role/Admin"] },
            "nodeDefaults": { "instanceTypes": ["m5.large"], "minSize": 0, "maxSize": 100 },
        });
        if excerpt["network"]["cidr"].is_null() {
            rest["network"] =
                json!({ "vpcId": "vpc-0a1b2c3d", "privateSubnets": ["subnet-0a1b2c31", "subnet-0a1b2c32"] });
        }
        fill(&mut excerpt, &rest);
    }
    excerpt
}

#[test]
fn every_spec_shown_is_valid() {
    let (schema, mut checked) = (drover_spec::editor_schema(), 0);
    for (path, text) in pages() {
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let value = drover_spec::read_yaml(block.as_bytes()).unwrap_or_else(|it| panic!("{path:?}: {it}\n{block}"));
            let is_part = |key: &String| key != "metadata" && schema["properties"].get(key).is_some();
            let spec = match value["apiVersion"].as_str() {
                Some(version) if version.starts_with("drover/") => block.into(),
                None if value.as_object().is_some_and(|it| it.keys().any(is_part)) => completed(value).to_string(),
                _ => continue,
            };
            if let Err(problems) = drover_spec::parse(spec.as_bytes()) {
                panic!("{path:?}: {}\n{block}", problems[0]);
            }
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn the_command_reference_has_every_command() {
    let (help, page) = (drover("--help", "").success(), fs::read_to_string(repository().join("docs/cli.md")).unwrap());
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for name in names.filter(|name| !["", "help"].contains(name)) {
        assert!(page.contains(&format!("`drover {name}")), "docs/cli.md lacks `{name}`");
    }
}

#[test]
fn every_parameter_and_alarm_is_explained() {
    let read = |file: &str| fs::read_to_string(repository().join(file)).unwrap();
    let template = drover_spec::read_yaml(read("template.yaml").as_bytes()).unwrap();
    for (section, ending, page) in [("Parameters", "", "docs/deploy.md"), ("Resources", "Alarm", "docs/operations.md")]
    {
        for name in template[section].as_object().unwrap().keys().filter(|name| name.ends_with(ending)) {
            assert!(read(page).contains(&format!("`{name}`")), "{page} lacks `{name}`");
        }
    }
}
