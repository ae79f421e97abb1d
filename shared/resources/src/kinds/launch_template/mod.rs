//! A node group's launch template.
//!
//! Versions never change, and EC2 returns them with defaults filled in. So each version's description holds digests of
//! what Drover put in it, and those are compared in place of the content.

mod content;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{self as sdk, ResourceType};
use drover_cloud::{Error, Result, ResultExt};
use drover_spec::{Pairs, Version};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

pub use self::content::Content;
use super::ec2;
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit, owner::digest};

/// Names the way that digests are made. A release that makes them otherwise must still recognise this way.
const SCHEME: &str = "drover/1";

#[derive(Clone, Debug)]
pub struct LaunchTemplate {
    digests: BTreeMap<String, String>,
    pub image: Option<String>,
    /// The Kubernetes version of that image, if it is one of AWS's.
    pub kubernetes: Option<Version>,
    /// Security groups and the instance profile.
    uses: Vec<String>,
    /// Only a wanted template has it.
    content: Option<Content>,
}

impl LaunchTemplate {
    pub fn new(content: Content) -> Self {
        Self {
            digests: content.sections().into_iter().map(|(name, value)| (name.into(), digest(&value))).collect(),
            image: content.image.clone(),
            kubernetes: content.image_source.map(|kind| kind.version),
            uses: content.security_groups.iter().chain(&content.instance_profile).cloned().collect(),
            content: Some(content),
        }
    }

    /// One digest of all that makes a node.
    pub fn fingerprint(&self) -> String {
        digest(&self.digests)
    }

    /// Whether its image was chosen from this SSM parameter.
    pub fn image_comes_from(&self, parameter: &str) -> bool {
        self.digests.get(content::IMAGE_SOURCE) == Some(&digest(&parameter))
    }

    fn of(version: &sdk::LaunchTemplateVersion) -> Self {
        let description = version.version_description().and_then(|text| text.strip_prefix(SCHEME)).unwrap_or_default();
        let digests = description.split(' ').filter_map(|entry| entry.split_once('='));
        let data = version.launch_template_data();
        let uses = data.into_iter().flat_map(|data| {
            let on_interfaces = data.network_interfaces().iter().flat_map(|interface| interface.groups());
            let profile = data.iam_instance_profile().and_then(|profile| profile.arn.as_ref());
            data.security_group_ids().iter().chain(on_interfaces).chain(profile)
        });
        let mut digests: BTreeMap<String, String> =
            digests.map(|(name, digest)| (name.into(), digest.into())).collect();
        Self {
            kubernetes: digests.remove("kubernetes").and_then(|version| version.parse().ok()),
            digests,
            image: data.and_then(|data| data.image_id.clone()),
            uses: uses.cloned().collect(),
            content: None,
        }
    }

    fn description(&self) -> String {
        let entries = self.digests.iter().map(|(name, digest)| format!("{name}={digest}"));
        format!("{SCHEME} {}", entries.chain(self.kubernetes.map(|version| format!("kubernetes={version}"))).join(" "))
    }
}

impl Kind for LaunchTemplate {
    const NAME: &'static str = "launch-template";
    /// The number of the latest version.
    type Extra = i64;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let client = scope.aws.ec2();
        let request = client.describe_launch_templates().set_filters(ec2::owned_by(scope.owner));
        let mut templates = request.into_paginator().items().send().try_collect().await?;
        // A managed group launches from EKS's own copy, which must never be deleted, whatever tags it comes to have.
        templates.retain(|template| !ec2::pairs(template.tags()).contains_key("eks:nodegroup-name"));
        let read = stream::iter(&templates).map(async |template| {
            let id = template.launch_template_id().unwrap_or_default();
            let reply = client
                .describe_launch_template_versions()
                .launch_template_id(id)
                .versions("$Latest")
                .send()
                .await
                .found()?;
            Ok::<_, Error>(reply.and_then(|reply| {
                let latest = reply.launch_template_versions().first()?;
                Some(scope.live(id, ec2::pairs(template.tags()), Self::of(latest), latest.version_number?))
            }))
        });
        Ok(read.buffered(16).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    fn fields(&self) -> Vec<Field> {
        let shown = self.content.as_ref().map(Content::sections);
        let field = |(index, name): (usize, &'static str)| {
            let field = Field::new(name, &self.digests.get(name)).rolls();
            match (name, &shown) {
                (content::IMAGE, _) => field.shown_as(&self.image),
                (_, Some(sections)) => field.shown_as(&sections[index].1),
                (_, None) => field.shown_as(&"(other)"),
            }
        };
        content::SECTIONS.into_iter().enumerate().map(field).collect()
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        self.uses.clone()
    }

    async fn create(&self, scope: &Scope<'_>, name: &str, tags: &Pairs) -> Result<()> {
        (scope.aws.ec2().create_launch_template().launch_template_name(scope.owner.aws_name(name)))
            .version_description(self.description())
            .set_launch_template_data(self.content.as_ref().map(Content::request))
            .tag_specifications(ec2::tag_on_create(ResourceType::LaunchTemplate, tags))
            .send()
            .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        (scope.aws.ec2().create_launch_template_version().launch_template_id(&live.id))
            // A stale read must not make the same version twice, which would replace the nodes twice.
            .client_token(format!("{}-{}-{}", live.id, live.extra, self.fingerprint()))
            .version_description(self.description())
            .set_launch_template_data(self.content.as_ref().map(Content::request))
            .send()
            .await?;
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.ec2().delete_launch_template().launch_template_id(&live.id).send().await?;
        Ok(())
    }
}
