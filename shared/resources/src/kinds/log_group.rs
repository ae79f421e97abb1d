//! The control plane's log group. Made before EKS would make one that keeps logs for ever.

use drover_cloud::Result;
use drover_spec::Pairs;
use drover_store::End;

use super::{eks, listed};
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct LogGroup {
    pub retention_days: Option<i32>,
}

impl LogGroup {
    pub fn aws_name(owner: Owner) -> String {
        format!("/aws/eks/{}/cluster", owner.cluster)
    }

    pub fn arn(owner: Owner) -> String {
        owner.stack.arn("logs", &format!("log-group:{}", Self::aws_name(owner)))
    }

    async fn set_retention(&self, scope: &Scope<'_>) -> Result<()> {
        let (client, name) = (scope.aws.logs(), Self::aws_name(scope.owner));
        match self.retention_days {
            Some(days) => {
                drop(client.put_retention_policy().log_group_name(name).retention_in_days(days).send().await?)
            }
            None => drop(client.delete_retention_policy().log_group_name(name).send().await?),
        }
        Ok(())
    }
}

impl Kind for LogGroup {
    const NAME: &'static str = "log-group";
    // EKS leaves one behind for every cluster that ever had this name.
    const ADOPTS: bool = true;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let (name, arn) = (Self::aws_name(scope.owner), Self::arn(scope.owner));
        // Names are listed in order, so an exact match is on the first page.
        let listing = scope.aws.logs().describe_log_groups().log_group_name_prefix(&name).send().await?;
        let Some(group) = listing.log_groups().iter().find(|group| group.log_group_name() == Some(&name)) else {
            return Ok(Vec::new());
        };
        let tags = scope.aws.logs().list_tags_for_resource().resource_arn(&arn).send().await?;
        let live = scope.live(arn, eks::pairs(tags.tags()), Self { retention_days: group.retention_in_days }, ());
        Ok(vec![Live { name: scope.cluster_name().into(), ..live }])
    }

    fn fields(&self) -> Vec<Field> {
        let Self { retention_days } = self;
        vec![Field::new("retentionDays", retention_days)]
    }

    fn expected_id(owner: Owner, _: &str) -> Option<String> {
        Some(Self::arn(owner))
    }

    fn is_removed(_: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end == Some(End::Destroy { delete_data: true })
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        scope
            .aws
            .logs()
            .create_log_group()
            .log_group_name(Self::aws_name(scope.owner))
            .set_tags(eks::map(tags))
            .send()
            .await?;
        self.set_retention(scope).await
    }

    async fn update(&self, scope: &Scope<'_>, _: &Live<Self>) -> Result<Option<String>> {
        self.set_retention(scope).await.map(|()| None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        if let Some(keys) = listed(edit.remove.clone()) {
            scope.aws.logs().untag_resource().resource_arn(&live.id).set_tag_keys(Some(keys)).send().await?;
        }
        if !edit.set.is_empty() {
            scope.aws.logs().tag_resource().resource_arn(&live.id).set_tags(eks::map(&edit.set)).send().await?;
        }
        Ok(())
    }

    async fn delete(scope: &Scope<'_>, _: &Live<Self>) -> Result<()> {
        scope.aws.logs().delete_log_group().log_group_name(Self::aws_name(scope.owner)).send().await?;
        Ok(())
    }
}
