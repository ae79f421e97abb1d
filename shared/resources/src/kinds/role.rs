//! An IAM role with its policies, always under the stack's path and boundary.

use std::collections::{BTreeMap, BTreeSet};

use drover_cloud::{Error, Result, ResultExt};
use drover_spec::{Pairs, Policies};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{iam, listed};
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit, policy::Policy};

#[derive(Clone, Debug)]
pub struct Role {
    pub trust: Policy,
    pub boundary: Option<String>,
    pub attached: BTreeSet<String>,
    pub inline: BTreeMap<String, Policy>,
}

impl Role {
    /// A role with what the spec asks for it, and nothing else yet.
    pub fn new(owner: Owner, trust: Policy, policies: &Policies) -> Self {
        let inline = policies.attach_policy.clone().map(|document| ("spec".into(), Policy::new(document.into())));
        let boundary = Some(owner.stack.boundary.clone());
        Self { trust, boundary, attached: policies.attach_policy_arns.clone(), inline: inline.into_iter().collect() }
    }

    async fn read(scope: &Scope<'_>, name: &str) -> Result<Option<Live<Self>>> {
        let client = scope.aws.iam();
        let attached = client.list_attached_role_policies().role_name(name).into_paginator().items();
        let inline = async {
            let names =
                client.list_role_policies().role_name(name).into_paginator().items().send().try_collect().await?;
            let each = names.into_iter().map(async |policy| {
                let reply = client.get_role_policy().role_name(name).policy_name(&policy).send().await?;
                Ok::<_, Error>((policy, Policy::from_iam(&reply.policy_document)?))
            });
            try_join_all(each).await
        };
        let (role, attached, inline) =
            futures::join!(client.get_role().role_name(name).send(), attached.send().try_collect(), inline);
        let Some(role) = role.found()?.and_then(|reply| reply.role) else { return Ok(None) };
        let state = Self {
            trust: Policy::from_iam(role.assume_role_policy_document().unwrap_or("{}"))?,
            boundary: role.permissions_boundary().and_then(|boundary| boundary.permissions_boundary_arn.clone()),
            attached: attached.found()?.into_iter().flatten().filter_map(|policy| policy.policy_arn).collect(),
            inline: inline.found()?.into_iter().flatten().collect(),
        };
        Ok(Some(scope.live(role.arn(), iam::pairs(role.tags()), state, ())))
    }

    /// Takes the role's policies from `from` to ours, granting before revoking so that no right lapses in between.
    async fn set_policies(&self, scope: &Scope<'_>, name: &str, from: &Self) -> Result<()> {
        let client = scope.aws.iam();
        for arn in self.attached.difference(&from.attached) {
            client.attach_role_policy().role_name(name).policy_arn(arn).send().await?;
        }
        for (policy, document) in
            self.inline.iter().filter(|(policy, document)| from.inline.get(*policy) != Some(document))
        {
            client
                .put_role_policy()
                .role_name(name)
                .policy_name(policy)
                .policy_document(document.text())
                .send()
                .await?;
        }
        for arn in from.attached.difference(&self.attached) {
            client.detach_role_policy().role_name(name).policy_arn(arn).send().await.found()?;
        }
        for policy in from.inline.keys().filter(|policy| !self.inline.contains_key(*policy)) {
            client.delete_role_policy().role_name(name).policy_name(policy).send().await.found()?;
        }
        Ok(())
    }

    fn without_policies(&self) -> Self {
        Self { attached: BTreeSet::new(), inline: BTreeMap::new(), ..self.clone() }
    }
}

impl Kind for Role {
    const NAME: &'static str = "role";
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let request = scope.aws.iam().list_roles().path_prefix(scope.owner.iam_path());
        let roles = request.into_paginator().items().send().try_collect().await?;
        // IAM is global: a stack of the same name in another region shares the path, but not the names.
        let read = stream::iter(&roles).map(|role| Self::read(scope, role.role_name())).buffered(4);
        let all: Vec<_> = read.try_collect().await?;
        Ok(all.into_iter().flatten().filter(|live| iam::name(&live.id) == scope.owner.aws_name(&live.name)).collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { trust, boundary, attached, inline } = self;
        vec![
            Field::new("trust", trust),
            Field::new("boundary", boundary),
            Field::new("policies", attached),
            Field::new("inline", inline),
        ]
    }

    fn expected_id(owner: Owner, name: &str) -> Option<String> {
        Some(owner.stack.iam_arn(&format!("role{}{}", owner.iam_path(), owner.aws_name(name))))
    }

    async fn create(&self, scope: &Scope<'_>, name: &str, tags: &Pairs) -> Result<()> {
        let name = scope.owner.aws_name(name);
        (scope.aws.iam().create_role().role_name(&name).path(scope.owner.iam_path()))
            .description(format!("Made by Drover for the cluster {}", scope.cluster_name()))
            .assume_role_policy_document(self.trust.text())
            .set_permissions_boundary(self.boundary.clone())
            .set_tags(iam::tags(tags)?)
            .send()
            .await?;
        self.set_policies(scope, &name, &self.without_policies()).await
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let (client, name) = (scope.aws.iam(), iam::name(&live.id));
        if self.boundary != live.state.boundary {
            client
                .put_role_permissions_boundary()
                .role_name(name)
                .set_permissions_boundary(self.boundary.clone())
                .send()
                .await?;
        }
        if self.trust != live.state.trust {
            client.update_assume_role_policy().role_name(name).policy_document(self.trust.text()).send().await?;
        }
        self.set_policies(scope, name, &live.state).await.map(|()| None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        let (client, name) = (scope.aws.iam(), iam::name(&live.id));
        if let Some(keys) = listed(edit.remove.clone()) {
            client.untag_role().role_name(name).set_tag_keys(Some(keys)).send().await?;
        }
        if let Some(tags) = iam::tags(&edit.set)? {
            client.tag_role().role_name(name).set_tags(Some(tags)).send().await?;
        }
        Ok(())
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let name = iam::name(&live.id);
        live.state.without_policies().set_policies(scope, name, &live.state).await?;
        scope.aws.iam().delete_role().role_name(name).send().await?;
        Ok(())
    }
}
