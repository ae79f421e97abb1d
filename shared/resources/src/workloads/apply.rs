//! Applying a bundle's objects, and pruning those that it has dropped.

use std::time::Duration;

use drover_cloud::{Error, Result, ResultExt};
use drover_spec::{ObjectId, Pairs};
use itertools::Itertools;
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use serde_json::json;

use super::{
    Api, Object, Receipt,
    api::fingerprint,
    content_digest, fields_of, is_kept,
    object::Stage,
    receipt::{Applied, Entry},
};

/// Says whether Drover made the object or found it there. Only what it made is ever deleted.
const ORIGIN: &str = "drover.dev/origin";
const CREATED: &str = "created";
/// Names the content that a Job was made from.
const RUN: &str = "drover.dev/run";
/// Slow webhooks must not use up the function's time. The next pass goes on where this one stopped.
const TIME: Duration = Duration::from_secs(40);

type Collection = kube::Api<DynamicObject>;

pub struct Applier {
    pub api: Api,
    pub receipt: Receipt,
}

impl Applier {
    /// Brings every object that is new, changed or `drifted` to what it should be.
    pub async fn apply(&mut self, summary: &Pairs, mut objects: Vec<Object>, drifted: &[ObjectId]) -> Result<()> {
        objects.retain(|object| object.stage().is_some());
        objects.sort_by_key(Object::position);
        let objects = objects.into_iter().unique_by(|object| object.id.clone()).collect_vec();
        self.list(&objects);
        for entry in self.receipt.entries.iter_mut().filter(|entry| drifted.contains(&entry.id)) {
            entry.applied = None;
        }
        self.receipt.unfinished = true;
        self.receipt.save(&self.api).await?;

        let outcome = tokio::time::timeout(TIME, self.apply_in_order(summary, objects)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Error::passing("there is more to apply")));
        if outcome.is_ok() {
            (self.receipt.summary, self.receipt.unfinished) = (summary.clone(), false);
        }
        self.receipt.save(&self.api).await?;
        outcome
    }

    /// Makes the receipt's entries match `objects`, one for one.
    fn list(&mut self, objects: &[Object]) {
        let Receipt { entries, dropped, .. } = &mut self.receipt;
        dropped.retain(|entry| objects.iter().all(|object| object.id != entry.id));
        let mut before = std::mem::take(entries);
        for Object { id, .. } in objects {
            let known = before.iter().position(|entry| entry.id == *id).map(|index| before.remove(index));
            entries.push(known.unwrap_or_else(|| Entry { id: id.clone(), applied: None }));
        }
        dropped.extend(before);
    }

    /// One object's failure holds back no other, except across a hook.
    async fn apply_in_order(&mut self, summary: &Pairs, objects: Vec<Object>) -> Result<()> {
        let (mut failure, event) = (None, if self.receipt.summary.is_empty() { "-install" } else { "-upgrade" });
        let is_repair = self.receipt.summary == *summary;
        for (index, object) in objects.into_iter().enumerate() {
            let hooks = object.hooks().filter(|_| object.runs_once());
            let is_hook = hooks.is_some();
            if hooks.is_some_and(|hooks| is_repair || !hooks.iter().any(|hook| hook.ends_with(event))) {
                continue;
            }
            if failure.is_some() && object.stage() == Some(Stage::After) {
                break;
            }
            // A hook runs for each new version and values, even if it is the same itself.
            let digest = content_digest(&(&object.body, is_hook.then_some(summary)));
            if self.receipt.entries[index].applied.as_ref().is_some_and(|applied| applied.digest == digest) {
                continue;
            }
            let (id, holds_the_rest) = (object.id.clone(), object.stage() == Some(Stage::Before));
            match self.apply_one(object, digest).await.map_err(|error| about(&id, error)) {
                Ok(applied) => self.receipt.entries[index].applied = Some(applied),
                Err(error) if holds_the_rest => return Err(failure.unwrap_or(error)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(()), Err)
    }

    async fn apply_one(&mut self, mut object: Object, digest: String) -> Result<Applied> {
        let (id, manager) = (object.id.clone(), self.receipt.manager());
        let unserved = || Error::passing(format!("the cluster does not serve this kind in `{}`", id.api_version));
        let collection = self.api.collection(&id).await?.ok_or_else(unserved)?;
        let live = collection.get_metadata(&id.name).await.found()?;
        if live.as_ref().is_some_and(|live| live.metadata.deletion_timestamp.is_some()) {
            return Err(Error::passing("the old one is being deleted"));
        }
        let origin = live.as_ref().map_or(CREATED, |live| live.labels().get(ORIGIN).map_or("found", String::as_str));
        let metadata = &mut object.body["metadata"];
        metadata["labels"][ORIGIN] = origin.into();
        metadata["namespace"] = json!(collection.namespace());

        if object.runs_once() {
            object.body["metadata"]["annotations"][RUN] = digest.as_str().into();
            if let Some(live) = live.as_ref().filter(|live| live.annotations().get(RUN) != Some(&digest)) {
                if origin != CREATED {
                    return Err(Error::permanent("one of this name exists, and Drover did not make it"));
                }
                delete(&collection, &id, live.uid()).await?;
                return Err(Error::passing("the old one is being deleted"));
            }
        }
        let (force, patch) = (PatchParams::apply(&manager).force(), Patch::Apply(&object.body));
        let applied = match collection.patch(&id.name, &force, &patch).await.map_err(Error::from) {
            // A class cannot be edited, and its volumes do not need it.
            Err(error) if id.is("storage.k8s.io", "StorageClass") && origin == CREATED && is_immutable(&error) => {
                delete(&collection, &id, live.as_ref().and_then(ResourceExt::uid)).await?;
                collection.patch(&id.name, &force, &patch).await?
            }
            other => other?,
        };
        if object.runs_once() && object.hooks().is_some() {
            await_end(&applied)?;
        }
        let fingerprint = (!object.runs_once()).then(|| fingerprint(&applied.metadata, &manager));
        Ok(Applied { uid: applied.uid().unwrap_or_default(), digest, fingerprint })
    }

    /// Deletes the dropped objects, last first, and lets go of those that must stay.
    pub async fn prune(&mut self) -> Result<()> {
        while let Some(Entry { id, .. }) = self.receipt.dropped.pop() {
            self.prune_one(&id).await.map_err(|error| about(&id, error))?;
        }
        Ok(())
    }

    async fn prune_one(&mut self, id: &ObjectId) -> Result<()> {
        let Some(collection) = self.api.collection(id).await? else { return Ok(()) };
        let Some(live) = collection.get_metadata(&id.name).await.found()? else { return Ok(()) };
        let manager = self.receipt.manager();
        // The bundle may still have it, under another `apiVersion`.
        let mut current = self.receipt.entries.iter().filter_map(|entry| entry.applied.as_ref());
        if fields_of(&live.metadata, &manager).is_none()
            || current.any(|it| live.metadata.uid.as_ref() == Some(&it.uid))
        {
            return Ok(());
        }
        let others =
            live.managed_fields().iter().filter(|entry| entry.manager.as_ref() != Some(&manager)).collect_vec();
        let stays = is_kept(&id.kind)
            || live.labels().get(ORIGIN).is_none_or(|origin| origin != CREATED)
            || live.annotations().get("helm.sh/resource-policy").is_some_and(|policy| policy == "keep")
            || others.iter().filter_map(|entry| entry.manager.as_ref()).any(|other| other.starts_with("drover/"));
        if !stays {
            return delete(&collection, id, live.uid()).await;
        }
        // An empty list would mean no change. This is how the API spells "none".
        let others = if others.is_empty() { json!([{}]) } else { json!(others) };
        let patch = json!({ "metadata": { "resourceVersion": live.resource_version(), "managedFields": others } });
        collection.patch_metadata(&id.name, &PatchParams::default(), &Patch::Merge(patch)).await.found().map(drop)
    }
}

async fn delete(collection: &Collection, id: &ObjectId, uid: Option<String>) -> Result<()> {
    let this_one = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
    collection.delete(&id.name, &this_one).await.found().map(drop)
}

fn is_immutable(error: &Error) -> bool {
    ["are forbidden", "is immutable"].iter().any(|words| error.says("422", words))
}

/// Fails, for now or for good, unless the Job or Pod has succeeded.
fn await_end(hook: &DynamicObject) -> Result<()> {
    let status = &hook.data["status"];
    let conditions = status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] == "True");
    let mut states = conditions.map(|condition| &condition["type"]).chain([&status["phase"]]);
    let end = states.find_map(|state| match state.as_str()? {
        "Complete" | "Succeeded" => Some(Ok(())),
        "Failed" => Some(Err(Error::permanent("the hook failed; delete it to run it again"))),
        _ => None,
    });
    end.unwrap_or_else(|| Err(Error::passing("the hook is running")))
}

/// Names the object. What the API says of a Secret may quote it, so only the status is passed on.
fn about(id: &ObjectId, error: Error) -> Error {
    let message = match &error.code {
        Some(code) if id.is("", "Secret") => format!("{id}: Kubernetes refused it with status {code}"),
        _ => format!("{id}: {}", error.message),
    };
    Error { message, ..error }
}
