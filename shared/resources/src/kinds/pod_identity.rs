//! The association that gives one service account a role through EKS Pod Identity.

use drover_cloud::{Error, Result, ResultExt};
use drover_spec::Pairs;
use drover_store::End;
use futures::{StreamExt, TryStreamExt, stream};

use super::eks;
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct PodIdentity {
    pub namespace: String,
    pub service_account: String,
    pub role: String,
}

impl PodIdentity {
    pub fn name(&self) -> String {
        format!("{}/{}", self.namespace, self.service_account)
    }
}

impl Kind for PodIdentity {
    const NAME: &'static str = "pod-identity";
    /// The association's ID.
    type Extra = String;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if scope.own_cluster().await?.is_none() {
            return Ok(Vec::new());
        }
        let (client, cluster) = (scope.aws.eks(), scope.cluster_name());
        let listing = client
            .list_pod_identity_associations()
            .cluster_name(cluster)
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await?;
        let read = stream::iter(listing).map(async |summary| {
            let request = client
                .describe_pod_identity_association()
                .cluster_name(cluster)
                .set_association_id(summary.association_id);
            Ok::<_, Error>(request.send().await.found()?.and_then(|reply| {
                let found = reply.association?;
                let tags = eks::pairs(found.tags());
                let state = Self {
                    namespace: found.namespace?,
                    service_account: found.service_account?,
                    role: found.role_arn?,
                };
                Some(Live {
                    name: state.name(),
                    ..scope.live(found.association_arn?, tags, state, found.association_id?)
                })
            }))
        });
        Ok(read.buffered(8).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { namespace: _, service_account: _, role } = self;
        vec![Field::new("role", role)]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        vec![owner.cluster_arn(), self.role.clone()]
    }

    // Otherwise it goes, or stays, with the cluster.
    fn is_removed(_: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end.is_none()
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        let request = scope.aws.eks().create_pod_identity_association().cluster_name(scope.cluster_name());
        request
            .namespace(&self.namespace)
            .service_account(&self.service_account)
            .role_arn(&self.role)
            .set_tags(eks::map(tags))
            .send()
            .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let request = scope.aws.eks().update_pod_identity_association().cluster_name(scope.cluster_name());
        request.association_id(&live.extra).role_arn(&self.role).send().await?;
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        eks::retag(scope, &live.id, edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope
            .aws
            .eks()
            .delete_pod_identity_association()
            .cluster_name(scope.cluster_name())
            .association_id(&live.extra)
            .send()
            .await?;
        Ok(())
    }
}
