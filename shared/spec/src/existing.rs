//! Specs of type `existing`, which say only how to tend a cluster that something else built.

use serde_json::{Value, json};

use crate::{ControlPlaneKind, Pairs, Spec, section};

section! {
    /// Which Auto Scaling groups of an existing cluster to tend. A group must meet all that is given.
    #[derive(Default)]
    #[serde(default)]
    pub struct Match {
        /// Names of managed node groups or of Auto Scaling groups. A final `*` stands for any ending.
        pub names: Vec<String>,
        /// Tags of the Auto Scaling group, such as `aws-node-termination-handler/managed`. `"*"` takes any value.
        pub tags: Pairs,
    }
}

impl Match {
    pub fn takes(&self, names: &[&str], tags: &Pairs) -> bool {
        let fits = |pattern: &str, text: &str| {
            pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
        };
        (self.names.is_empty() || self.names.iter().any(|pattern| names.iter().any(|name| fits(pattern, name))))
            && self.tags.iter().all(|(key, pattern)| tags.get(key).is_some_and(|value| fits(pattern, value)))
    }
}

/// The keys that such a spec may have, by the JSON pointer of their section's schema.
pub(crate) const KEYS: [(&str, &[&str]); 4] = [
    ("", &["apiVersion", "kind", "metadata", "controlPlane", "rotation", "nodeGroups"]),
    ("/properties/metadata", &["name", "account", "region"]),
    ("/properties/controlPlane", &["type", "observeOnly", "enableAccessEntries", "kubeconfigSecret"]),
    ("/properties/nodeGroups/items", &["name", "match", "maxLifetime", "rotation", "drain"]),
];

/// Those of them that no other spec may have.
pub(crate) const OWN_KEYS: [&str; 3] = ["observeOnly", "kubeconfigSecret", "match"];

/// Fills in the keys that only a built cluster needs, with values that ask for nothing.
pub(crate) fn complete(spec: &mut Value) {
    let fill = |section: &mut Value, values: Value| {
        if let (Some(section), Value::Object(values)) = (section.as_object_mut(), values) {
            section.extend(values);
        }
    };
    fill(spec, json!({ "network": {}, "access": { "admins": [] } }));
    if let Some(plane) = spec.get_mut("controlPlane") {
        fill(plane, json!({ "version": "1.0", "endpoint": "private", "disableDefaultAddons": true }));
    }
    for group in spec.get_mut("nodeGroups").and_then(Value::as_array_mut).into_iter().flatten() {
        fill(group, json!({ "instanceTypes": [], "minSize": 0, "maxSize": u16::MAX }));
    }
}

impl Spec {
    pub fn is_existing(&self) -> bool {
        self.control_plane.kind == ControlPlaneKind::Existing
    }

    /// Whether it names a cluster that Drover did not make, which the stack must allow.
    pub fn reaches_foreign_cluster(&self) -> bool {
        self.is_existing() || self.control_plane.adopt
    }

    /// The spec with its defaults, as a user could write it.
    pub fn written_out(&self) -> Value {
        let mut value = json!(self);
        crate::self_hosted::prune(&mut value, self.is_self_hosted());
        if self.is_self_hosted() {
            return value;
        }
        let keep = |index: usize, section: &mut Value| {
            let allowed =
                |key: &str| if self.is_existing() { KEYS[index].1.contains(&key) } else { !OWN_KEYS.contains(&key) };
            section.as_object_mut().into_iter().for_each(|section| section.retain(|key, _| allowed(key)));
        };
        keep(0, &mut value);
        keep(1, &mut value["metadata"]);
        keep(2, &mut value["controlPlane"]);
        value["nodeGroups"].as_array_mut().into_iter().flatten().for_each(|group| keep(3, group));
        value
    }
}
