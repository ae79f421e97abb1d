//! The names and tags that mark a resource as one cluster's.

use drover_cloud::{CLUSTER_TAG, STACK_TAG, Stack};
use drover_spec::Pairs;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The name that the planner knows a resource by, since its name in AWS may be cut short.
pub const NAME_TAG: &str = "drover.dev/name";

#[derive(Clone, Copy, Debug)]
pub struct Owner<'a> {
    pub stack: &'a Stack,
    pub cluster: &'a str,
}

impl Owner<'_> {
    pub fn tags(&self) -> Pairs {
        [(STACK_TAG.into(), self.stack.name.clone()), (CLUSTER_TAG.into(), self.cluster.into())].into()
    }

    pub fn owns(&self, tags: &Pairs) -> bool {
        tags.get(STACK_TAG) == Some(&self.stack.name) && tags.get(CLUSTER_TAG).is_some_and(|name| name == self.cluster)
    }

    /// A name in AWS of at most 64 characters, unique across stacks and regions even where case is ignored.
    pub fn aws_name(&self, name: &str) -> String {
        let readable =
            format!("{}-{name}", self.cluster).replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        format!("{readable:.55}-{}", digest(&(&self.stack.name, &self.stack.region, self.cluster, name)))
    }

    pub fn iam_path(&self) -> String {
        format!("{}{}/{}/", self.stack.role_path, self.stack.name, self.cluster)
    }

    pub fn cluster_arn(&self) -> String {
        self.stack.arn("eks", &format!("cluster/{}", self.cluster))
    }

    pub fn managed_policy(&self, name: &str) -> String {
        format!("arn:{}:iam::aws:policy/{name}", self.stack.partition)
    }
}

/// Eight characters that change when `value` does.
///
/// Digests name live resources, so a release must never change one. Fields that are null, false or empty count for
/// nothing, which lets a later release add settings.
pub fn digest(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(significant(to_json(value)).to_string())[..4])
}

pub fn to_json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("settings have only text keys")
}

/// `value` with its keys in order, and without the fields that say nothing.
pub fn significant(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(significant).collect(),
        Value::Object(mut fields) => {
            fields.sort_keys();
            fields
                .into_iter()
                .map(|(key, value)| (key, significant(value)))
                .filter(|(_, value)| !is_blank(value))
                .collect()
        }
        other => other,
    }
}

pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}
