//! What the IAM kinds share.

use aws_sdk_iam::types::Tag;
use drover_cloud::Result;
use drover_spec::Pairs;

pub fn pairs(tags: &[Tag]) -> Pairs {
    tags.iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect()
}

pub fn tags(pairs: &Pairs) -> Result<Option<Vec<Tag>>> {
    let tags = pairs.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
    Ok(super::listed(tags.collect::<Result<Vec<_>, _>>()?))
}

/// The name that IAM's calls take: an ARN's last part.
pub fn name(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or(arn)
}
