//! The instance profile that gives a role to the instances of `asg` groups. EKS makes those of managed groups.

use drover_cloud::{Error, Result, ResultExt};
use drover_spec::Pairs;
use futures::future::try_join_all;

use super::{iam, listed};
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct InstanceProfile {
    pub role: Option<String>,
}

impl InstanceProfile {
    async fn set_role(&self, scope: &Scope<'_>, name: &str, from: Option<&String>) -> Result<()> {
        let client = scope.aws.iam();
        if let Some(role) = from {
            client
                .remove_role_from_instance_profile()
                .instance_profile_name(name)
                .role_name(iam::name(role))
                .send()
                .await
                .found()?;
        }
        if let Some(role) = &self.role {
            client.add_role_to_instance_profile().instance_profile_name(name).role_name(iam::name(role)).send().await?;
        }
        Ok(())
    }
}

impl Kind for InstanceProfile {
    const NAME: &'static str = "instance-profile";
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let client = scope.aws.iam();
        let request = client.list_instance_profiles().path_prefix(scope.owner.iam_path());
        let listing = request.into_paginator().items().send().try_collect().await?;
        // A listing leaves out the tags.
        let each = listing.iter().map(async |profile| {
            let reply = client
                .get_instance_profile()
                .instance_profile_name(profile.instance_profile_name())
                .send()
                .await
                .found()?;
            Ok::<_, Error>(reply.and_then(|reply| reply.instance_profile).map(|profile| {
                let role = profile.roles().first().map(|role| role.arn.clone());
                scope.live(profile.arn(), iam::pairs(profile.tags()), Self { role }, ())
            }))
        });
        let all = try_join_all(each).await?.into_iter().flatten();
        Ok(all.filter(|live| iam::name(&live.id) == scope.owner.aws_name(&live.name)).collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { role } = self;
        vec![Field::new("role", role)]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        self.role.iter().cloned().collect()
    }

    fn expected_id(owner: Owner, name: &str) -> Option<String> {
        Some(owner.stack.iam_arn(&format!("instance-profile{}{}", owner.iam_path(), owner.aws_name(name))))
    }

    async fn create(&self, scope: &Scope<'_>, name: &str, tags: &Pairs) -> Result<()> {
        let name = scope.owner.aws_name(name);
        let request =
            scope.aws.iam().create_instance_profile().instance_profile_name(&name).path(scope.owner.iam_path());
        request.set_tags(iam::tags(tags)?).send().await?;
        self.set_role(scope, &name, None).await
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        self.set_role(scope, iam::name(&live.id), live.state.role.as_ref()).await.map(|()| None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        let (client, name) = (scope.aws.iam(), iam::name(&live.id));
        if let Some(keys) = listed(edit.remove.clone()) {
            client.untag_instance_profile().instance_profile_name(name).set_tag_keys(Some(keys)).send().await?;
        }
        if let Some(tags) = iam::tags(&edit.set)? {
            client.tag_instance_profile().instance_profile_name(name).set_tags(Some(tags)).send().await?;
        }
        Ok(())
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let name = iam::name(&live.id);
        Self { role: None }.set_role(scope, name, live.state.role.as_ref()).await?;
        scope.aws.iam().delete_instance_profile().instance_profile_name(name).send().await?;
        Ok(())
    }
}
