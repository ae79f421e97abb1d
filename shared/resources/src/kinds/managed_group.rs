//! An EKS managed node group. What it cannot change in place, its [`Shape`], is changed by making a successor.

use std::collections::BTreeSet;

use aws_sdk_eks::types::{self as sdk, CapacityTypes, NodegroupStatus, TaintEffect};
use drover_cloud::{Error, GROUP_TAG, Result, ResultExt, timestamp};
use drover_spec::{Effect, Pairs, Taint, Version};
use futures::future::try_join_all;
use serde::Serialize;

use super::{
    autoscaling::{self, Sizes},
    eks, listed,
};
use crate::{Kind, Live, Owner, Phase, Scope, field::Field, kind::TagEdit};

/// Holds the fingerprint of the template version that the group was made from.
pub const TEMPLATE_TAG: &str = "drover.dev/template";

#[derive(Clone, Debug)]
pub struct ManagedGroup {
    pub shape: Shape,
    pub sizes: Sizes,
    pub labels: Pairs,
    pub taints: BTreeSet<Taint>,
    pub template: String,
    /// The version to create it with.
    pub template_version: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Shape {
    pub instance_types: Vec<String>,
    pub spot: bool,
    pub subnets: BTreeSet<String>,
    pub role: String,
    /// Nothing with a custom image, as for the version and the release.
    pub ami_type: Option<String>,
    pub version: Option<Version>,
    pub release: Option<String>,
    pub template_fingerprint: String,
}

#[derive(Clone, Debug)]
pub struct ManagedGroupExtra {
    pub scaling_group: Option<String>,
    pub instances: usize,
    pub created_at: jiff::Timestamp,
}

const EFFECTS: [(Effect, TaintEffect); 3] = [
    (Effect::NoSchedule, TaintEffect::NoSchedule),
    (Effect::PreferNoSchedule, TaintEffect::PreferNoSchedule),
    (Effect::NoExecute, TaintEffect::NoExecute),
];

fn eks_taints<'a>(taints: impl Iterator<Item = &'a Taint>) -> Option<Vec<sdk::Taint>> {
    listed(taints.map(|taint| {
        let effect = EFFECTS.into_iter().find(|(ours, _)| *ours == taint.effect).map(|(_, theirs)| theirs);
        sdk::Taint::builder()
            .key(&taint.key)
            .set_value((!taint.value.is_empty()).then(|| taint.value.clone()))
            .set_effect(effect)
            .build()
    }))
}

impl ManagedGroup {
    async fn read(scope: &Scope<'_>, name: String) -> Result<Option<Live<Self>>> {
        let request = scope.aws.eks().describe_nodegroup().cluster_name(scope.cluster_name()).nodegroup_name(&name);
        let Some(group) = request.send().await.found()?.and_then(|reply| reply.nodegroup) else { return Ok(None) };
        let scaling_group =
            group.resources().and_then(|resources| resources.auto_scaling_groups().first()?.name.clone());
        let scaling =
            scope.scaling_groups().await?.iter().find(|scaling| scaling.auto_scaling_group_name == scaling_group);
        let (created_at, tags) = (group.created_at().map_or(scope.now, timestamp), eks::pairs(group.tags()));

        let issues = group.health().map(|health| health.issues()).unwrap_or_default();
        let reasons = |summary| eks::reasons(summary, issues.iter().map(|issue| issue.message()));
        let phase = match group.status() {
            // Until its Auto Scaling group is listed, it would look empty.
            Some(NodegroupStatus::Creating) => Phase::Creating,
            Some(NodegroupStatus::Active) if scaling.is_none() => Phase::Creating,
            Some(NodegroupStatus::Active) => Phase::Ready,
            Some(NodegroupStatus::Degraded) => Phase::Degraded(reasons("it is degraded")),
            Some(NodegroupStatus::CreateFailed) => {
                Phase::CreateFailed { reason: reasons("EKS could not create it"), at: created_at }
            }
            Some(NodegroupStatus::DeleteFailed) => Phase::Stuck(reasons("EKS could not delete it")),
            Some(NodegroupStatus::Deleting) => Phase::Deleting,
            _ => Phase::Updating,
        };
        let phase = eks::follow_update::<Self>(scope, &name, phase).await?;
        let mut state = Self::of(&group, &tags);
        // The autoscaler writes to the Auto Scaling group, and EKS hears of it late.
        state.sizes.desired = scaling.map_or(state.sizes.desired, |scaling| Sizes::of(scaling).desired);
        // EKS raises that group's maximum for an update of its own, and may leave it so.
        state.sizes.max = scaling.map_or(state.sizes.max, |scaling| Sizes::of(scaling).max);
        let extra = ManagedGroupExtra {
            scaling_group,
            instances: scaling.map_or(0, |scaling| autoscaling::instances(scaling).len()),
            created_at,
        };
        let ours = scope.owner.owns(&tags)
            || (scope.adopts(&tags) && scope.spec.groups().iter().any(|wanted| wanted.name == name));
        Ok(Some(Live {
            name,
            phase,
            ours,
            ..scope.live(group.nodegroup_arn().unwrap_or_default(), tags, state, extra)
        }))
    }

