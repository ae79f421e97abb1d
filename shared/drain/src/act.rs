//! Sends one action to the API server, and classifies the answer.

use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client};

use crate::plan::{Action, Verb};
use crate::snapshot::Pod;
use crate::{describe, hold, marks};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Done,
    /// The object had changed or gone. The watch will show how.
    Outdated,
    OverBudget(String),
    /// RBAC or an admission webhook said no.
    Refused(String),
    Failed(String),
}

pub async fn perform(client: &Client, action: &Action) -> Outcome {
    let request = async {
        match action {
            Action::Mark { node, marks, .. } => match marks::apply(client, node, marks).await {
                Ok(marks::Marked::Changed) => Outcome::Done,
                Ok(_) => Outcome::Outdated,
                Err(error) => Outcome::Failed(error.to_string()),
            },
            Action::Pod { pod, verb } => match send(client, pod, verb).await {
                Ok(()) => Outcome::Done,
                Err(error) => classify(&error, verb),
            },
        }
    };
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.unwrap_or(Outcome::Failed("it timed out".into()))
}

async fn send(client: &Client, pod: &Pod, verb: &Verb) -> kube::Result<()> {
    let api: Api<core::Pod> = Api::namespaced(client.clone(), &pod.namespace);
    // A StatefulSet reuses names, so only the UID says which pod is meant.
    let this_pod =
        DeleteParams::default().preconditions(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let patch = match verb {
        Verb::Hold { deployment, hold } => hold::take(pod, deployment, hold),
        Verb::Renew(hold) => hold::renew(pod, hold),
        Verb::HandBack(setback) => hold::hand_back(pod, *setback),
        Verb::Evict { .. } => {
            let params = EvictParams { delete_options: Some(this_pod), ..EvictParams::default() };
            return api.evict(&pod.name, &params).await.map(drop);
        }
        Verb::Delete { grace_seconds } => {
            return api.delete(&pod.name, &this_pod.grace_period(*grace_seconds)).await.map(drop);
        }
    };
    api.patch(&pod.name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
}

fn classify(error: &kube::Error, verb: &Verb) -> Outcome {
    let message = describe(error);
    let kube::Error::Api(status) = error else { return Outcome::Failed(message) };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let about_the_pod = status.details.as_ref().is_none_or(|details| details.kind != "poddisruptionbudgets");
    match status.code {
        404 | 409 if about_the_pod => Outcome::Outdated,
        422 if causes.clone().any(|cause| cause.field == "metadata.uid") => Outcome::Outdated,
        // Without this cause, a 429 is the server shedding load.
        429 if causes.any(|cause| cause.reason == "DisruptionBudget") => Outcome::OverBudget(message),
        400 | 403 | 422 => Outcome::Refused(message),
        500 if matches!(verb, Verb::Hold { .. }) && message.contains("webhook") => Outcome::Refused(message),
        _ => Outcome::Failed(message),
    }
}
