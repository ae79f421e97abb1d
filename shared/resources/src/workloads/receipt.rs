//! What Drover has applied for one bundle, kept in a ConfigMap so that it lives and dies with the cluster.

use drover_cloud::{Error, Result, ResultExt};
use drover_spec::{ObjectId, Pairs};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Api, api::fingerprint};

const LABEL: &str = "drover.dev/receipt";
const KEY: &str = "receipt.json";
/// How many objects are read at once.
const PARALLEL: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Receipt {
    pub bundle: String,
    /// What was last applied in full. Empty until something has been.
    pub summary: Pairs,
    /// Whether an attempt has begun since, and not ended well.
    pub unfinished: bool,
    pub entries: Vec<Entry>,
    /// Objects that the bundle no longer has, and that are yet to be pruned.
    pub dropped: Vec<Entry>,
    /// When drift was last repaired.
    pub repairs: Vec<Timestamp>,
}

/// Written before its object is first applied, so that a crash leaves nothing unlisted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: ObjectId,
    pub applied: Option<Applied>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub uid: String,
    pub digest: String,
    /// Nothing for what runs once, which cannot drift.
    pub fingerprint: Option<String>,
}

impl Receipt {
    fn collection(api: &Api) -> kube::Api<ConfigMap> {
        kube::Api::namespaced(api.client.clone(), "kube-system")
    }

    fn name(&self) -> String {
        format!("drover.{}", self.bundle.replace('/', "."))
    }

    /// Each bundle is a field manager of its own, so that two can share an object.
    pub fn manager(&self) -> String {
        format!("drover/{}", self.bundle)
    }

    pub(crate) async fn all(api: &Api) -> Result<Vec<Self>> {
        let maps = Self::collection(api).list(&ListParams::default().labels(LABEL)).await?;
        let read = |map: ConfigMap| {
            let text = map.data.as_ref().and_then(|data| data.get(KEY)).map_or("", String::as_str);
            let name = map.metadata.name.as_deref().unwrap_or_default();
            serde_json::from_str(text)
                .map_err(|_| Error::permanent(format!("the ConfigMap kube-system/{name} is damaged")))
        };
        maps.into_iter().map(read).collect()
    }

    pub(crate) async fn save(&self, api: &Api) -> Result<()> {
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "name": self.name(), "labels": { LABEL: "v1" } },
            "data": { KEY: serde_json::to_string(self)? },
        });
        Self::collection(api).patch(&self.name(), &PatchParams::apply("drover").force(), &Patch::Apply(map)).await?;
        Ok(())
    }

    pub(crate) async fn delete(&self, api: &Api) -> Result<()> {
        Self::collection(api).delete(&self.name(), &DeleteParams::default()).await.found().map(drop)
    }

    /// The objects that someone has changed or deleted since they were applied.
    pub(crate) async fn drifted(&self, api: &mut Api) -> Result<Vec<ObjectId>> {
        let (manager, mut watched) = (self.manager(), Vec::new());
        for Entry { id, applied } in &self.entries {
            if let Some(expected) = applied.as_ref().and_then(|applied| applied.fingerprint.as_ref()) {
                watched.push((id, expected, api.collection(id).await?));
            }
        }
        let each = stream::iter(watched).map(async |(id, expected, collection)| {
            let Some(collection) = collection else { return Ok(Some(id.clone())) };
            let live = collection.get_metadata(&id.name).await.found()?;
            let intact = live.is_some_and(|live| fingerprint(&live.metadata, &manager) == *expected);
            Ok::<_, Error>((!intact).then(|| id.clone()))
        });
        Ok(each.buffered(PARALLEL).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}
