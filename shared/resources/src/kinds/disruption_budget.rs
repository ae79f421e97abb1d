//! A PodDisruptionBudget of a cluster that is being destroyed. With every node going none can be met, and EKS would
//! wait on each until it timed out.

use drover_cloud::Result;
use drover_store::End;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};

use crate::{Kind, Live, Scope, field::Field};

#[derive(Clone, Debug)]
pub struct DisruptionBudget {
    namespace: String,
    name: String,
}

impl Kind for DisruptionBudget {
    const NAME: &'static str = "disruption-budget";
    const TAGGED: bool = false;
    const IN_CLUSTER: bool = true;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let client = if matches!(scope.end, Some(End::Destroy { .. })) { scope.kubernetes().await? } else { None };
        let Some(client) = client else { return Ok(Vec::new()) };
        let budgets = Api::<PodDisruptionBudget>::all(client).list_metadata(&ListParams::default()).await?;
        let each = budgets
            .iter()
            .map(|budget| Self { namespace: budget.namespace().unwrap_or_default(), name: budget.name_any() });
        Ok(each.map(|budget| scope.untagged(&format!("{}/{}", budget.namespace, budget.name), budget, ())).collect())
    }

    fn fields(&self) -> Vec<Field> {
        Vec::new()
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let budgets = Api::<PodDisruptionBudget>::namespaced(scope.require_kubernetes().await?, &live.state.namespace);
        budgets.delete(&live.state.name, &DeleteParams::default()).await?;
        Ok(())
    }
}
