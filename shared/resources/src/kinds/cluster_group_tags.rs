//! The spec's tags on the security group that EKS makes, which does not inherit the cluster's.

use drover_cloud::Result;
use drover_spec::Pairs;
use drover_store::End;

use super::ec2;
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

/// It is named by the group's ID.
#[derive(Clone, Debug)]
pub struct ClusterGroupTags {
    pub tags: Pairs,
}

impl Kind for ClusterGroupTags {
    const NAME: &'static str = "security-group-tags";
    const TAGGED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let is_spec_tag =
            |key: &String| scope.spec.metadata.tags.contains_key(key) || scope.memory.tag_keys.contains(key);
        let any_tags = !scope.spec.metadata.tags.is_empty() || !scope.memory.tag_keys.is_empty();
        let id = scope.own_cluster().await?.and_then(|it| it.resources_vpc_config()?.cluster_security_group_id());
        let Some(id) = id.filter(|_| any_tags) else { return Ok(Vec::new()) };
        let reply = scope.aws.ec2().describe_security_groups().filters(ec2::filter("group-id", [id])).send().await?;
        let each = reply.security_groups().iter().map(|group| {
            let mut tags = ec2::pairs(group.tags());
            tags.retain(|key, _| is_spec_tag(key) && key != "Name");
            scope.untagged(id, Self { tags }, ())
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { tags } = self;
        vec![Field::new("tags", tags)]
    }

    fn is_removed(_: &Live<Self>, _: Owner, _: Option<End>) -> bool {
        false
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let edit = TagEdit::between(&live.state.tags, &self.tags, |_| true);
        ec2::retag(scope, std::slice::from_ref(&live.name), &edit).await.map(|()| None)
    }
}
