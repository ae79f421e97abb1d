//! What the kinds of the API's load balancer share.

use aws_sdk_elasticloadbalancingv2::types::Tag;
use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;

use super::listed;
use crate::{Owner, Scope, kind::TagEdit, owner::digest};

/// What the planner calls the balancer, its target group and its security group.
pub const API: &str = "api";

/// The name of both the balancer and its target group: at most 32 letters, digits and `-`.
pub fn name(owner: Owner) -> String {
    format!("drover-{:.16}-{}", owner.cluster.replace('_', "-").to_lowercase(), digest(&owner.aws_name(API)))
}

pub fn tags(pairs: &Pairs) -> Option<Vec<Tag>> {
    listed(pairs.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()))
}

/// Nothing if the resource has just gone.
pub async fn read_tags(scope: &Scope<'_>, arn: &str) -> Result<Option<Pairs>> {
    let reply = scope.aws.elb().describe_tags().resource_arns(arn).send().await.found()?;
    Ok(reply.map(|reply| {
        let tags = reply.tag_descriptions().iter().flat_map(|description| description.tags());
        tags.filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default()))).collect()
    }))
}

pub async fn retag(scope: &Scope<'_>, arn: &str, edit: &TagEdit) -> Result<()> {
    if let Some(keys) = listed(edit.remove.clone()) {
        scope.aws.elb().remove_tags().resource_arns(arn).set_tag_keys(Some(keys)).send().await?;
    }
    if let Some(tags) = tags(&edit.set) {
        scope.aws.elb().add_tags().resource_arns(arn).set_tags(Some(tags)).send().await?;
    }
    Ok(())
}
