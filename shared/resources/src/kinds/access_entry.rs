//! One IAM principal's access to the Kubernetes API, with its access policies. It is named by the principal's ARN.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_eks::types::{AccessScope, AccessScopeType};
use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;
use drover_store::End;
use futures::{StreamExt, TryStreamExt, stream};

use super::{eks, iam, listed};
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

pub const STANDARD_ENTRY: &str = "STANDARD";

#[derive(Clone, Debug, PartialEq)]
pub struct AccessEntry {
    pub principal: String,
    pub kind: String,
    /// Nothing leaves it to EKS.
    pub username: Option<String>,
    pub groups: BTreeSet<String>,
    /// The namespaces of each policy. None means the whole cluster.
    pub policies: BTreeMap<String, BTreeSet<String>>,
}

impl AccessEntry {
    pub fn standard(principal: &str) -> Self {
        Self {
            principal: principal.into(),
            kind: STANDARD_ENTRY.into(),
            username: None,
            groups: BTreeSet::new(),
            policies: BTreeMap::new(),
        }
    }

    pub fn admin(principal: &str) -> Self {
        Self { policies: [("AmazonEKSClusterAdminPolicy".into(), BTreeSet::new())].into(), ..Self::standard(principal) }
    }

    /// The name in plans: the function for Drover's own roles, and otherwise the principal.
    pub fn name(owner: Owner, principal: &str) -> String {
        match Self::functions(owner).into_iter().find(|(_, role)| *role == principal) {
            Some((function, _)) => format!("drover-{function}"),
            None => principal.strip_prefix(&owner.stack.iam_arn("")).unwrap_or(principal).into(),
        }
    }

    /// Drover's functions that call Kubernetes, and their roles.
    pub fn functions(owner: Owner<'_>) -> [(&'static str, &str); 4] {
        let roles = &owner.stack.roles;
        [("reconcile", &roles.reconcile), ("rotate", &roles.rotate), ("notice", &roles.notice), ("drain", &roles.drain)]
    }

    /// What others use to stay ordered after a principal's entry, whose own ARN is unpredictable.
    pub fn id(owner: Owner, principal: &str) -> String {
        format!("{}/{}", Self::NAME, Self::name(owner, principal))
    }

    async fn read(scope: &Scope<'_>, principal: &str) -> Result<Option<Live<Self>>> {
        let (client, cluster) = (scope.aws.eks(), scope.cluster_name());
        let policies = client
            .list_associated_access_policies()
            .cluster_name(cluster)
            .principal_arn(principal)
            .into_paginator()
            .items();
        let entry = client.describe_access_entry().cluster_name(cluster).principal_arn(principal).send();
        let (entry, policies) = futures::join!(entry, policies.send().try_collect());
        let Some(entry) = entry.found()?.and_then(|reply| reply.access_entry) else { return Ok(None) };
        let policies = policies.found()?.into_iter().flatten().filter_map(|policy| {
            Some((
                iam::name(policy.policy_arn()?).to_owned(),
                policy.access_scope()?.namespaces().iter().cloned().collect(),
            ))
        });
        let kind = entry.r#type().unwrap_or(STANDARD_ENTRY);
        let standard = kind == STANDARD_ENTRY;
        let state = Self {
            principal: principal.into(),
            kind: kind.into(),
            // EKS fills these in for nodes, and derives an ARN as everyone else's name.
            username: entry.username.clone().filter(|name| standard && !name.starts_with("arn:")),
            groups: entry.kubernetes_groups().iter().filter(|_| standard).cloned().collect(),
            policies: policies.collect(),
        };
        let live = scope.live(
            Self::id(scope.owner, principal),
            eks::pairs(entry.tags()),
            state,
            entry.access_entry_arn().unwrap_or_default().into(),
        );
        Ok(Some(Live { name: Self::name(scope.owner, principal), ..live }))
    }

    async fn set_policies(&self, scope: &Scope<'_>, from: &BTreeMap<String, BTreeSet<String>>) -> Result<()> {
        let (client, cluster) = (scope.aws.eks(), scope.cluster_name());
        let arn = |policy: &str| format!("arn:{}:eks::aws:cluster-access-policy/{policy}", scope.owner.stack.partition);
        for (policy, namespaces) in
            self.policies.iter().filter(|(policy, namespaces)| from.get(*policy) != Some(namespaces))
        {
            let reach = if namespaces.is_empty() { AccessScopeType::Cluster } else { AccessScopeType::Namespace };
            let reach = AccessScope::builder().r#type(reach).set_namespaces(listed(namespaces.clone())).build();
            let request = client.associate_access_policy().cluster_name(cluster).principal_arn(&self.principal);
            request.policy_arn(arn(policy)).access_scope(reach).send().await?;
        }
        for policy in from.keys().filter(|policy| !self.policies.contains_key(*policy)) {
            let request = client.disassociate_access_policy().cluster_name(cluster).principal_arn(&self.principal);
            request.policy_arn(arn(policy)).send().await.found()?;
        }
        Ok(())
    }

    /// The name that EKS would have chosen.
    fn derived_username(&self) -> String {
        match self.principal.split_once(":role/") {
            Some((account, path)) => {
                format!("{}:assumed-role/{}/{{{{SessionName}}}}", account.replace(":iam:", ":sts:"), iam::name(path))
            }
            None => self.principal.clone(),
        }
    }
}

