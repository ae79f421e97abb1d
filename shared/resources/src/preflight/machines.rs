//! Instance types, images, disk keys and user data.

use aws_sdk_kms::types::KeyState;
use drover_cloud::{Error, Result, ResultExt};
use drover_spec::{GroupKind, NodeGroup, Problem, System};
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use crate::{
    Scope, World, boot,
    image::{Accelerator, ImageKind},
    kinds::{Endpoints, ec2},
};

/// What an Auto Scaling group may hold, less the tags that AWS and Drover put there.
const MAX_GROUP_TAGS: usize = 40;

pub async fn check(scope: &Scope<'_>, world: &World) -> Result<Vec<Problem>> {
    let each = scope.spec.node_groups.iter().enumerate().map(async |(index, entry)| {
        let mut faults = Vec::new();
        for group in entry.fan_out() {
            faults.extend(offline(scope, world, &group));
        }
        let kind = world.facts.image_kind(entry, scope.spec.control_plane.version);
        let (image, key) = futures::try_join!(image(scope, entry, kind), disk_key(scope, entry))?;
        faults
            .extend(image.map(|fault| (".ami", fault)).into_iter().chain(key.map(|fault| (".volumeKmsKeyID", fault))));
        Ok::<_, Error>(
            faults.into_iter().map(move |(key, message)| Problem::new(format!("nodeGroups[{index}]{key}"), message)),
        )
    });
    Ok(try_join_all(each).await?.into_iter().flatten().collect())
}

fn offline(scope: &Scope, world: &World, group: &NodeGroup) -> Vec<(&'static str, String)> {
    let (spec, hardware, mut faults) = (scope.spec, &world.facts.hardware, Vec::new());
    for name in group.instance_types.iter().filter(|name| !hardware.contains_key(*name)) {
        faults.push((".instanceTypes", format!("`{name}` is not offered in `{}`", scope.owner.stack.region)));
    }
    let (arm, x86): (Vec<_>, Vec<_>) =
        group.instance_types.iter().filter(|name| hardware.contains_key(*name)).partition(|name| hardware[*name].arm);
    if let (Some(arm), Some(x86)) = (arm.first(), x86.first()) {
        faults.push((".instanceTypes", format!("`{arm}` is Arm and `{x86}` is x86, and one image cannot boot both")));
    }
    let kind = world.facts.image_kind(group, spec.control_plane.version);
    let arm_neuron = kind.system == System::AmazonLinux && kind.hardware.accelerator == Some(Accelerator::Neuron);
    if kind.hardware.arm && (group.ami_family.is_windows() || arm_neuron) {
        faults.push((".amiFamily", format!("`{}` has no image for these instance types", group.ami_family)));
    }
    let release = group.release_version.as_ref().filter(|_| kind.system != System::Bottlerocket);
    if let Some(release) = release.filter(|release| {
        !release.starts_with(&format!("{}.", kind.version)) && !release.starts_with(&format!("{}-", kind.version))
    }) {
        faults.push((".releaseVersion", format!("`{release}` is not a release for Kubernetes {}", kind.version)));
    }
    // A real certificate authority takes about this much room.
    let endpoints = Endpoints { certificate_authority: "A".repeat(1500), ..Endpoints::pending(&"A".repeat(80)) };
    faults.extend(boot::user_data(spec.name(), &endpoints, group).err().map(|reason| ("", reason)));

    let for_autoscaler = if group.autoscaling { group.labels.len() + group.taints.len() } else { 0 };
    let tags = spec.metadata.tags.keys().chain(group.tags.keys()).unique().count() + for_autoscaler;
    if tags > MAX_GROUP_TAGS {
        faults.push((
            ".tags",
            format!("with those for labels and taints the group has {tags} tags, and the limit is {MAX_GROUP_TAGS}"),
        ));
    }
    let keys = group.labels.keys().chain(group.taints.iter().map(|taint| &taint.key));
    for key in keys.filter(|key| group.kind == GroupKind::Asg && group.autoscaling && key.len() > 82) {
        faults.push((".labels", format!("`{key}` is too long for the tag that tells the autoscaler of it")));
    }
    faults
}

async fn image(scope: &Scope<'_>, group: &NodeGroup, kind: ImageKind) -> Result<Option<String>> {
    let Some(id) = group.ami.as_ref().filter(|_| !scope.spec.is_self_hosted()) else { return Ok(None) };
    let request = scope.aws.ec2().describe_images().filters(ec2::filter("image-id", [id])).include_deprecated(true);
    let images = request.send().await?.images.unwrap_or_default();
    let Some(image) = images.first() else {
        return Ok(Some(format!("`{id}` does not exist, or is not shared with this account")));
    };
    let architecture = image.architecture().map(|architecture| architecture.as_str()).unwrap_or_default();
    Ok(if !group.per_instance_type && (architecture == "arm64") != kind.hardware.arm {
        Some(format!("`{id}` is built for {architecture}, and the instance types are not"))
    } else {
        let root = image.root_device_name().filter(|root| Some(root) != group.ami_family.own_devices().first());
        root.map(|root| format!("`{id}` boots from `{root}`, so it is not of the family `{}`", group.ami_family))
    })
}

/// Auto Scaling launches instances in its own role, which only the key's policy or a grant can admit.
async fn disk_key(scope: &Scope<'_>, group: &NodeGroup) -> Result<Option<String>> {
    const ROLE: &str = "AWSServiceRoleForAutoScaling";
    let Some(key) = &group.volume_kms_key_id else { return Ok(None) };
    let (client, denied) = (scope.aws.kms(), |error: &Error| error.is("AccessDeniedException"));
    // A key that we may not read may still be usable.
    let Some(described) = client.describe_key().key_id(key).send().await.found().unless(denied)? else {
        return Ok(None);
    };
    let Some(metadata) = described.and_then(|reply| reply.key_metadata) else {
        return Ok(Some(format!("`{key}` does not exist")));
    };
    if metadata.key_state != Some(KeyState::Enabled) {
        return Ok(Some(format!("`{key}` is not enabled, so `{ROLE}` could not use it")));
    }
    let Some(policy) = client.get_key_policy().key_id(key).policy_name("default").send().await.unless(denied)? else {
        return Ok(None);
    };
    let policy: Value = serde_json::from_str(policy.policy().unwrap_or("{}"))?;
    let statements = policy["Statement"].as_array().map_or(std::slice::from_ref(&policy["Statement"]), Vec::as_slice);
    let principals = statements
        .iter()
        .filter(|statement| statement["Effect"] == "Allow")
        .map(|statement| statement["Principal"].to_string());
    if principals.into_iter().any(|principal| principal.contains(ROLE) || principal.contains("\"*\"")) {
        return Ok(None);
    }
    let grants = client.list_grants().key_id(key).into_paginator().items().send().try_collect().await.unless(denied)?;
    let granted = grants.is_none_or(|grants| {
        grants.iter().any(|grant| grant.grantee_principal().is_some_and(|grantee| grantee.contains(ROLE)))
    });
    Ok((!granted).then(|| {
        format!("neither the policy nor a grant of `{key}` lets `{ROLE}` use it, so instances would die at launch")
    }))
}
