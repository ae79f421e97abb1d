//! Whole AWS accounts that may sign in: the key `mapAccounts` of `aws-auth`. EKS and others keep the other keys.

use std::collections::BTreeSet;

use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;
use drover_store::End;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::AccessEntry;
use crate::{Kind, Live, Owner, Scope, field::Field, workloads::fields_of};

pub const AWS_AUTH: &str = "aws-auth";
const KEY: &str = "mapAccounts";
const MANAGER: &str = "drover-accounts";

#[derive(Clone, Debug)]
pub struct AccountMap {
    pub accounts: BTreeSet<String>,
}

fn maps(client: kube::Client) -> Api<ConfigMap> {
    Api::namespaced(client, "kube-system")
}

impl Kind for AccountMap {
    const NAME: &'static str = "accounts";
    const TAGGED: bool = false;
    const IN_CLUSTER: bool = true;
    type Extra = ();

    /// A key that someone else has written, or edited since, is not ours and so is not seen.
    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let client = if scope.keeps_workloads() { scope.kubernetes().await? } else { None };
        let Some(client) = client else { return Ok(Vec::new()) };
        let map = maps(client).get(AWS_AUTH).await.found()?;
        let ours = map.filter(|map| fields_of(&map.metadata, MANAGER).is_some());
        let accounts = ours.and_then(|map| serde_json::from_str(map.data?.get(KEY)?).ok());
        Ok(accounts.map(|accounts| scope.untagged(AWS_AUTH, Self { accounts }, ())).into_iter().collect())
    }

    fn remembered(scope: &Scope<'_>) -> Option<Vec<Live<Self>>> {
        let accounts = Some(scope.memory.mapped_accounts.clone()).filter(|accounts| !accounts.is_empty());
        scope
            .keeps_workloads()
            .then(|| accounts.map(|accounts| scope.untagged(AWS_AUTH, Self { accounts }, ())).into_iter().collect())
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("accounts", &self.accounts)]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        vec![AccessEntry::id(owner, &owner.stack.roles.reconcile)]
    }

    fn is_removed(_: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end.is_none()
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, _: &Pairs) -> Result<()> {
        // JSON is YAML, and its quotes keep an account's leading zeros.
        let data = json!({ KEY: serde_json::to_string(&self.accounts)? });
        let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": AWS_AUTH }, "data": data });
        let force = PatchParams::apply(MANAGER).force();
        maps(scope.require_kubernetes().await?).patch(AWS_AUTH, &force, &Patch::Apply(map)).await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        self.create(scope, &live.name, &Pairs::new()).await.map(|()| None)
    }

    async fn delete(scope: &Scope<'_>, _: &Live<Self>) -> Result<()> {
        let maps = maps(scope.require_kubernetes().await?);
        maps.patch(AWS_AUTH, &PatchParams::default(), &Patch::Merge(json!({ "data": { KEY: null } }))).await?;
        Ok(())
    }
}
