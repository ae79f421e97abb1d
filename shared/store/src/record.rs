//! What users have asked of a cluster. Only `intake` writes it.

use drover_cloud::Result;
use drover_spec::{Problem, Spec};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Document, Store};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The spec in force.
    pub accepted: Option<Accepted>,
    /// The newest upload, if it was refused.
    pub refused: Option<Refused>,
    /// Set by `drover destroy` or `release`, and cleared by a newer upload.
    pub ending: Option<Ending>,
    pub pause: Option<Pause>,
    /// Requests to replace nodes now. Each covers the matching instances that were launched before it.
    pub rotations: Vec<RotationRequest>,
    /// When `drover rotate --cancel` last ran. It also empties `rotations`.
    pub cancelled_at: Option<Timestamp>,
    /// The answers to the latest requests, oldest first.
    pub answers: Vec<Answer>,
}

impl Document for Record {
    const FORMAT: u32 = 1;
}

impl Record {
    pub fn key(cluster: &str) -> String {
        Store::key(cluster, "record.json")
    }

    pub async fn load(store: &Store, cluster: &str) -> Result<Self> {
        Ok(store.get(&Self::key(cluster)).await?.unwrap_or_default())
    }

    /// The spec to tend the cluster by: none before the first upload, or once it is being destroyed or released.
    pub fn tended_spec(&self) -> Option<&Spec> {
        self.accepted.as_ref().filter(|_| self.ending.is_none()).map(|accepted| &accepted.spec)
    }

    /// What the cluster is being brought to: the request to end it, or else the accepted upload.
    pub fn revision(&self) -> Option<&str> {
        let upload = self.accepted.as_ref().map(|accepted| accepted.upload.revision.as_str());
        self.ending.as_ref().map(|ending| ending.request.as_str()).or(upload)
    }

    /// The pause that holds at `now`: the cluster's own, or the whole stack's.
    pub async fn active_pause(&self, store: &Store, now: Timestamp) -> Result<Option<Pause>> {
        let stack = store.get::<StackRecord>(StackRecord::KEY).await?.unwrap_or_default();
        Ok([self.pause.clone(), stack.pause]
            .into_iter()
            .flatten()
            .filter(|pause| pause.until > now)
            .max_by_key(|pause| pause.until))
    }
}

/// What users have asked of every cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackRecord {
    pub pause: Option<Pause>,
    pub answers: Vec<Answer>,
}

impl Document for StackRecord {
    const FORMAT: u32 = 1;
}

impl StackRecord {
    pub const KEY: &str = "pause.json";
}

/// One version of an object in the spec bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upload {
    pub key: String,
    /// S3's version ID.
    pub revision: String,
    pub uploaded_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    pub upload: Upload,
    pub spec: Spec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub upload: Upload,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// The request's version ID in S3.
    pub request: String,
    pub how: End,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum End {
    /// Take the cluster down. Its key and logs stay unless `delete_data` is set.
    Destroy { delete_data: bool },
    /// Leave the cluster running without Drover.
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub reason: String,
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RotationRequest {
    pub at: Timestamp,
    pub nodes: Selection,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Selection {
    All,
    Group(String),
    /// By node name or instance ID.
    Node(String),
}

/// What became of a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub request: String,
    pub at: Timestamp,
    pub refusal: Option<String>,
}
