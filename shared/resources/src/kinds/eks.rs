//! What the EKS kinds share.

use std::collections::HashMap;

use aws_sdk_eks::{
    operation::describe_update::builders::DescribeUpdateFluentBuilder,
    types::{AuthenticationMode, Cluster, UpdateStatus},
};
use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;
use itertools::Itertools;

use super::listed;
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

/// Refines `phase` by the update that we last started: a status turns to updating late, and hides a failure.
pub async fn follow_update<K: Kind>(
    scope: &Scope<'_>,
    name: &str,
    phase: Phase,
    narrow: impl FnOnce(DescribeUpdateFluentBuilder) -> DescribeUpdateFluentBuilder,
) -> Result<Phase> {
    let Some(id) = scope.memory.updates.get(&address::<K>(name)).filter(|_| phase.takes_changes()) else {
        return Ok(phase);
    };
    let request = narrow(scope.aws.eks().describe_update().name(scope.cluster_name()).update_id(id));
    let Some(update) = request.send().await.found()?.and_then(|reply| reply.update) else { return Ok(phase) };
    Ok(match update.status() {
        Some(UpdateStatus::InProgress) => Phase::Updating,
        Some(UpdateStatus::Failed | UpdateStatus::Cancelled) => {
            Phase::UpdateFailed(reasons("the update failed", update.errors().iter().map(|error| error.error_message())))
        }
        _ => phase,
    })
}

/// `summary`, followed by EKS's own words.
pub fn reasons<'a>(summary: &'a str, messages: impl IntoIterator<Item = Option<&'a str>>) -> String {
    std::iter::once(summary).chain(messages.into_iter().flatten().unique()).join(": ")
}
