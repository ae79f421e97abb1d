//! What names a Kubernetes object.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    pub api_version: String,
    pub kind: String,
    /// As the object is written. Only the API knows whether its kind has one.
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectId {
    pub fn of(object: &Value) -> Result<Self, String> {
        // Each of these becomes part of a URL.
        let text = |key: &str, unsafe_characters: &str| match object.pointer(&format!("/{}", key.replace('.', "/"))) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) if text.is_empty() => Ok(None),
            Some(Value::String(text))
                if !text.starts_with('.')
                    && !text.contains(|c: char| c.is_whitespace() || unsafe_characters.contains(c)) =>
            {
                Ok(Some(text.clone()))
            }
            Some(_) => Err(format!("the object's `{key}` is not a name")),
        };
        let required =
            |key, unsafe_characters| text(key, unsafe_characters)?.ok_or(format!("the object has no `{key}`"));
        Ok(Self {
            api_version: required("apiVersion", "%?#")?,
            kind: required("kind", "/%?#")?,
            namespace: text("metadata.namespace", "/%?#")?,
            name: required("metadata.name", "/%?#")?,
        })
    }

    /// The API group, which is empty for the core one.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group() == group && self.kind == kind
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}
