//! Accepting or refusing a cluster's newest spec.

use drover_cloud::{Class, Error, Result};
use drover_spec::{Problem, Spec};
use drover_store::{Accepted, Inventory, Record, Refused, State, Stored, Upload};

use super::objects;
use crate::{Context, Outcome, review::review};

/// The cluster that an object is the spec of.
pub fn cluster_of(key: &str) -> Option<&str> {
    let (name, extension) = key.strip_prefix("specs/")?.rsplit_once('.')?;
    let plain = (1..=100).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (plain && ["yaml", "yml", "json"].contains(&extension)).then_some(name)
}

/// Records a verdict on the newest upload, unless it has one. Returns the record as it then stands.
pub async fn take(context: &Context, cluster: &str) -> Result<Record> {
    // The record is read before the spec and swapped after, so a slow verdict on an older upload can never win.
    for _ in 0..10 {
        let (before, tag) =
            context.store.read(&Record::key(cluster)).await?.map(|Stored { value, tag }| (value, tag)).unzip();
        let mut record = match before.clone() {
            Some(record) => record,
            None => recover(context, cluster).await?,
        };
        if let Some((upload, bytes)) = newest(context, cluster).await?.filter(|(upload, _)| is_news(&record, upload)) {
            match judge(context, cluster, &bytes, &record).await? {
                Ok(spec) => {
                    (record.accepted, record.refused, record.ending) = (Some(Accepted { upload, spec }), None, None)
                }
                Err(problems) => record.refused = Some(Refused { upload, problems }),
            }
            tracing::info!(cluster, accepted = record.refused.is_none(), "judged an upload");
        }
        let before = before.unwrap_or_default();
        if before == record || context.store.swap(&Record::key(cluster), &record, tag.as_ref()).await?.is_some() {
            let refusal = record.refused.as_ref().filter(|_| record.refused != before.refused);
            context.announce(cluster, refusal.map(Outcome::refused)).await;
            return Ok(record);
        }
    }
    Err(Error::passing(format!("the record of `{cluster}` keeps changing")))
}

/// A deleted record comes back from the bucket's versions. With none left, the spec is judged anew.
async fn recover(context: &Context, cluster: &str) -> Result<Record> {
    if let Some(record) = context.store.recover(&Record::key(cluster)).await? {
        return Ok(record);
    }
    let ended = matches!(Inventory::load(&context.store, cluster).await?.state, State::Destroyed | State::Released);
    let upload = newest(context, cluster).await?.filter(|_| ended).map(|(upload, _)| upload);
    let problem = Problem::new("", "the cluster was destroyed or released and its record is lost")
        .hint("upload the spec again to bring it back");
    Ok(Record { refused: upload.map(|upload| Refused { upload, problems: vec![problem] }), ..Record::default() })
}

async fn newest(context: &Context, cluster: &str) -> Result<Option<(Upload, Vec<u8>)>> {
    let keys = objects::list(context, &format!("specs/{cluster}.")).await?;
    match keys.into_iter().filter(|(key, _)| cluster_of(key) == Some(cluster)).max_by_key(|(_, at)| *at) {
        Some((key, _)) => objects::read(context, &key).await,
        None => Ok(None),
    }
}

/// Deleting a spec, or a version of it, can uncover an older one, which nobody asked for.
fn is_news(record: &Record, upload: &Upload) -> bool {
    let mut seen = record.accepted.iter().map(|it| &it.upload).chain(record.refused.iter().map(|it| &it.upload));
    seen.all(|seen| seen.revision != upload.revision && seen.uploaded_at <= upload.uploaded_at)
        && record.ending.as_ref().is_none_or(|ending| ending.at <= upload.uploaded_at)
}

async fn judge(context: &Context, cluster: &str, bytes: &[u8], record: &Record) -> Result<Result<Spec, Vec<Problem>>> {
    let parsed = match drover_spec::parse(bytes) {
        Ok(parsed) => parsed,
        Err(problems) => return Ok(Err(problems)),
    };
    if parsed.spec.name() != cluster {
        let problem = Problem::new("metadata.name", format!("the file is named for the cluster `{cluster}`"));
        return Ok(Err(parsed.locate(vec![problem.hint(format!("upload it as specs/{}.yaml", parsed.spec.name()))])));
    }
    match Box::pin(review(context, &parsed, record)).await {
        Ok(verdict) => Ok(verdict.map(|_| parsed.spec)),
        Err(error) if error.class == Class::Permanent => {
            Ok(Err(vec![Problem::new("", format!("it could not be checked: {error}"))]))
        }
        Err(error) => Err(error),
    }
}
