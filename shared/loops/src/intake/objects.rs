//! Reading the spec bucket.

use drover_cloud::{Error, Result, ResultExt, timestamp};
use drover_store::Upload;
use jiff::Timestamp;
use tokio::io::AsyncReadExt;

use crate::Context;

/// Each key under `prefix`, and when it was written.
pub async fn list(context: &Context, prefix: &str) -> Result<Vec<(String, Timestamp)>> {
    let request = context.aws.s3().list_objects_v2().bucket(&context.stack.spec_bucket).prefix(prefix);
    let objects = request
        .into_paginator()
        .send()
        .try_collect()
        .await?
        .into_iter()
        .flat_map(|page| page.contents.unwrap_or_default());
    Ok(objects.filter_map(|object| Some((object.key?, timestamp(&object.last_modified?)))).collect())
}

/// The current version of an object. Of one that is too large to be a spec, only enough is read to tell.
pub async fn read(context: &Context, key: &str) -> Result<Option<(Upload, Vec<u8>)>> {
    let request = context.aws.s3().get_object().bucket(&context.stack.spec_bucket).key(key);
    let Some(object) = request.send().await.found()? else { return Ok(None) };
    let (revision, modified) = (object.version_id.or(object.e_tag).unwrap_or_default(), object.last_modified);
    let upload =
        Upload { key: key.into(), revision, uploaded_at: modified.as_ref().map_or_else(Timestamp::now, timestamp) };
    let (mut body, mut bytes) = (object.body.into_async_read().take(drover_spec::MAX_BYTES as u64 + 1), Vec::new());
    body.read_to_end(&mut bytes).await.map_err(|error| Error::passing(format!("reading {key}: {error}")))?;
    Ok(Some((upload, bytes)))
}
