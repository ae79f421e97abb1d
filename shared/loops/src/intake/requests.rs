//! Carrying the command line's requests into the records.

use drover_cloud::Result;
use drover_store::{Answer, Command, Document, End, Ending, Record, Request, RotationRequest, Selection, StackRecord};
use jiff::{SignedDuration, Timestamp};

use super::{objects, specs, tick, wake_loops};
use crate::Context;

/// Nobody is still waiting for an older request, and it may no longer be what they want.
const STALE_AFTER: SignedDuration = SignedDuration::from_hours(1);
const REMEMBERED: usize = 50;

pub async fn take(context: &Context, key: &str) -> Result<()> {
    let Some((upload, bytes)) = objects::read(context, key).await? else { return Ok(()) };
    let Some(Request { cluster, command }) =
        Request::decode(&bytes).ok().filter(|request| key.starts_with(request.prefix()))
    else {
        tracing::warn!(key, "ignored: it is not a request, or not one that belongs under this prefix");
        return Ok(());
    };
    let (id, at) = (upload.revision.as_str(), upload.uploaded_at);
    let Some(cluster) = cluster else {
        let carry_out = |record: &mut StackRecord| {
            answer(&mut record.answers, id, at, || {
                record.pause = match &command {
                    Command::Pause(pause) => Some(pause.clone()),
                    Command::Resume => None,
                    _ => return Err("it needs a cluster".into()),
                };
                Ok(())
            });
        };
        context.store.update(StackRecord::KEY, carry_out).await?;
        return tick(context).await;
    };
    // An upload that came first is judged first, so that it cannot undo a destroy afterwards.
    if specs::cluster_of(&format!("specs/{cluster}.yaml")).is_none()
        || specs::take(context, &cluster).await?.accepted.is_none()
    {
        tracing::warn!(key, "ignored: the stack has no such cluster");
        return Ok(());
    }
    let carry_out = |record: &mut Record| {
        let mut answers = std::mem::take(&mut record.answers);
        answer(&mut answers, id, at, || apply(record, &command, id, at));
        record.answers = answers;
        record.clone()
    };
    let record = context.store.update(&Record::key(&cluster), carry_out).await?;
    wake_loops(context, &cluster, &record).await
}

/// Carries a request out at most once, and never after a newer one.
fn answer(answers: &mut Vec<Answer>, id: &str, at: Timestamp, carry_out: impl FnOnce() -> Result<(), String>) {
    if answers.iter().any(|answer| answer.request == id) {
        return;
    }
    let late = answers.iter().any(|answer| answer.at > at) || Timestamp::now().duration_since(at) > STALE_AFTER;
    let refusal = if late { Some("it arrived too late; send it again".into()) } else { carry_out().err() };
    answers.push(Answer { request: id.into(), at, refusal });
    answers.drain(..answers.len().saturating_sub(REMEMBERED));
}

fn apply(record: &mut Record, command: &Command, id: &str, at: Timestamp) -> Result<(), String> {
    // S3's times are whole seconds, which would spare a node launched in the same one.
    let now = Timestamp::now();
    match command {
        Command::Pause(pause) => record.pause = Some(pause.clone()),
        Command::Resume => record.pause = None,
        Command::CancelRotation => (record.rotations, record.cancelled_at) = (Vec::new(), Some(now)),
        Command::Rotate(nodes) => {
            let spec = record.tended_spec().ok_or("the cluster is being destroyed or released")?;
            if let Selection::Group(name) = nodes
                && !spec.is_existing()
                && spec.groups().iter().all(|group| group.name != *name)
            {
                return Err(format!("the cluster has no group `{name}`"));
            }
            record.rotations.retain(|earlier| *nodes != Selection::All && earlier.nodes != *nodes);
            record.rotations.push(RotationRequest { at: now, nodes: nodes.clone() });
        }
        Command::End(how) => {
            let accepted = record.accepted.as_ref().ok_or("the stack has no such cluster")?;
            if accepted.upload.uploaded_at > at {
                return Err("a newer spec was uploaded".into());
            }
            match (how, record.ending.as_ref().map(|ending| ending.how)) {
                (End::Destroy { .. }, _) if accepted.spec.is_existing() => {
                    return Err("Drover did not build this cluster; `drover release` lets go of it".into());
                }
                (End::Destroy { .. }, Some(End::Release)) => {
                    return Err("the cluster was released; upload its spec to take it back first".into());
                }
                (End::Release, Some(End::Destroy { .. })) => return Err("the cluster is being destroyed".into()),
                (End::Destroy { .. }, _) if accepted.spec.control_plane.deletion_protection => {
                    return Err("`controlPlane.deletionProtection` is on; apply the spec without it first".into());
                }
                _ => record.ending = Some(Ending { request: id.into(), how: *how, at }),
            }
        }
    }
    Ok(())
}
