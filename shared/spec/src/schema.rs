//! The spec's JSON Schema.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::{Spec, existing};

/// The keyword that marks a key which this type of spec may not have, and says why.
pub const REFUSED: &str = "x-refused";

/// The schema of a spec whose groups already hold their defaults. It has no references to follow.
static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Spec>().to_value()
});

/// The schema of a spec as people write it, where a group may leave anything but its name to `nodeDefaults`.
pub fn editor_schema() -> Value {
    let mut schema = SCHEMA.clone();
    schema["title"] = json!("Drover cluster spec");
    schema["patternProperties"] = json!({ "^x-": { "description": "Ignored: a place to define YAML anchors." } });
    schema["properties"]["nodeDefaults"] = defaults_schema(&SCHEMA);
    // The other types need less than an EKS cluster that Drover builds.
    let (top, plane) = (schema["required"].take(), schema["properties"]["controlPlane"]["required"].take());
    schema["required"] = json!(["apiVersion", "kind", "metadata", "controlPlane"]);
    schema["properties"]["controlPlane"]["required"] = json!([]);
    schema["if"] = json!({ "properties": { "controlPlane": { "required": ["type"], "properties": { "type": { "enum": ["existing", "ec2"] } } } } });
    schema["else"] = json!({ "required": top, "properties": { "controlPlane": { "required": plane } } });
    schema["properties"]["nodeGroups"]["items"]["required"] = json!(["name"]);
    schema
}

/// The schema for one type of control plane, in which the other type's keys are refused.
pub fn for_type(is_existing: bool) -> Value {
    let mut schema = SCHEMA.clone();
    for (pointer, keys) in existing::KEYS {
        let Some(section) = schema.pointer_mut(pointer) else { continue };
        for (key, field) in section["properties"].as_object_mut().into_iter().flatten() {
            if is_existing && !keys.contains(&key.as_str()) {
                field[REFUSED] = json!("has no effect on an `existing` cluster, whose builder keeps this setting");
            } else if !is_existing && existing::OWN_KEYS.contains(&key.as_str()) {
                field[REFUSED] = json!("needs `controlPlane.type: existing`");
            }
        }
        if let Some(required) = section["required"].as_array_mut().filter(|_| is_existing) {
            required.retain(|key| keys.iter().any(|allowed| key == allowed));
        }
    }
    schema
}

/// The schema of `nodeDefaults`: a group with no name and nothing required.
pub fn defaults_schema(schema: &Value) -> Value {
    let mut group = schema["properties"]["nodeGroups"]["items"].clone();
    group["description"] = json!("Settings for every node group. Mappings are merged; a group's own values win.");
    group["required"] = json!([]);
    if let Some(properties) = group["properties"].as_object_mut() {
        properties.remove("name");
    }
    group
}
