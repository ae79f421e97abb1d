//! What the user brings for the groups of an `ec2` cluster: images and boot configurations.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{ArchitectureValues, Image};
use drover_cloud::{Error, Result, ResultExt};
use drover_spec::{Boot, ImageLookup, NodeGroup};
use futures::future::try_join_all;

use crate::{Owner, Scope, kinds::ec2::filter};

#[derive(Clone, Debug, Default)]
pub struct Brought {
    /// The images that the group's settings match, newest first.
    images: Vec<Image>,
    /// The current version of its boot configuration. Drover may list that, and may not read it.
    boot_version: Option<String>,
}

/// An image that is not one of EKS's.
#[derive(Clone, Debug)]
pub struct OwnImage {
    /// How the spec names it. While this stays the same, so does the image.
    pub source: String,
    pub root_device: String,
}

pub fn boot_key(owner: Owner, boot: &Boot) -> String {
    format!("{}/{}", owner.cluster, boot.file)
}

impl Brought {
    /// For each group after fan-out, by name.
    pub async fn gather(scope: &Scope<'_>) -> Result<BTreeMap<String, Self>> {
        let entries = scope.spec.node_groups.iter().filter_map(|entry| Some((entry, entry.boot.as_ref()?)));
        let each = entries.map(async |(entry, boot)| {
            let (images, boot_version) = futures::try_join!(images(scope, entry), boot_version(scope, boot))?;
            let brought = Self { images, boot_version };
            Ok::<_, Error>(entry.fan_out().into_iter().map(move |group| (group.name, brought.clone())))
        });
        Ok(try_join_all(each).await?.into_iter().flatten().collect())
    }

    /// The newest image that suits the group, or why there is none.
    pub fn image(&self, owner: Owner, group: &NodeGroup, arm: bool) -> Result<(String, OwnImage), String> {
        let architecture = if arm { ArchitectureValues::Arm64 } else { ArchitectureValues::X8664 };
        let source = match &group.image {
            Some(ImageLookup { parameter: Some(name), .. }) if !may_read(owner, name) => {
                let stack = &owner.stack.name;
                return Err(format!("Drover may read only parameters under `/aws/service/` and `/drover/{stack}/`"));
            }
            Some(ImageLookup { parameter: Some(name), .. }) => format!("the parameter `{name}`"),
            Some(ImageLookup { owner: Some(owner), name: Some(name), .. }) => format!("`{name}` of `{owner}`"),
            _ => format!("`{}`", group.ami.as_deref().unwrap_or_default()),
        };
        let suits = |image: &&Image| image.architecture.as_ref() == Some(&architecture);
        let found = self.images.iter().find(suits).and_then(|it| it.image_id.clone().zip(it.root_device_name.clone()));
        let (id, root_device) = found.ok_or_else(|| format!("{source} leads to no available {architecture} image"))?;
        Ok((id, OwnImage { source: format!("{source}, {architecture} on {root_device}"), root_device }))
    }

    pub fn boot_version(&self, owner: Owner, boot: &Boot) -> Result<&str, String> {
        let missing = || format!("`s3://{}/{}` does not exist", owner.stack.boot_bucket, boot_key(owner, boot));
        self.boot_version.as_deref().ok_or_else(missing)
    }
}

fn may_read(owner: Owner, parameter: &str) -> bool {
    parameter.starts_with("/aws/service/") || parameter.starts_with(&format!("/drover/{}/", owner.stack.name))
}

async fn images(scope: &Scope<'_>, group: &NodeGroup) -> Result<Vec<Image>> {
    let request = scope.aws.ec2().describe_images().filters(filter("state", ["available"]));
    let by_id = |id: &str| request.clone().filters(filter("image-id", [id])).include_deprecated(true);
    let request = match (&group.ami, &group.image) {
        (Some(id), _) => by_id(id),
        (_, Some(ImageLookup { parameter: Some(name), .. })) if may_read(scope.owner, name) => {
            let reply = scope.aws.ssm().get_parameter().name(name).send().await.found()?;
            // A filter would take a `*` in the value for any account's image.
            let id = reply.and_then(|reply| reply.parameter?.value).filter(|id| !id.contains(['*', '?']));
            let Some(id) = id else { return Ok(Vec::new()) };
            by_id(&id)
        }
        (_, Some(ImageLookup { owner: Some(owner), name: Some(name), .. })) => {
            request.owners(owner).filters(filter("name", [name]))
        }
        _ => return Ok(Vec::new()),
    };
    let mut images = request.into_paginator().items().send().try_collect().await?;
    images.sort_by(|a, b| (&b.creation_date, &b.image_id).cmp(&(&a.creation_date, &a.image_id)));
    Ok(images)
}

async fn boot_version(scope: &Scope<'_>, boot: &Boot) -> Result<Option<String>> {
    let key = boot_key(scope.owner, boot);
    // A key comes before all that it is a prefix of, and its newest version first, so one page is enough.
    let reply =
        scope.aws.s3().list_object_versions().bucket(&scope.owner.stack.boot_bucket).prefix(&key).send().await?;
    let mut versions = reply.versions.into_iter().flatten();
    Ok(versions.find(|it| it.key() == Some(&key) && it.is_latest == Some(true)).and_then(|it| it.version_id))
}
