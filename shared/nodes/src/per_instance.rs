//! Documents that are kept one for each instance, so that writers seldom meet.

use std::collections::BTreeMap;

use drover_cloud::Result;
use drover_store::{Document, Store, Stored};
use futures::{StreamExt, TryStreamExt, stream};

use crate::PARALLEL;

pub trait PerInstance: Document {
    fn folder(cluster: &str) -> String;

    fn key(cluster: &str, instance: &str) -> String {
        format!("{}{instance}.json", Self::folder(cluster))
    }
}

/// A copy of a cluster's documents of one kind.
pub struct Folder<T> {
    prefix: String,
    documents: BTreeMap<String, Stored<T>>,
}

impl<T: PerInstance> Folder<T> {
    pub fn new(cluster: &str) -> Self {
        Self { prefix: T::folder(cluster), documents: BTreeMap::new() }
    }

    pub async fn load(store: &Store, cluster: &str) -> Result<Self> {
        let mut folder = Self::new(cluster);
        folder.refresh(store).await?;
        Ok(folder)
    }

    /// Reads only what has changed. After an error the copy is as it was.
    pub async fn refresh(&mut self, store: &Store) -> Result<()> {
        let entries = store.list(&self.prefix).await?;
        let listed: BTreeMap<_, _> = (entries.iter())
            .filter_map(|entry| Some((entry.key.strip_prefix(&self.prefix)?.strip_suffix(".json")?, entry)))
            .collect();
        let changed = listed.iter().filter(|(id, entry)| self.documents.get(**id).is_none_or(|it| it.tag != entry.tag));
        let reads = stream::iter(changed).map(async |(id, entry)| store.read(&entry.key).await.map(|it| (*id, it)));
        let fresh: Vec<(&str, Option<Stored<T>>)> = reads.buffer_unordered(PARALLEL).try_collect().await?;
        self.documents.retain(|id, _| listed.contains_key(id.as_str()));
        self.documents.extend(fresh.into_iter().filter_map(|(id, stored)| Some((id.into(), stored?))));
        Ok(())
    }

    pub fn get(&self, instance: &str) -> Option<&T> {
        Some(&self.documents.get(instance)?.value)
    }

    /// Each instance's ID and document.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.documents.iter().map(|(id, stored)| (id.as_str(), &stored.value))
    }
}
