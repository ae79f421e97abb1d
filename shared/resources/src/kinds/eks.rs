//! What the EKS kinds share.

use std::collections::{BTreeMap, HashMap};

use aws_sdk_eks::types::{AuthenticationMode, Cluster, UpdateStatus};
use drover_cloud::{Error, Result, ResultExt};
use drover_spec::Pairs;
use futures::future::try_join_all;
use itertools::Itertools;

use super::{Addon, ManagedGroup, listed};
use crate::{Kind, Phase, Scope, kind::TagEdit, planner::address};

pub fn pairs(map: Option<&HashMap<String, String>>) -> Pairs {
    map.cloned().into_iter().flatten().collect()
}

pub fn map(pairs: &Pairs) -> Option<HashMap<String, String>> {
    (!pairs.is_empty()).then(|| pairs.clone().into_iter().collect())
}

pub fn takes_access_entries(cluster: &Cluster) -> bool {
    cluster
        .access_config()
        .and_then(|config| config.authentication_mode())
        .is_some_and(|mode| *mode != AuthenticationMode::ConfigMap)
}

pub async fn retag(scope: &Scope<'_>, arn: &str, edit: &TagEdit) -> Result<()> {
    if let Some(keys) = listed(edit.remove.clone()) {
        scope.aws.eks().untag_resource().resource_arn(arn).set_tag_keys(Some(keys)).send().await?;
    }
    if !edit.set.is_empty() {
        scope.aws.eks().tag_resource().resource_arn(arn).set_tags(map(&edit.set)).send().await?;
    }
    Ok(())
}

/// What the updates that we started say of their resources, by address. One that succeeded says nothing.
pub async fn read_updates(scope: &Scope<'_>) -> Result<BTreeMap<String, Phase>> {
    let each = scope.memory.updates.iter().map(async |(address, id)| {
        let named = |kind: &str| Some(address.strip_prefix(kind)?.strip_prefix('/')?.to_owned());
        let request = scope.aws.eks().describe_update().name(scope.cluster_name()).update_id(id);
        let request = request.set_nodegroup_name(named(ManagedGroup::NAME)).set_addon_name(named(Addon::NAME));
        let phase =
            request.send().await.found()?.and_then(|reply| reply.update).and_then(|update| match update.status()? {
                UpdateStatus::InProgress => Some(Phase::Updating),
                UpdateStatus::Failed | UpdateStatus::Cancelled => Some(Phase::UpdateFailed(reasons(
                    "the update failed",
                    update.errors().iter().map(|error| error.error_message()),
                ))),
                _ => None,
            });
        Ok::<_, Error>(phase.map(|phase| (address.clone(), phase)))
    });
    Ok(try_join_all(each).await?.into_iter().flatten().collect())
}

/// Refines `phase` by the update that we last started: a status turns to updating late, and hides a failure.
pub async fn follow_update<K: Kind>(scope: &Scope<'_>, name: &str, phase: Phase) -> Result<Phase> {
    Ok(scope.updates().await?.get(&address::<K>(name)).filter(|_| phase.takes_changes()).cloned().unwrap_or(phase))
}

/// `summary`, followed by EKS's own words.
pub fn reasons<'a>(summary: &'a str, messages: impl IntoIterator<Item = Option<&'a str>>) -> String {
    std::iter::once(summary).chain(messages.into_iter().flatten().unique()).join(": ")
}