    pub(crate) fn of(group: &sdk::Nodegroup, tags: &Pairs) -> Self {
        let ami_type = group.ami_type().filter(|kind| **kind != sdk::AmiTypes::Custom).map(ToString::to_string);
        let size = |pick: fn(&sdk::NodegroupScalingConfig) -> Option<i32>| {
            group.scaling_config().and_then(pick).unwrap_or_default()
        };
        let taints = group.taints().iter().filter_map(|taint| {
            let (effect, _) = EFFECTS.into_iter().find(|(_, theirs)| Some(theirs) == taint.effect())?;
            Some(Taint { key: taint.key.clone()?, value: taint.value.clone().unwrap_or_default(), effect })
        });
        let template = group.launch_template();
        Self {
            shape: Shape {
                instance_types: group.instance_types().to_vec(),
                spot: group.capacity_type == Some(CapacityTypes::Spot),
                subnets: group.subnets().iter().cloned().collect(),
                role: group.node_role().unwrap_or_default().into(),
                version: ami_type.as_ref().and_then(|_| group.version()?.parse().ok()),
                release: ami_type.as_ref().and_then(|_| group.release_version.clone()),
                ami_type,
                template_fingerprint: tags.get(TEMPLATE_TAG).cloned().unwrap_or_default(),
            },
            sizes: Sizes {
                min: size(|sizes| sizes.min_size),
                max: size(|sizes| sizes.max_size),
                desired: size(|sizes| sizes.desired_size),
            },
            labels: eks::pairs(group.labels()),
            taints: taints.collect(),
            template: template.and_then(|template| template.id.clone()).unwrap_or_default(),
            template_version: template.and_then(|template| template.version()?.parse().ok()).unwrap_or_default(),
        }
    }

    fn scaling(&self, desired: Option<i32>) -> sdk::NodegroupScalingConfig {
        sdk::NodegroupScalingConfig::builder()
            .min_size(self.sizes.min)
            .max_size(self.sizes.max)
            .set_desired_size(desired)
            .build()
    }
}

impl Live<ManagedGroup> {
    /// The node group of the spec that it serves. An adopted one has that group's very name.
    pub fn group(&self) -> &str {
        self.tags.get(GROUP_TAG).unwrap_or(&self.name)
    }

    pub fn is_adopted(&self) -> bool {
        self.group() == self.name
    }
}

impl Shape {
    /// Whether a live group has this shape. Wanting no particular release accepts any, and a group that is being
    /// adopted is taken to have the template that the spec describes.
    pub fn is_met_by(&self, live: &Self) -> bool {
        let unordered = |shape: &Self| Self {
            instance_types: itertools::sorted(shape.instance_types.clone()).collect(),
            release: None,
            template_fingerprint: String::new(),
            ..shape.clone()
        };
        ["", &self.template_fingerprint].contains(&live.template_fingerprint.as_str())
            && unordered(self) == unordered(live)
            && (self.release.is_none() || self.release == live.release)
    }
}

