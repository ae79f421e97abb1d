//! One Kubernetes object as Drover will apply it, and its place in the order.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_spec::{ObjectId, Pairs};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, MessageFormatter, UserMessageFormatter};
use sha2::{Digest, Sha256};

pub const ROLE_ANNOTATION: &str = "eks.amazonaws.com/role-arn";
const HOOK: &str = "helm.sh/hook";

/// Role ARNs, by the `namespace/name` of their service account.
pub type Roles = Pairs;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    pub body: Value,
}

/// The body may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)
    }
}

/// When an object is applied: Helm's hooks come before or after the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Definitions,
    Before,
    Main,
    After,
}

/// Reads YAML documents as `kubectl` would: `0644` is octal, `yes` is true, and a `List` stands for its items.
pub fn parse_yaml(text: &str) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
        // A snippet could show a Secret.
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: 100, max_nodes: 2_000_000, max_events: 4_000_000, max_documents: 10_000 },
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
        format!("{line}{}", UserMessageFormatter.format_message(error.original_error()))
    })?;
    let mut objects = Vec::new();
    for mut document in documents.into_iter().filter(|document| !document.is_null()) {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let items = document.get_mut("items").filter(|_| is_list).and_then(Value::as_array_mut).map(std::mem::take);
        objects.extend(items.unwrap_or_else(|| vec![document]));
    }
    Ok(objects)
}

impl Object {
    /// Leaves out what the server or a controller owns, since claiming that would be a fight without end.
    pub fn new(mut body: Value) -> Result<Self, String> {
        let id = ObjectId::of(&body)?;
        drop_nulls(&mut body);
        remove(&mut body, "status");
        for key in ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"] {
            remove(&mut body["metadata"], key);
        }
        let mut maps = ["labels", "annotations"].into_iter().filter_map(|key| body["metadata"].get(key));
        if !maps.all(Value::is_object) || (id.is("", "Secret") && body.get("data").is_some_and(|it| !it.is_object())) {
            return Err(format!("the labels, annotations or data of {id} are not a mapping"));
        }
        // A hook must stay until Drover has seen how it ended.
        if body["metadata"]["annotations"].get(HOOK).is_some()
            && let Some(spec) = body.get_mut("spec")
        {
            remove(spec, "ttlSecondsAfterFinished");
        }
        if body.get("aggregationRule").is_some() {
            remove(&mut body, "rules");
        }
        for webhook in body.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(config) = webhook.get_mut("clientConfig")
                && matches!(config["caBundle"].as_str(), Some("" | "Cg=="))
            {
                remove(config, "caBundle");
            }
        }
        // The server tracks who owns each key of `data`, but not of `stringData`.
        if id.is("", "Secret")
            && let Some(Value::Object(plain)) = remove(&mut body, "stringData")
        {
            for (key, value) in plain {
                let text = value.as_str().ok_or_else(|| format!("`stringData.{key}` of {id} is not text"))?;
                body["data"][key] = BASE64_STANDARD.encode(text).into();
            }
        }
        Ok(Self { id, body })
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    /// Gives a service account its role before any pod can start without it.
    pub(crate) fn with_role(mut self, default_namespace: &str, roles: &Roles) -> Self {
        let name = format!("{}/{}", self.id.namespace.as_deref().unwrap_or(default_namespace), self.id.name);
        if let Some(role) = roles.get(&name)
            && self.id.is("", "ServiceAccount")
            && self.annotation(ROLE_ANNOTATION).is_none()
        {
            self.body["metadata"]["annotations"][ROLE_ANNOTATION] = role.as_str().into();
        }
        self
    }

    /// Whether it runs to an end, so that it is neither edited nor missed once it has been made.
    pub(crate) fn runs_once(&self) -> bool {
        self.id.is("batch", "Job") || (self.id.is("", "Pod") && self.hooks().is_some())
    }

    /// The Helm events that it is a hook for.
    pub(crate) fn hooks(&self) -> Option<Vec<&str>> {
        self.annotation(HOOK).map(|events| events.split(',').map(str::trim).collect())
    }

    /// Nothing for a hook of tests, rollbacks or deletion, which are never run.
    pub(crate) fn stage(&self) -> Option<Stage> {
        let has = |events: [&str; 2]| self.hooks().is_some_and(|hooks| events.iter().any(|it| hooks.contains(it)));
        match self.hooks() {
            None if self.rank() == 0 => Some(Stage::Definitions),
            None => Some(Stage::Main),
            Some(_) if has(["pre-install", "pre-upgrade"]) => Some(Stage::Before),
            Some(_) => has(["post-install", "post-upgrade"]).then_some(Stage::After),
        }
    }

    /// What others need comes first, and what could refuse their requests comes last.
    pub(crate) fn position(&self) -> (Option<Stage>, i64, u8) {
        let weight = self.annotation("helm.sh/hook-weight").and_then(|weight| weight.parse().ok());
        (self.stage(), weight.unwrap_or_default(), self.rank())
    }

    fn rank(&self) -> u8 {
        match (self.id.group(), self.id.kind.as_str()) {
            ("", "Namespace") | ("apiextensions.k8s.io", _) => 0,
            ("", "Pod" | "ReplicationController") | ("apps" | "batch", _) => 2,
            ("" | "policy" | "rbac.authorization.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io", _) => 1,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => 4,
            _ => 3,
        }
    }
}

/// Whether deleting it could destroy data. Deleting a definition deletes every object of its kind.
pub fn is_kept(kind: &str) -> bool {
    ["Namespace", "PersistentVolumeClaim", "PersistentVolume", "CustomResourceDefinition"].contains(&kind)
}

/// Unlike the digests that name resources, this tells `false` and `{}` from nothing, as Kubernetes does.
pub fn content_digest(value: &impl Serialize) -> String {
    let mut value = crate::owner::to_json(value);
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..8])
}

fn remove(value: &mut Value, key: &str) -> Option<Value> {
    value.as_object_mut()?.remove(key)
}

/// Templates leave `key:` with nothing under it to mean that it is not set.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
