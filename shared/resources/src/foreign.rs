//! What is known of the nodes of a cluster that something else built.

use aws_sdk_autoscaling::types::AutoScalingGroup;
use drover_cloud::{Error, Result, timestamp};
use drover_spec::Pairs;
use futures::future::try_join_all;
use jiff::Timestamp;

use crate::{
    Scope,
    kinds::{autoscaling, ec2},
};

/// EKS's own hooks, and Drover's.
const EXPECTED_HOOKS: [&str; 2] = ["Terminate-LC-Hook", "drover-terminate"];

#[derive(Clone, Debug)]
pub struct ForeignGroup {
    pub name: String,
    pub managed_group: Option<String>,
    pub tags: Pairs,
    pub has_native_lifetime: bool,
    /// Terminate hooks that some other handler completes.
    pub other_hooks: Vec<String>,
    /// Each instance and its launch. Read only to report what tending would do.
    pub launches: Vec<(String, Timestamp)>,
}

impl ForeignGroup {
    /// Replacing such instances takes care of etcd, which is their owner's to take.
    pub fn runs_control_plane(&self) -> bool {
        ["k8s.io/role/control-plane", "k8s.io/role/master"].iter().any(|key| self.tags.contains_key(*key))
    }
}

/// Whether tags put a resource in the cluster. kOps names clusters with dots, which a spec writes as dashes.
pub fn belongs_to(cluster: &str, tags: &Pairs) -> bool {
    tags.keys()
        .filter_map(|key| key.strip_prefix("kubernetes.io/cluster/"))
        .any(|name| name.replace('.', "-") == cluster)
}

pub async fn groups(scope: &Scope<'_>) -> Result<Vec<ForeignGroup>> {
    if !scope.spec.is_existing() {
        return Ok(Vec::new());
    }
    try_join_all(
        scope.scaling_groups().await?.iter().filter(|group| group.status().is_none()).map(|group| read(scope, group)),
    )
    .await
}

async fn read(scope: &Scope<'_>, group: &AutoScalingGroup) -> Result<ForeignGroup, Error> {
    let (name, tags) = (group.auto_scaling_group_name().unwrap_or_default(), autoscaling::pairs(group));
    let hooks = scope.aws.autoscaling().describe_lifecycle_hooks().auto_scaling_group_name(name).send().await?;
    let terminating = hooks
        .lifecycle_hooks()
        .iter()
        .filter(|hook| hook.lifecycle_transition().is_some_and(|it| it.ends_with("TERMINATING")));
    let other_hooks = terminating
        .filter_map(|hook| hook.lifecycle_hook_name.clone())
        .filter(|name| !EXPECTED_HOOKS.contains(&name.as_str()));
    let mut launches = Vec::new();
    if scope.spec.control_plane.observe_only {
        for ids in autoscaling::instances(group).chunks(200) {
            let request = scope.aws.ec2().describe_instances().filters(ec2::filter("instance-id", ids));
            let reservations = request.into_paginator().items().send().try_collect().await?;
            let instances = reservations.iter().flat_map(|reservation| reservation.instances());
            launches.extend(instances.filter_map(|it| Some((it.instance_id.clone()?, timestamp(it.launch_time()?)))));
        }
    }
    Ok(ForeignGroup {
        name: name.into(),
        managed_group: tags.get("eks:nodegroup-name").cloned(),
        has_native_lifetime: group.max_instance_lifetime > Some(0),
        other_hooks: other_hooks.collect(),
        tags,
        launches,
    })
}
