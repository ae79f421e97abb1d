//! The spec's JSON Schema.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::Spec;

/// The schema of a spec whose groups already hold their defaults. It has no references to follow.
pub static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Spec>().to_value()
});

/// The schema of a spec as people write it, where a group may leave anything but its name to `nodeDefaults`.
pub fn editor_schema() -> Value {
    let mut schema = SCHEMA.clone();
    schema["title"] = json!("Drover cluster spec");
    schema["patternProperties"] = json!({ "^x-": { "description": "Ignored: a place to define YAML anchors." } });
    schema["properties"]["nodeDefaults"] = defaults_schema();
    schema["properties"]["nodeGroups"]["items"]["required"] = json!(["name"]);
    schema
}

/// The schema of `nodeDefaults`: a group with no name and nothing required.
pub fn defaults_schema() -> Value {
    let mut group = SCHEMA["properties"]["nodeGroups"]["items"].clone();
    group["description"] = json!("Settings for every node group. Mappings are merged; a group's own values win.");
    group["required"] = json!([]);
    if let Some(properties) = group["properties"].as_object_mut() {
        properties.remove("name");
    }
    group
}
