//! The KMS key for the cluster's Secrets. It outlives the cluster unless its data is destroyed too.

use aws_sdk_kms::types::{KeyManagerType, KeyState, Tag};
use drover_cloud::{Error, Result, ResultExt};
use drover_spec::Pairs;
use drover_store::End;

use super::listed;
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit, planner::address};

pub const SECRETS_KEY: &str = "secrets";

#[derive(Clone, Debug)]
pub struct Key {
    pub enabled: bool,
    pub rotation: bool,
    /// KMS cannot search by tag, so the alias is how the key is found.
    pub aliased: bool,
}

#[derive(Clone, Debug)]
pub struct KeyExtra {
    pending_deletion: bool,
}

fn alias(owner: Owner) -> String {
    format!("alias/drover/{}", owner.aws_name(SECRETS_KEY))
}

fn kms_tags(pairs: &Pairs) -> Result<Option<Vec<Tag>>> {
    let tags = pairs.iter().map(|(key, value)| Tag::builder().tag_key(key).tag_value(value).build());
    Ok(listed(tags.collect::<Result<Vec<_>, _>>()?))
}

impl Key {
    async fn read(scope: &Scope<'_>, id: &str) -> Result<Option<Live<Self>>> {
        let client = scope.aws.kms();
        let key = client.describe_key().key_id(id).send().await.found()?.and_then(|reply| reply.key_metadata);
        let Some(key) = key.filter(|key| key.key_manager != Some(KeyManagerType::Aws)) else { return Ok(None) };
        let arn = key.arn().unwrap_or_default();
        let tags = client.list_resource_tags().key_id(arn).into_paginator().items().send().try_collect().await?;
        let tags = tags.into_iter().map(|tag| (tag.tag_key, tag.tag_value)).collect();
        if !scope.owner.owns(&tags) {
            return Ok(None);
        }
        let rotation = client.get_key_rotation_status().key_id(arn).send().await?.key_rotation_enabled;
        let state = Self { enabled: key.enabled, rotation, aliased: id.starts_with("alias/") };
        Ok(Some(scope.live(
            arn,
            tags,
            state,
            KeyExtra { pending_deletion: key.key_state == Some(KeyState::PendingDeletion) },
        )))
    }

    /// A key of ours that lost its alias, or never got it because of a crash.
    async fn without_alias(scope: &Scope<'_>) -> Result<Option<Live<Self>>> {
        let in_use =
            scope.cluster().await?.and_then(|cluster| cluster.encryption_config().first()?.provider()?.key_arn.clone());
        let candidates = match in_use {
            Some(arn) => vec![arn],
            None if scope.memory.creating.contains_key(&address::<Self>(SECRETS_KEY)) => {
                let keys = scope.aws.kms().list_keys().into_paginator().items().send().try_collect().await?;
                keys.into_iter().filter_map(|key| key.key_arn).collect()
            }
            None => Vec::new(),
        };
        for arn in candidates {
            // Our keys let the account read them, so one that refuses is someone else's.
            let key = Self::read(scope, &arn).await.unless(|error| error.is("AccessDeniedException"))?.flatten();
            if let Some(key) = key.filter(|key| !key.extra.pending_deletion) {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    async fn finish(scope: &Scope<'_>, arn: &str, from: &Self) -> Result<()> {
        let client = scope.aws.kms();
        if !from.aliased {
            client.create_alias().alias_name(alias(scope.owner)).target_key_id(arn).send().await?;
        }
        if !from.rotation {
            client.enable_key_rotation().key_id(arn).send().await?;
        }
        Ok(())
    }
}

impl Kind for Key {
    const NAME: &'static str = "key";
    const NAMED: bool = false;
    type Extra = KeyExtra;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        Ok(match Self::read(scope, &alias(scope.owner)).await? {
            Some(key) => vec![key],
            None => Vec::from_iter(Self::without_alias(scope).await?),
        })
    }

    fn fields(&self) -> Vec<Field> {
        let Self { enabled, rotation, aliased } = self;
        vec![Field::new("enabled", enabled), Field::new("rotation", rotation), Field::new("alias", aliased)]
    }

    fn is_removed(_: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end == Some(End::Destroy { delete_data: true })
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        let description = format!("Encrypts the Secrets of the cluster {}", scope.cluster_name());
        // The call has no idempotency token, so the SDK's retry after a lost reply would make a second key.
        let once =
            aws_sdk_kms::config::Builder::new().retry_config(aws_sdk_kms::config::retry::RetryConfig::disabled());
        let request = scope.aws.kms().create_key().description(description).set_tags(kms_tags(tags)?);
        let key = request.customize().config_override(once).send().await?.key_metadata;
        let arn = key.and_then(|key| key.arn).ok_or_else(|| Error::passing("CreateKey returned no key"))?;
        // The key exists now, whatever else fails.
        let finished = Self::finish(scope, &arn, &Self { enabled: true, rotation: false, aliased: false }).await;
        finished.map_err(|error| Error::passing(error.message))
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        if live.extra.pending_deletion {
            scope.aws.kms().cancel_key_deletion().key_id(&live.id).send().await?;
        }
        if !live.state.enabled {
            scope.aws.kms().enable_key().key_id(&live.id).send().await?;
        }
        Self::finish(scope, &live.id, &live.state).await.map(|()| None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        // KMS refuses tags on a key that awaits deletion. The next pass, after `update`, sets them.
        if live.extra.pending_deletion {
            return Ok(());
        }
        if let Some(keys) = listed(edit.remove.clone()) {
            scope.aws.kms().untag_resource().key_id(&live.id).set_tag_keys(Some(keys)).send().await?;
        }
        if let Some(tags) = kms_tags(&edit.set)? {
            scope.aws.kms().tag_resource().key_id(&live.id).set_tags(Some(tags)).send().await?;
        }
        Ok(())
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        if !live.extra.pending_deletion {
            scope.aws.kms().schedule_key_deletion().key_id(&live.id).pending_window_in_days(30).send().await?;
        }
        scope.aws.kms().delete_alias().alias_name(alias(scope.owner)).send().await?;
        Ok(())
    }
}
