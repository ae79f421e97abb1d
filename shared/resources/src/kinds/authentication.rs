//! Whether a cluster that Drover did not make takes access entries. Turning them on cannot be undone.

use aws_sdk_eks::types::{AuthenticationMode, UpdateAccessConfigRequest};
use drover_cloud::Result;
use drover_store::End;

use super::eks;
use crate::{Kind, Live, Owner, Phase, Scope, field::Field};

#[derive(Clone, Debug)]
pub struct Authentication {
    pub access_entries: bool,
}

impl Kind for Authentication {
    const NAME: &'static str = "authentication";
    const TAGGED: bool = false;
    /// Whether EKS Auto Mode runs some of the cluster's nodes.
    type Extra = bool;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let Some(cluster) = scope.own_cluster().await?.filter(|_| scope.spec.reaches_foreign_cluster()) else {
            return Ok(Vec::new());
        };
        let auto_mode = cluster.compute_config().is_some_and(|compute| compute.enabled == Some(true));
        let phase = eks::follow_update::<Self>(scope, scope.cluster_name(), Phase::Ready).await?;
        let state = Self { access_entries: eks::takes_access_entries(cluster) };
        Ok(vec![Live { phase, ..scope.untagged(scope.cluster_name(), state, auto_mode) }])
    }

    fn fields(&self) -> Vec<Field> {
        let Self { access_entries } = self;
        vec![Field::new("accessEntries", access_entries)]
    }

    fn is_removed(_: &Live<Self>, _: Owner, _: Option<End>) -> bool {
        false
    }

    // This mode keeps every mapping in `aws-auth` working.
    async fn update(&self, scope: &Scope<'_>, _: &Live<Self>) -> Result<Option<String>> {
        let mode = UpdateAccessConfigRequest::builder().authentication_mode(AuthenticationMode::ApiAndConfigMap);
        let reply = scope
            .aws
            .eks()
            .update_cluster_config()
            .name(scope.cluster_name())
            .access_config(mode.build())
            .send()
            .await?;
        Ok(reply.update.and_then(|update| update.id))
    }
}