impl Kind for AccessEntry {
    const NAME: &'static str = "access-entry";
    const ADOPTS: bool = true;
    /// The entry's ARN.
    type Extra = String;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if !scope.own_cluster().await?.is_some_and(eks::takes_access_entries) {
            return Ok(Vec::new());
        }
        let request = scope.aws.eks().list_access_entries().cluster_name(scope.cluster_name());
        let principals = request.into_paginator().items().send().try_collect().await?;
        let principals = principals.iter().filter(|principal| !principal.contains(":role/aws-service-role/"));
        let all = stream::iter(principals)
            .map(|principal| Self::read(scope, principal))
            .buffered(8)
            .try_collect::<Vec<_>>()
            .await?;
        Ok(all.into_iter().flatten().collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { principal, kind, username, groups, policies } = self;
        let lines = policies.iter().map(|(policy, namespaces)| {
            if namespaces.is_empty() {
                policy.clone()
            } else {
                format!("{policy} in {}", itertools::join(namespaces, ", "))
            }
        });
        vec![
            Field::new("principal", principal),
            Field::new("type", kind).recreates(),
            Field::new("username", username),
            Field::new("groups", groups),
            Field::new("policies", &lines.collect::<Vec<_>>()),
        ]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        vec![owner.cluster_arn(), self.principal.clone()]
    }

    fn expected_id(_: Owner, name: &str) -> Option<String> {
        Some(format!("{}/{name}", Self::NAME))
    }

    fn is_removed(live: &Live<Self>, owner: Owner, end: Option<End>) -> bool {
        match end {
            None => true,
            Some(End::Release) => Self::functions(owner).iter().any(|(_, role)| *role == live.state.principal),
            Some(End::Destroy { .. }) => false,
        }
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        (scope.aws.eks().create_access_entry().cluster_name(scope.cluster_name()).principal_arn(&self.principal))
            .r#type(&self.kind)
            .set_username(self.username.clone())
            .set_kubernetes_groups(listed(self.groups.clone()))
            .set_tags(eks::map(tags))
            .send()
            .await?;
        self.set_policies(scope, &BTreeMap::new()).await
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        if (&self.username, &self.groups) != (&live.state.username, &live.state.groups) {
            (scope.aws.eks().update_access_entry().cluster_name(scope.cluster_name()).principal_arn(&self.principal))
                .username(self.username.clone().unwrap_or_else(|| self.derived_username()))
                .set_kubernetes_groups(Some(self.groups.iter().cloned().collect()))
                .send()
                .await?;
        }
        self.set_policies(scope, &live.state.policies).await.map(|()| None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        eks::retag(scope, &live.extra, edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope
            .aws
            .eks()
            .delete_access_entry()
            .cluster_name(scope.cluster_name())
            .principal_arn(&live.state.principal)
            .send()
            .await?;
        Ok(())
    }
}
