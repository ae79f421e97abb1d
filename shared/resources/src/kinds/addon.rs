//! An EKS add-on.

use aws_sdk_eks::types::{self as sdk, AddonStatus, ResolveConflicts};
use drover_cloud::{Error, Result, ResultExt, timestamp};
use drover_spec::{Conflicts, Freeform, Pairs};
use drover_store::End;
use futures::future::try_join_all;
use jiff::SignedDuration;

use super::eks;
use crate::{Kind, Live, Owner, Phase, Scope, field::Field, kind::TagEdit};

/// How long an add-on's pods get to find nodes and start before its health is only a note.
const TIME_TO_START: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug)]
pub struct Addon {
    pub version: String,
    pub configuration: Freeform,
    pub role: Option<String>,
    /// How to update it. EKS does not keep this.
    pub conflicts: Conflicts,
}

impl Addon {
    async fn read(scope: &Scope<'_>, name: String, expects_nodes: bool) -> Result<Option<Live<Self>>> {
        let request = scope.aws.eks().describe_addon().cluster_name(scope.cluster_name()).addon_name(&name);
        let Some(addon) = request.send().await.found()?.and_then(|reply| reply.addon) else { return Ok(None) };
        let phase = eks::follow_update::<Self>(scope, &name, phase(scope, &addon, expects_nodes)).await?;
        // EKS takes YAML or JSON, and returns whichever it was given.
        let configuration = addon.configuration_values().map(serde_saphyr::from_str::<Option<Freeform>>).transpose();
        let state = Self {
            version: addon.addon_version().unwrap_or_default().into(),
            configuration: configuration
                .map_err(|_| Error::permanent(format!("the configuration of `{name}` is not a mapping")))?
                .flatten()
                .unwrap_or_default(),
            role: addon.service_account_role_arn.clone().filter(|role| !role.is_empty()),
            conflicts: Conflicts::default(),
        };
        Ok(Some(Live {
            name,
            phase,
            ..scope.live(addon.addon_arn().unwrap_or_default(), eks::pairs(addon.tags()), state, ())
        }))
    }

    fn configuration_text(&self) -> String {
        serde_json::Value::from(self.configuration.clone()).to_string()
    }
}

fn phase(scope: &Scope<'_>, addon: &sdk::Addon, expects_nodes: bool) -> Phase {
    let issues = addon.health().map(|health| health.issues()).unwrap_or_default();
    let reasons = |summary| eks::reasons(summary, issues.iter().map(|issue| issue.message()));
    let changed = addon.modified_at().or(addon.created_at()).map_or(scope.now, timestamp);
    match addon.status() {
        Some(AddonStatus::Active) => Phase::Ready,
        // Waiting for pods that have nowhere to run would never end.
        Some(AddonStatus::Creating | AddonStatus::Degraded) if !expects_nodes => {
            Phase::Degraded("it has no node to run on".into())
        }
        Some(AddonStatus::Creating) => Phase::Creating,
        Some(AddonStatus::Degraded) if scope.now.duration_since(changed) < TIME_TO_START => {
            Phase::Settling("its pods are starting".into())
        }
        Some(AddonStatus::Degraded) => Phase::Degraded(reasons("it is degraded")),
        Some(AddonStatus::UpdateFailed) => Phase::Degraded(reasons("its last update failed")),
        Some(AddonStatus::DeleteFailed) => Phase::Stuck(reasons("EKS could not delete it")),
        Some(AddonStatus::CreateFailed) => {
            Phase::CreateFailed { reason: reasons("EKS could not create it"), at: changed }
        }
        Some(AddonStatus::Deleting) => Phase::Deleting,
        _ => Phase::Updating,
    }
}

impl Kind for Addon {
    const NAME: &'static str = "addon";
    const ADOPTS: bool = true;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if scope.own_cluster().await?.is_none() {
            return Ok(Vec::new());
        }
        let listing = scope.aws.eks().list_addons().cluster_name(scope.cluster_name()).into_paginator().items();
        let (names, groups) = futures::join!(listing.send().try_collect(), scope.scaling_groups());
        let has_nodes = groups?.iter().any(|group| group.desired_capacity > Some(0));
        let wants_nodes = scope.spec.node_groups.iter().any(|group| group.first_size() > 0);
        let all =
            try_join_all(names?.into_iter().map(|name| Self::read(scope, name, has_nodes || wants_nodes))).await?;
        Ok(all.into_iter().flatten().collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { version, configuration, role, conflicts: _ } = self;
        vec![
            Field::new("version", version),
            Field::new("configuration", configuration).hidden(),
            Field::new("role", role),
        ]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        self.role.iter().cloned().chain([owner.cluster_arn()]).collect()
    }

    // Nodes need the network add-ons submitted, not healthy: those turn healthy only on nodes.
    fn is_usable(phase: &Phase, _: bool) -> bool {
        phase.is_standing() || *phase == Phase::Creating
    }

    fn is_removed(_: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end.is_none()
    }

    async fn create(&self, scope: &Scope<'_>, name: &str, tags: &Pairs) -> Result<()> {
        // Creation cannot preserve: it takes over a copy that is already running, unless told to touch nothing.
        let conflicts =
            if self.conflicts == Conflicts::None { ResolveConflicts::None } else { ResolveConflicts::Overwrite };
        (scope
            .aws
            .eks()
            .create_addon()
            .cluster_name(scope.cluster_name())
            .addon_name(name)
            .addon_version(&self.version))
        .set_configuration_values((!self.configuration.is_empty()).then(|| self.configuration_text()))
        .set_service_account_role_arn(self.role.clone())
        .resolve_conflicts(conflicts)
        .set_tags(eks::map(tags))
        .send()
        .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let reply = (scope.aws.eks().update_addon().cluster_name(scope.cluster_name()).addon_name(&live.name))
            .addon_version(&self.version)
            .configuration_values(self.configuration_text())
            .set_service_account_role_arn(self.role.clone())
            .resolve_conflicts(self.conflicts.to_string().to_uppercase().as_str().into())
            .send()
            .await?;
        Ok(reply.update.and_then(|update| update.id))
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        eks::retag(scope, &live.id, edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        // One that failed to install may sit on a copy that is serving, which must stay.
        let preserve = matches!(live.phase, Phase::CreateFailed { .. });
        scope
            .aws
            .eks()
            .delete_addon()
            .cluster_name(scope.cluster_name())
            .addon_name(&live.name)
            .preserve(preserve)
            .send()
            .await?;
        Ok(())
    }
}
