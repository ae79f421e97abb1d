//! docs/spec.md is written from the schema. `make docs` rewrites it.

use std::fs;

use itertools::Itertools;
use serde_json::Value;

use crate::{drover, repository};

const INTRODUCTION: &str = "# The spec

<!-- Written by `make docs` from the types in shared/spec. Change those, not this page. -->

A spec is one YAML or JSON file for one cluster, uploaded as `specs/<name>.yaml`, `.yml` or `.json`. An unknown key is an
error. Anchors and merge keys work, and a top-level key that starts with `x-` is ignored, to hold them. Versions and
account numbers need no quotes. A length of time has a unit, as in `90s`, `12h` or `7d`.

`nodeDefaults` takes any key of a node group but `name`. A spec with `controlPlane.type: existing` needs none of the keys
that describe how to build a cluster, and refuses them. One of `type: ec2` refuses those that only EKS could honour; see
[A control plane on EC2](self-hosted.md).

For completion in an editor, run `drover schema > drover.schema.json` and begin the spec with
`# yaml-language-server: $schema=drover.schema.json`.
";

#[derive(Default)]
struct Page {
    /// Each section's path and keys. One that recurs is written once, and linked to.
    sections: Vec<(String, Value)>,
}

impl Page {
    fn render(mut self, schema: &Value) -> String {
        let mut text = INTRODUCTION.to_owned();
        self.section(&mut text, "", schema);
        text
    }

    fn section(&mut self, text: &mut String, path: &str, schema: &Value) {
        let title = if path.is_empty() { "Top level".into() } else { format!("`{path}`") };
        let level = if path.contains('.') { "###" } else { "##" };
        *text += &format!("\n{level} {title}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n");
        let lists = [&schema["required"], &schema["else"]["required"]];
        let is_required = |key: &str| lists.iter().filter_map(|it| it.as_array()).flatten().any(|it| it == key);
        let mut children = Vec::new();
        for (key, field) in schema["properties"].as_object().unwrap().iter().sorted_by_key(|(key, _)| !is_required(key))
        {
            let inner = field.get("items").unwrap_or(field);
            let value = match inner.get("properties") {
                Some(keys) => {
                    let known = self.sections.iter().find(|(_, it)| it == keys).map(|(path, _)| path.clone());
                    let at = known.unwrap_or_else(|| {
                        let at = format!("{path}.{key}").trim_start_matches('.').to_owned();
                        self.sections.push((at.clone(), keys.clone()));
                        children.push((at.clone(), inner));
                        at
                    });
                    format!("[mapping](#{})", at.replace('.', "").to_lowercase())
                }
                None => kind(inner),
            };
            let list = if field.get("items").is_some() { "list: " } else { "" };
            let default = if is_required(key) { "required".into() } else { default(&field["default"]) };
            let meaning = field["description"].as_str().or(inner["description"].as_str()).unwrap_or_default();
            let meaning = meaning.split_whitespace().join(" ").replace('|', "\\|");
            *text += &format!("| `{key}` | {list}{value} | {default} | {meaning} |\n");
        }
        children.into_iter().for_each(|(path, schema)| self.section(text, &path, schema));
    }
}

fn kind(schema: &Value) -> String {
    if let Some(words) = schema["enum"].as_array() {
        return words.iter().filter_map(Value::as_str).map(|word| format!("`{word}`")).join(", ");
    }
    let name = schema["type"].as_str().or(schema["type"][0].as_str());
    match (name, schema["x-expects"].as_str(), schema["minimum"].as_i64(), schema["maximum"].as_i64()) {
        (_, Some(expects), ..) => expects.into(),
        (Some("integer"), _, Some(least), Some(most)) => format!("{least} to {most}"),
        (Some("integer"), ..) => "whole number".into(),
        (Some("boolean"), ..) => "`true`, `false`".into(),
        (Some("object"), ..) => "mapping".into(),
        (Some("string"), ..) => "text".into(),
        _ => "any".into(),
    }
}

fn default(value: &Value) -> String {
    match value {
        Value::Null | Value::Object(_) => String::new(),
        Value::String(text) if text.is_empty() => String::new(),
        Value::String(text) => format!("`{text}`"),
        Value::Array(items) => items.iter().map(default).join(", "),
        other => format!("`{other}`"),
    }
}

#[test]
fn the_spec_reference_matches_the_schema() {
    let mut schema: Value = serde_json::from_str(&drover("schema", "").success()).unwrap();
    // The schema for editors leaves these optional, since `nodeDefaults` or an `existing` cluster may do without them.
    schema["properties"]["controlPlane"]["required"] = schema["else"]["properties"]["controlPlane"]["required"].clone();
    schema["properties"]["nodeGroups"]["items"]["required"] = ["name", "instanceTypes", "minSize", "maxSize"].into();
    schema["properties"].as_object_mut().unwrap().remove("nodeDefaults");

    let (page, path) = (Page::default().render(&schema), repository().join("docs/spec.md"));
    if std::env::var_os("REWRITE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "docs/spec.md is stale: run `make docs`");
}
