//! JSON documents in the state bucket, changed only by compare-and-swap.

use drover_cloud::{Aws, Error, Result, ResultExt, Stack};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Something stored. Every later release must open it, so a change that old documents cannot satisfy needs a
/// higher `FORMAT` and a migration.
pub trait Document: Serialize + DeserializeOwned {
    const FORMAT: u32;

    fn encode(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Envelope { format: Self::FORMAT, content: self })?)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        match serde_json::from_slice::<Header>(bytes)?.format {
            format if format == Self::FORMAT => Ok(serde_json::from_slice::<Envelope<Self>>(bytes)?.content),
            format => Err(Error::permanent(format!("it has format {format}, which needs a newer Drover"))),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    content: T,
}

/// An ETag: which content of a key was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag(pub String);

#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub value: T,
    pub tag: Tag,
}

/// One key of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub tag: Tag,
}

#[derive(Clone)]
pub struct Store {
    aws: Aws,
    bucket: String,
}

impl Store {
    pub fn new(aws: &Aws, stack: &Stack) -> Self {
        Self { aws: aws.clone(), bucket: stack.state_bucket.clone() }
    }

    /// The key of a cluster's document, such as `record.json` or `causes/i-0abc.json`.
    pub fn key(cluster: &str, name: &str) -> String {
        format!("clusters/{cluster}/{name}")
    }

    pub async fn get<T: Document>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.read(key).await?.map(|stored| stored.value))
    }

    pub async fn read<T: Document>(&self, key: &str) -> Result<Option<Stored<T>>> {
        self.read_version(key, None).await
    }

    /// What a key last held, even if it has been deleted since.
    pub async fn recover<T: Document>(&self, key: &str) -> Result<Option<T>> {
        let listing = self.aws.s3().list_object_versions().bucket(&self.bucket).prefix(key).send().await?;
        // S3 lists a key's versions newest first.
        let Some(version) = listing.versions().iter().find(|version| version.key() == Some(key)) else {
            return Ok(None);
        };
        Ok(self.read_version(key, version.version_id.clone()).await?.map(|stored| stored.value))
    }

    async fn read_version<T: Document>(&self, key: &str, version: Option<String>) -> Result<Option<Stored<T>>> {
        let request = self.aws.s3().get_object().bucket(&self.bucket).key(key).set_version_id(version);
        let Some(object) = request.send().await.found()? else { return Ok(None) };
        let tag = Tag(object.e_tag.unwrap_or_default());
        let body = object.body.collect().await.map_err(|error| Error::passing(format!("reading {key}: {error}")))?;
        let value =
            T::decode(&body.into_bytes()).map_err(|error| Error::permanent(format!("reading {key}: {error}")))?;
        Ok(Some(Stored { value, tag }))
    }

    /// Writes if the key still holds `expected`, or is still absent. Returns nothing if another writer came first.
    pub async fn swap<T: Document>(&self, key: &str, value: &T, expected: Option<&Tag>) -> Result<Option<Tag>> {
        let request = self.aws.s3().put_object().bucket(&self.bucket).key(key).content_type("application/json");
        let request = match expected {
            Some(Tag(tag)) => request.if_match(tag),
            None => request.if_none_match("*"),
        };
        let lost = |error: &Error| {
            ["PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"].iter().any(|code| error.is(code))
        };
        let reply = request.body(value.encode()?.into()).send().await.unless(lost)?;
        Ok(reply.map(|reply| Tag(reply.e_tag.unwrap_or_default())))
    }

    /// Applies `change` to the document, or to its default, and stores the result if it differs.
    ///
    /// `change` runs again after a lost race, and may then meet its own earlier write, whose reply was lost.
    pub async fn update<T, R>(&self, key: &str, mut change: impl FnMut(&mut T) -> R) -> Result<R>
    where
        T: Document + Default + Clone + PartialEq,
    {
        for _ in 0..20 {
            let (before, tag) = self.read::<T>(key).await?.map(|stored| (stored.value, stored.tag)).unzip();
            let before = before.unwrap_or_default();
            let mut after = before.clone();
            let outcome = change(&mut after);
            if after == before || self.swap(key, &after, tag.as_ref()).await?.is_some() {
                return Ok(outcome);
            }
        }
        Err(Error::passing(format!("too many writers of {key}")))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.aws.s3().delete_object().bucket(&self.bucket).key(key).send().await?;
        Ok(())
    }

    pub async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        let request = self.aws.s3().list_objects_v2().bucket(&self.bucket).prefix(prefix);
        let pages = request.into_paginator().send().try_collect().await?;
        let objects = pages.into_iter().flat_map(|page| page.contents.unwrap_or_default());
        Ok(objects.filter_map(|object| Some(Entry { key: object.key?, tag: Tag(object.e_tag?) })).collect())
    }

    /// The names of all clusters that have any document.
    pub async fn clusters(&self) -> Result<Vec<String>> {
        let request = self.aws.s3().list_objects_v2().bucket(&self.bucket).prefix("clusters/").delimiter("/");
        let pages = request.into_paginator().send().try_collect().await?;
        let prefixes = pages.iter().flat_map(|page| page.common_prefixes()).filter_map(|common| common.prefix());
        Ok(prefixes.filter_map(|prefix| prefix.split('/').nth(1)).map(String::from).collect())
    }
}
