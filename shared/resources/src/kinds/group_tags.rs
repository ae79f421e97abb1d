//! The tags of a managed group's Auto Scaling group, which the group's own tags never reach.

use drover_cloud::Result;
use drover_spec::Pairs;
use drover_store::End;

use super::autoscaling;
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

/// Named by the managed group.
#[derive(Clone, Debug)]
pub struct GroupTags {
    pub tags: Pairs,
}

#[derive(Clone, Debug)]
pub struct GroupTagsExtra {
    scaling_group: String,
    instances: Vec<String>,
}

impl Kind for GroupTags {
    const NAME: &'static str = "group-tags";
    const TAGGED: bool = false;
    type Extra = GroupTagsExtra;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let each = scope.scaling_groups().await?.iter().filter_map(|group| {
            let tags = autoscaling::pairs(group);
            let extra = GroupTagsExtra {
                scaling_group: group.auto_scaling_group_name.clone()?,
                instances: autoscaling::instances(group),
            };
            Some(scope.untagged(&tags.get("eks:nodegroup-name")?.clone(), Self { tags }, extra))
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { tags } = self;
        vec![Field::new("tags", tags)]
    }

    // EKS makes and deletes the Auto Scaling group.
    fn is_removed(_: &Live<Self>, _: Owner, _: Option<End>) -> bool {
        false
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let edit = TagEdit::between(&live.state.tags, &self.tags, |_| true);
        autoscaling::retag(scope, &live.extra.scaling_group, &live.extra.instances, &edit).await.map(|()| None)
    }
}
