//! The IAM identity provider that lets the cluster's service accounts assume roles.

use std::collections::BTreeSet;

use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;

use super::{Endpoints, iam, listed};
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct OidcProvider {
    pub issuer: String,
    pub audiences: BTreeSet<String>,
}

impl Kind for OidcProvider {
    const NAME: &'static str = "oidc-provider";
    // There can be only one for the cluster.
    const ADOPTS: bool = true;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let Some(issuer) = scope.own_cluster().await?.and_then(Endpoints::of).map(|found| found.issuer) else {
            return Ok(Vec::new());
        };
        let arn = scope.owner.stack.iam_arn(&format!("oidc-provider/{}", issuer.trim_start_matches("https://")));
        let reply =
            scope.aws.iam().get_open_id_connect_provider().open_id_connect_provider_arn(&arn).send().await.found()?;
        Ok(Vec::from_iter(reply.map(|provider| {
            let state = Self { issuer, audiences: provider.client_id_list().iter().cloned().collect() };
            Live { name: scope.cluster_name().into(), ..scope.live(arn, iam::pairs(provider.tags()), state, ()) }
        })))
    }

    fn fields(&self) -> Vec<Field> {
        let Self { issuer, audiences } = self;
        vec![Field::new("issuer", issuer), Field::new("audiences", audiences)]
    }

    // Only the cluster tells where its provider is, so the provider goes first.
    fn uses(&self, owner: Owner) -> Vec<String> {
        vec![owner.cluster_arn()]
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        let request = scope.aws.iam().create_open_id_connect_provider().url(&self.issuer);
        request.set_client_id_list(listed(self.audiences.clone())).set_tags(iam::tags(tags)?).send().await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let client = scope.aws.iam();
        for audience in self.audiences.difference(&live.state.audiences) {
            client
                .add_client_id_to_open_id_connect_provider()
                .open_id_connect_provider_arn(&live.id)
                .client_id(audience)
                .send()
                .await?;
        }
        for audience in live.state.audiences.difference(&self.audiences) {
            client
                .remove_client_id_from_open_id_connect_provider()
                .open_id_connect_provider_arn(&live.id)
                .client_id(audience)
                .send()
                .await?;
        }
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        let client = scope.aws.iam();
        if let Some(keys) = listed(edit.remove.clone()) {
            client
                .untag_open_id_connect_provider()
                .open_id_connect_provider_arn(&live.id)
                .set_tag_keys(Some(keys))
                .send()
                .await?;
        }
        if let Some(tags) = iam::tags(&edit.set)? {
            client
                .tag_open_id_connect_provider()
                .open_id_connect_provider_arn(&live.id)
                .set_tags(Some(tags))
                .send()
                .await?;
        }
        Ok(())
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.iam().delete_open_id_connect_provider().open_id_connect_provider_arn(&live.id).send().await?;
        Ok(())
    }
}
