//! A plan: data that says what differs, and leaves the driver nothing to choose.

use std::collections::{BTreeMap, BTreeSet};

use drover_cloud::{Class, Error, Result, ResultExt};
use drover_spec::{Pairs, Problem, Version};
use drover_store::Group;
use futures::{FutureExt, future::LocalBoxFuture};
use serde::Serialize;

use crate::{Change, Effect, Kind, Live, Scope, kind::TagEdit};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// One for each resource, those that depend on others last.
    pub steps: Vec<Step>,
    /// Things worth knowing that block nothing.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub groups: BTreeMap<String, Group>,
    #[serde(skip)]
    pub outputs: Pairs,
    /// Whether the control plane or its add-ons are between versions.
    #[serde(skip)]
    pub upgrading: bool,
    /// Whether some nodes are outdated or in excess, so that `rotate` has work.
    #[serde(skip)]
    pub needs_rotation: bool,
    /// Whether the other functions have their access to Kubernetes.
    #[serde(skip)]
    pub reachable: bool,
    #[serde(skip)]
    pub addons_chosen_for: BTreeMap<String, Version>,
    /// Whether some chart is yet to be rendered, so that `render` has work.
    #[serde(skip)]
    pub needs_rendering: bool,
    /// What to remember of Kubernetes, if it could be read.
    #[serde(skip)]
    pub bundles: Option<BTreeMap<String, Pairs>>,
    #[serde(skip)]
    pub mapped_accounts: Option<BTreeSet<String>>,
}

impl Plan {
    /// The steps that change something, now or later.
    pub fn changes(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.action != Action::Keep)
    }

    /// The changes that only a new cluster could have.
    pub fn refusals(&self) -> Vec<Problem> {
        let refused = self.steps.iter().filter(|step| step.action == Action::Update).flat_map(|step| &step.changes);
        (refused.filter(|change| change.effect == Effect::Refused))
            .map(|Change { field, from, to, .. }| {
                Problem::new(field, format!("it cannot change from {from} to {to} on a running cluster"))
                    .hint("put it back, or make a cluster of another name")
            })
            .collect()
    }
}

#[derive(Serialize)]
pub struct Step {
    /// The kind and the name, such as `role/cluster`.
    pub address: String,
    pub action: Action,
    pub changes: Vec<Change>,
    pub gate: Gate,
    #[serde(skip)]
    pub(crate) work: Option<Box<dyn Work>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Keep,
    Create,
    Update,
    /// Delete it now; a later plan creates it again.
    Recreate,
    Delete,
}

/// Whether a step can start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase", tag = "state", content = "reason")]
pub enum Gate {
    Open,
    /// AWS is at work on the resource.
    Underway(String),
    /// Another resource, or the rotation of nodes, comes first.
    Waiting(String),
    /// The resource could not be read.
    Unread(String),
    /// Someone must act.
    Blocked(String),
}

impl Step {
    /// A step that only reports, since Drover's part in it is to wait.
    pub(crate) fn passive(address: String, action: Action, gate: Gate) -> Self {
        Self { address, action, changes: Vec::new(), gate, work: None }
    }

    pub fn is_ready(&self) -> bool {
        self.gate == Gate::Open && self.action != Action::Keep
    }

    /// Starts the step's operation. Returns the ID of an EKS update to follow, if there is one.
    pub async fn perform(&self, scope: &Scope<'_>) -> Result<Option<String>> {
        match &self.work {
            Some(work) if self.is_ready() => work.perform(scope, self.action).await,
            _ => Ok(None),
        }
    }

    /// Whether a failure may only mean that one part of AWS has not yet heard from another. A typo reads the same,
    /// so callers retry these for a bounded time.
    pub fn may_be_lag(error: &Error) -> bool {
        const SIGNS: [&str; 15] = [
            "does not exist",
            "Error in role params",
            "Role could not be assumed",
            "doesn't have the Amazon EKS Managed Policies",
            "IAM role's policy must include",
            "Following required service principals",
            "The specified principalArn is invalid",
            "Invalid IAM Instance Profile",
            "Invalid principal in policy",
            "Access denied when attempting to assume role",
            "not authorized to use launch template",
            "Trust policy of the role provided is invalid",
            // In a new account, the first groups race to make it.
            "service linked role",
            // Rights that hang on a resource's tags work only once those have spread.
            "is not authorized to perform",
            "KMS key",
        ];
        let duplicate =
            error.code.as_ref().is_some_and(|code| code.contains("AlreadyExists") || code.contains("Duplicate"));
        error.class == Class::Permanent
            && (duplicate || error.is_not_found() || SIGNS.iter().any(|sign| error.message.contains(sign)))
    }
}

/// A step's resource, with its kind erased.
pub(crate) trait Work {
    fn perform<'a>(&'a self, scope: &'a Scope, action: Action) -> LocalBoxFuture<'a, Result<Option<String>>>;
}

pub(crate) struct Task<K: Kind> {
    pub name: String,
    pub wanted: Option<K>,
    pub live: Option<Live<K>>,
    /// For a new resource, all its tags.
    pub tags: TagEdit,
    pub differs: bool,
}

impl<K: Kind> Work for Task<K> {
    fn perform<'a>(&'a self, scope: &'a Scope, action: Action) -> LocalBoxFuture<'a, Result<Option<String>>> {
        async move {
            match (action, &self.wanted, &self.live) {
                (Action::Create, Some(wanted), _) => wanted.create(scope, &self.name, &self.tags.set).await?,
                (Action::Update, Some(wanted), Some(live)) => {
                    // Tags go first: the right to change an adopted resource hangs on them.
                    if !self.tags.is_empty() {
                        K::retag(scope, live, &self.tags).await?;
                    }
                    if self.differs {
                        return wanted.update(scope, live).await;
                    }
                }
                (Action::Delete | Action::Recreate, _, Some(live)) => K::delete(scope, live).await.found().map(drop)?,
                _ => {}
            }
            Ok(None)
        }
        .boxed_local()
    }
}
