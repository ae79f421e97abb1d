//! What the kinds that rest on an Auto Scaling group share.

use aws_sdk_autoscaling::types::{AutoScalingGroup, LifecycleState, Tag};
use drover_cloud::Result;
use drover_spec::Pairs;
use serde::Serialize;

use super::{ec2, listed};
use crate::{Scope, kind::TagEdit};

/// A group's bounds, and the size that it is asked to have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Sizes {
    pub min: i32,
    pub max: i32,
    pub desired: i32,
}

impl Sizes {
    pub fn of(group: &AutoScalingGroup) -> Self {
        let size = Option::unwrap_or_default;
        Self { min: size(group.min_size), max: size(group.max_size), desired: size(group.desired_capacity) }
    }

    /// The desired size to send. It is left out unless it must rise, so that an autoscaler's newer one survives.
    pub fn raised_from(self, live: Self) -> Option<i32> {
        (self.desired > live.desired).then_some(self.desired)
    }
}

pub fn pairs(group: &AutoScalingGroup) -> Pairs {
    group.tags().iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default()))).collect()
}

/// The IDs of the instances that are not already gone.
pub fn instances(group: &AutoScalingGroup) -> Vec<String> {
    let present =
        group.instances().iter().filter(|instance| instance.lifecycle_state != Some(LifecycleState::Terminated));
    present.filter_map(|instance| instance.instance_id.clone()).collect()
}

/// The autoscaler's tags, and our name for the group, say nothing about an instance.
fn reaches_instances(key: &str) -> bool {
    !key.starts_with("k8s.io/cluster-autoscaler/") && key != crate::owner::NAME_TAG
}

pub fn tag(group: &str, key: &str, value: Option<&String>) -> Tag {
    let tag = Tag::builder().resource_type("auto-scaling-group").resource_id(group).key(key).set_value(value.cloned());
    tag.propagate_at_launch(reaches_instances(key)).build()
}

/// Retags a group and its running instances, which is why a tag edit replaces no node.
pub async fn retag(scope: &Scope<'_>, group: &str, instances: &[String], edit: &TagEdit) -> Result<()> {
    let mut inherited = edit.clone();
    inherited.set.retain(|key, _| reaches_instances(key));
    inherited.remove.retain(|key| reaches_instances(key));
    // Instances go first: once the group matches, nothing would show that they were missed.
    ec2::retag(scope, instances, &inherited).await?;
    let client = scope.aws.autoscaling();
    if let Some(tags) = listed(edit.remove.iter().map(|key| tag(group, key, None))) {
        client.delete_tags().set_tags(Some(tags)).send().await?;
    }
    if let Some(tags) = listed(edit.set.iter().map(|(key, value)| tag(group, key, Some(value)))) {
        client.create_or_update_tags().set_tags(Some(tags)).send().await?;
    }
    Ok(())
}
