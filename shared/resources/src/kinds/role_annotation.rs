//! The annotation that leads a service account to its role, on one that something else has made.
//!
//! Drover makes no service account for the purpose: `helm install` would then refuse to make its own.

use std::collections::BTreeMap;

use drover_cloud::{Result, ResultExt};
use drover_store::End;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{Kind, Live, Owner, Scope, field::Field, workloads::ROLE_ANNOTATION};

/// Marks the service accounts whose annotation is Drover's.
const LABEL: &str = "drover.dev/role";

#[derive(Clone, Debug)]
pub struct RoleAnnotation {
    pub role: Option<String>,
}

/// Sets the annotation or, with no role, removes it. A merge patch cannot bring a deleted account back.
async fn annotate(scope: &Scope<'_>, account: &str, role: Option<&str>) -> Result<()> {
    let (namespace, name) = account.split_once('/').unwrap_or_default();
    let metadata = json!({ "labels": { LABEL: role.map(|_| "annotated") }, "annotations": { ROLE_ANNOTATION: role } });
    let accounts = Api::<ServiceAccount>::namespaced(scope.require_kubernetes().await?, namespace);
    accounts.patch_metadata(name, &PatchParams::default(), &Patch::Merge(json!({ "metadata": metadata }))).await?;
    Ok(())
}

impl Kind for RoleAnnotation {
    const NAME: &'static str = "serviceAccount";
    const TAGGED: bool = false;
    const IN_CLUSTER: bool = true;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let client = if scope.keeps_workloads() { scope.kubernetes().await? } else { None };
        let Some(client) = client else { return Ok(Vec::new()) };
        let listed = scope.spec.all_service_accounts().into_iter().filter(|account| !account.pod_identity);
        let listed = listed.map(async |account| {
            let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &account.namespace);
            accounts.get_metadata(&account.name).await.found()
        });
        let listed = try_join_all(listed).await?.into_iter().flatten();
        let marked =
            Api::<ServiceAccount>::all(client.clone()).list_metadata(&ListParams::default().labels(LABEL)).await?;
        let each = listed.chain(marked).map(|account| {
            let name = format!("{}/{}", account.namespace().unwrap_or_default(), account.name_any());
            let role = account.annotations().get(ROLE_ANNOTATION).cloned();
            let ours = role.is_none() || account.labels().contains_key(LABEL);
            (name.clone(), Live { ours, ..scope.untagged(&name, Self { role }, ()) })
        });
        Ok(each.collect::<BTreeMap<_, _>>().into_values().collect())
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("role", &self.role)]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        self.role.iter().cloned().collect()
    }

    fn is_removed(_: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end.is_none()
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        annotate(scope, &live.name, self.role.as_deref()).await.map(|()| None)
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        annotate(scope, &live.name, None).await
    }
}
