//! Versions of Kubernetes and of add-ons.

use aws_sdk_eks::types::VersionStatus;
use drover_cloud::{Error, Result};
use drover_spec::{Problem, Spec, SupportType, Version};
use futures::future::try_join_all;
use itertools::Itertools;

use crate::{Scope, World, facts::addon_versions, kinds::Addon};

const PATH: &str = "controlPlane.version";

pub async fn check(scope: &Scope<'_>, world: &World, in_force: Option<&Spec>) -> Result<Vec<Problem>> {
    let wanted = scope.spec.control_plane.version;
    let live = world.cluster().map(|live| live.state.version);
    // EKS may have upgraded the cluster by itself, which is no reason to refuse the version that was in force.
    let unchanged = in_force.is_some_and(|spec| spec.control_plane.version <= wanted);
    if let Some(live) = live.filter(|live| *live > wanted && !unchanged) {
        return Ok(vec![Problem::new(PATH, format!("the cluster runs {live}, and Drover does not downgrade"))]);
    }
    if let Some(problem) = offered(scope, wanted, live).await? {
        return Ok(vec![problem]);
    }
    let mut problems = addons(scope, world, wanted.max(live.unwrap_or(wanted))).await?;
    let leaps = live.is_some_and(|live| wanted.minor > live.minor + 3);
    if leaps && scope.spec.node_groups.iter().any(|group| group.ami.is_some()) {
        problems.push(Problem::new(
            PATH,
            "nodes with a custom `ami` may trail the control plane by three minor versions at most",
        ));
    }
    Ok(problems)
}

async fn offered(scope: &Scope<'_>, wanted: Version, live: Option<Version>) -> Result<Option<Problem>> {
    if live >= Some(wanted) {
        return Ok(None);
    }
    let all = scope.aws.eks().describe_cluster_versions().into_paginator().items().send().try_collect().await?;
    let standard_only = scope.spec.control_plane.support_type == SupportType::Standard;
    let usable = all.iter().filter(|info| match info.version_status() {
        Some(VersionStatus::Unsupported) => false,
        Some(VersionStatus::ExtendedSupport) => !standard_only,
        _ => true,
    });
    let usable: Vec<Version> =
        usable.filter_map(|info| info.cluster_version()?.parse().ok()).sorted().dedup().collect();
    let message = format!("EKS does not offer {wanted}{}", if standard_only { " with standard support" } else { "" });
    Ok((!usable.contains(&wanted))
        .then(|| Problem::new(PATH, message).hint(format!("it offers {}", usable.iter().join(", ")))))
}

async fn addons(scope: &Scope<'_>, world: &World, version: Version) -> Result<Vec<Problem>> {
    let already_read = scope.version().await? == version;
    let each = scope.spec.addons.iter().enumerate().map(async |(index, addon)| {
        let offered = if already_read {
            world.facts.addons.get(&addon.name).cloned()
        } else {
            addon_versions(scope, &addon.name, version).await?
        };
        let Some(offered) = offered else {
            return Ok(Some(Problem::new(
                format!("addons[{index}].name"),
                format!("EKS has no add-on `{}` for Kubernetes {version}", addon.name),
            )));
        };
        let installed = world.find::<Addon>(&addon.name).filter(|_| already_read).map(|live| &live.state.version);
        let unknown = addon
            .version
            .as_ref()
            .filter(|pin| *pin != "latest" && !offered.all.contains(pin) && installed != Some(pin));
        Ok::<_, Error>(unknown.map(|pin| {
            Problem::new(
                format!("addons[{index}].version"),
                format!("EKS does not offer `{pin}` for Kubernetes {version}"),
            )
            .hint(format!("the newest are {}", offered.all.iter().take(3).join(", ")))
        }))
    });
    Ok(try_join_all(each).await?.into_iter().flatten().collect())
}