impl Kind for ManagedGroup {
    const NAME: &'static str = "node-group";
    type Extra = ManagedGroupExtra;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if scope.own_cluster().await?.is_none() {
            return Ok(Vec::new());
        }
        let request = scope.aws.eks().list_nodegroups().cluster_name(scope.cluster_name());
        let names = request.into_paginator().items().send().try_collect().await?;
        Ok(try_join_all(names.into_iter().map(|name| Self::read(scope, name))).await?.into_iter().flatten().collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { shape, sizes, labels, taints, template: _, template_version: _ } = self;
        let Shape { instance_types, spot, subnets, role, ami_type, version, release, template_fingerprint } = shape;
        vec![
            Field::new("instanceTypes", instance_types).rolls(),
            Field::new("spot", spot).rolls(),
            Field::new("subnets", subnets).rolls(),
            Field::new("role", role).rolls(),
            Field::new("amiType", ami_type).rolls(),
            Field::new("version", version).rolls(),
            Field::new("release", release).rolls(),
            Field::new("template", template_fingerprint).rolls(),
            Field::new("minSize", &sizes.min),
            Field::new("maxSize", &sizes.max),
            Field::new("size", &sizes.desired),
            Field::new("labels", labels),
            Field::new("taints", &taints.iter().map(ToString::to_string).collect::<Vec<_>>()),
        ]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        self.shape.subnets.iter().chain([&owner.cluster_arn(), &self.shape.role, &self.template]).cloned().collect()
    }

    fn is_usable(phase: &Phase, _: bool) -> bool {
        phase.is_standing()
    }

    async fn create(&self, scope: &Scope<'_>, name: &str, tags: &Pairs) -> Result<()> {
        let shape = &self.shape;
        let template =
            sdk::LaunchTemplateSpecification::builder().id(&self.template).version(self.template_version.to_string());
        (scope
            .aws
            .eks()
            .create_nodegroup()
            .cluster_name(scope.cluster_name())
            .nodegroup_name(name)
            .node_role(&shape.role))
        .set_subnets(listed(shape.subnets.clone()))
        .set_instance_types(listed(shape.instance_types.clone()))
        .capacity_type(if shape.spot { CapacityTypes::Spot } else { CapacityTypes::OnDemand })
        .set_ami_type(shape.ami_type.as_deref().map(Into::into))
        .set_version(shape.version.map(|version| version.to_string()))
        .set_release_version(shape.release.clone())
        .launch_template(template.build())
        .scaling_config(self.scaling(Some(self.sizes.desired)))
        .set_labels(eks::map(&self.labels))
        .set_taints(eks_taints(self.taints.iter()))
        .set_tags(eks::map(tags))
        .send()
        .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let from = &live.state;
        let edit = TagEdit::between(&from.labels, &self.labels, |_| true);
        let labels = sdk::UpdateLabelsPayload::builder()
            .set_add_or_update_labels(eks::map(&edit.set))
            .set_remove_labels(listed(edit.remove.clone()));
        // EKS refuses to remove and add one key and effect in the same call; adding alone changes the value.
        let dropped = from
            .taints
            .iter()
            .filter(|old| !self.taints.iter().any(|new| (&new.key, new.effect) == (&old.key, old.effect)));
        let taints = sdk::UpdateTaintsPayload::builder()
            .set_add_or_update_taints(eks_taints(self.taints.difference(&from.taints)))
            .set_remove_taints(eks_taints(dropped));
        let request =
            (scope.aws.eks().update_nodegroup_config().cluster_name(scope.cluster_name()).nodegroup_name(&live.name))
                .set_labels((!edit.is_empty()).then(|| labels.build()))
                .set_taints((self.taints != from.taints).then(|| taints.build()));

        let send = async |desired| {
            request.clone().set_scaling_config((self.sizes != from.sizes).then(|| self.scaling(desired))).send().await
        };
        // EKS checks the bounds against its own copy of the desired size, which may lag. Then it must be told.
        let stale = |error: &Error| error.says("InvalidParameterException", "desired size");
        let reply = match send(self.sizes.raised_from(from.sizes)).await.unless(stale)? {
            Some(reply) => reply,
            None => send(Some(self.sizes.desired)).await?,
        };
        Ok(reply.update.and_then(|update| update.id))
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        eks::retag(scope, &live.id, edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.eks().delete_nodegroup().cluster_name(scope.cluster_name()).nodegroup_name(&live.name).send().await?;
        Ok(())
    }
}
