//! What Auto Scaling says of its groups.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance, ScalingActivityStatusCode as Status};
use drover_cloud::{Aws, Result};

/// The most names that one call takes by default.
const NAMES: usize = 50;

/// Those of `names` that exist, by name.
pub async fn describe<'a>(
    aws: &Aws,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeMap<String, AutoScalingGroup>> {
    let names: Vec<String> = names.into_iter().map(String::from).collect();
    let mut found = BTreeMap::new();
    for chunk in names.chunks(NAMES) {
        let request =
            aws.autoscaling().describe_auto_scaling_groups().set_auto_scaling_group_names(Some(chunk.to_vec()));
        let groups = request.into_paginator().items().send().try_collect().await?;
        found.extend(groups.into_iter().filter_map(|group| Some((group.auto_scaling_group_name.clone()?, group))));
    }
    Ok(found)
}

/// Whether the group has let go of the instance, and no longer counts it towards its size.
pub fn is_leaving(instance: &Instance) -> bool {
    let state = instance.lifecycle_state().map_or("", |state| state.as_str());
    state.starts_with("Terminat") || state.starts_with("Detach")
}

/// Whether its owner has set the instance aside. The group does not count it, and we leave it alone.
pub fn is_on_standby(instance: &Instance) -> bool {
    instance.lifecycle_state().is_some_and(|state| state.as_str().ends_with("Standby"))
}

/// AWS's own reason why the group is short of instances, if it is and there is one.
pub async fn launch_failure(aws: &Aws, group: &AutoScalingGroup) -> Result<Option<String>> {
    let counted = group.instances().iter().filter(|it| !is_leaving(it) && !is_on_standby(it)).count();
    if counted as i32 >= group.desired_capacity().unwrap_or(0) {
        return Ok(None);
    }
    if group.suspended_processes().iter().any(|process| process.process_name() == Some("Launch")) {
        return Ok(Some("its Auto Scaling group's `Launch` process is suspended".into()));
    }
    let request = aws.autoscaling().describe_scaling_activities().max_records(20);
    let reply = request.set_auto_scaling_group_name(group.auto_scaling_group_name.clone()).send().await?;
    // Newest first. A failure that a later launch has followed is history.
    let launch =
        reply.activities().iter().find(|it| it.description().is_some_and(|text| text.starts_with("Launching")));
    let failed = launch.filter(|it| matches!(it.status_code(), Some(Status::Failed | Status::Cancelled)));
    Ok(failed.and_then(|activity| activity.status_message.clone()))
}
