//! What the planner must know of manifests and charts that the spec only names.

use std::collections::BTreeMap;

use aws_sdk_eks::types::AuthenticationMode;
use drover_cloud::{Error, Result, ResultExt};
use drover_spec::Manifest;
use drover_store::Store;
use futures::future::try_join_all;
use serde_json::Value;

use super::{Outcomes, parse_yaml};
use crate::Scope;

const MAX_FILE_BYTES: i64 = 8 << 20;

#[derive(Debug, Default)]
pub struct Sources {
    /// The objects in each manifest's file, or why it cannot be used, by the manifest's name.
    pub files: BTreeMap<String, Result<Vec<Value>, String>>,
    pub renderings: Outcomes,
    /// Whether the cluster is in the authentication mode that ignores `aws-auth`.
    pub ignores_aws_auth: bool,
}

impl Sources {
    pub async fn gather(scope: &Scope<'_>) -> Result<Self> {
        if !scope.keeps_workloads() {
            return Ok(Self::default());
        }
        let section = &scope.spec.kubernetes;
        let files = section.manifests.iter().filter_map(|manifest| Some((manifest, manifest.file.as_ref()?)));
        let files = files.map(async |(manifest, key)| {
            let objects = read(scope, manifest, key).await?.map_err(|reason| format!("`{key}`: {reason}"));
            Ok::<_, Error>((manifest.name.clone(), objects))
        });
        let files = try_join_all(files).await?.into_iter().collect();
        let renderings = match section.charts.is_empty() {
            true => Outcomes::default(),
            false => Outcomes::load(&Store::new(scope.aws, scope.owner.stack), scope.cluster_name()).await?,
        };
        let mode = scope.cluster().await?.and_then(|cluster| cluster.access_config()?.authentication_mode());
        Ok(Self { files, renderings, ignores_aws_auth: mode == Some(&AuthenticationMode::Api) })
    }
}

async fn read(scope: &Scope<'_>, manifest: &Manifest, key: &str) -> Result<Result<Vec<Value>, String>> {
    let request = scope.aws.s3().get_object().bucket(&scope.owner.stack.spec_bucket).key(key);
    // The last two are S3's answers to a malformed version, and to that of a delete marker.
    let absent = |error: &Error| {
        ["NoSuchKey", "NoSuchVersion", "InvalidArgument", "MethodNotAllowed"].iter().any(|code| error.is(code))
    };
    let Some(file) = request.set_version_id(manifest.version.clone()).send().await.unless(absent)? else {
        return Ok(Err(format!(
            "the spec bucket has no such {}",
            if manifest.version.is_some() { "version" } else { "file" }
        )));
    };
    if file.content_length > Some(MAX_FILE_BYTES) {
        return Ok(Err(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let bytes = file.body.collect().await.map_err(|error| Error::passing(format!("reading {key}: {error}")))?.to_vec();
    let objects = str::from_utf8(&bytes).map_err(|_| "it is not UTF-8".to_owned()).and_then(parse_yaml);
    // An upload that went wrong must not prune everything.
    Ok(objects.and_then(|objects| if objects.is_empty() { Err("it holds no object".into()) } else { Ok(objects) }))
}
