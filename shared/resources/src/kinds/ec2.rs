//! What the EC2 kinds share.

use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use drover_cloud::Result;
use drover_spec::Pairs;

use super::listed;
use crate::{Owner, Scope, kind::TagEdit};

pub fn filter(name: &str, values: impl IntoIterator<Item = impl Into<String>>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(Into::into).collect())).build()
}

/// Filters for what carries the owner's tags.
pub fn owned_by(owner: Owner) -> Option<Vec<Filter>> {
    listed(owner.tags().into_iter().map(|(key, value)| filter(&format!("tag:{key}"), [value])))
}

pub fn pairs(tags: &[Tag]) -> Pairs {
    tags.iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default()))).collect()
}

pub fn tags(pairs: &Pairs) -> Option<Vec<Tag>> {
    listed(pairs.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()))
}

pub fn tag_on_create(resource: ResourceType, pairs: &Pairs) -> TagSpecification {
    TagSpecification::builder().resource_type(resource).set_tags(tags(pairs)).build()
}

pub async fn retag(scope: &Scope<'_>, ids: &[String], edit: &TagEdit) -> Result<()> {
    for ids in ids.chunks(500) {
        if let Some(keys) = listed(edit.remove.iter().map(|key| Tag::builder().key(key).build())) {
            scope.aws.ec2().delete_tags().set_resources(Some(ids.into())).set_tags(Some(keys)).send().await?;
        }
        if !edit.set.is_empty() {
            scope.aws.ec2().create_tags().set_resources(Some(ids.into())).set_tags(tags(&edit.set)).send().await?;
        }
    }
    Ok(())
}

/// For creates that take no client token: after a lost reply, the SDK's own retry would make a second resource.
pub fn only_once() -> aws_sdk_ec2::config::Builder {
    aws_sdk_ec2::Config::builder().retry_config(aws_sdk_ec2::config::retry::RetryConfig::disabled())
}

/// Whether the parts of a VPC are worth looking for. A cluster cannot move in or out of one that Drover built.
pub fn builds_vpc(scope: &Scope) -> bool {
    scope.spec.network.cidr.is_some()
}
