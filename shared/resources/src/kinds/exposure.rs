//! A Service or Ingress that has a load balancer. At destroy these go first, while their controllers still run.

use drover_cloud::Result;
use drover_store::End;
use k8s_openapi::api::{core::v1::Service, networking::v1::Ingress};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams},
};

use crate::{Kind, Live, Phase, Scope, field::Field};

#[derive(Clone, Debug)]
pub struct Exposure {
    is_service: bool,
    namespace: String,
    name: String,
}

fn live(scope: &Scope<'_>, object: &impl Resource, is_service: bool) -> Live<Exposure> {
    let state = Exposure { is_service, namespace: object.namespace().unwrap_or_default(), name: object.name_any() };
    let name = format!("{}/{}/{}", if is_service { "service" } else { "ingress" }, state.namespace, state.name);
    // A controller's finalizer keeps the object until its balancer is gone.
    let phase = if object.meta().deletion_timestamp.is_some() { Phase::Deleting } else { Phase::Ready };
    Live { phase, ..scope.untagged(&name, state, ()) }
}

impl Kind for Exposure {
    const NAME: &'static str = "exposure";
    const TAGGED: bool = false;
    const IN_CLUSTER: bool = true;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let client = if matches!(scope.end, Some(End::Destroy { .. })) { scope.kubernetes().await? } else { None };
        let Some(client) = client else { return Ok(Vec::new()) };
        let services =
            Api::<Service>::all(client.clone()).list(&ListParams::default().fields("spec.type=LoadBalancer")).await?;
        let ingresses = Api::<Ingress>::all(client).list_metadata(&ListParams::default()).await?;
        let services = services.iter().map(|service| live(scope, service, true));
        Ok(services.chain(ingresses.iter().map(|ingress| live(scope, ingress, false))).collect())
    }

    fn fields(&self) -> Vec<Field> {
        Vec::new()
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let (client, Self { is_service, namespace, name }) = (scope.require_kubernetes().await?, &live.state);
        if *is_service {
            Api::<Service>::namespaced(client, namespace).delete(name, &DeleteParams::default()).await?;
        } else {
            Api::<Ingress>::namespaced(client, namespace).delete(name, &DeleteParams::default()).await?;
        }
        Ok(())
    }
}
