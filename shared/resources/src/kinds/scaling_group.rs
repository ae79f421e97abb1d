//! A plain Auto Scaling group of nodes. It changes in place; rotation replaces the instances of older templates.

use std::collections::BTreeSet;

use aws_sdk_autoscaling::types::{self as sdk, LifecycleState, ScalingActivityStatusCode};
use drover_cloud::{Result, timestamp};
use drover_spec::Pairs;
use drover_store::End;
use futures::future::try_join_all;
use itertools::Itertools;
use jiff::SignedDuration;
use serde::Serialize;

use super::{
    Hooks,
    autoscaling::{self, Sizes},
    listed,
};
use crate::{Kind, Live, Owner, Phase, Scope, field::Field, kind::TagEdit};

/// How long after its creation a group that is short of instances still counts as coming up.
const TIME_TO_FILL: SignedDuration = SignedDuration::from_mins(20);

#[derive(Clone, Debug)]
pub struct ScalingGroup {
    pub template: String,
    pub template_version: String,
    pub instance_types: Vec<String>,
    pub purchase: Purchase,
    pub subnets: BTreeSet<String>,
    pub sizes: Sizes,
    pub suspended: BTreeSet<String>,
    pub target_groups: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Purchase {
    pub on_demand_base: i32,
    pub on_demand_percent: i32,
    pub spot_strategy: String,
    pub max_price: Option<String>,
    pub capacity_rebalance: bool,
}

#[derive(Clone, Debug)]
pub struct ScalingGroupExtra {
    pub instances: Vec<String>,
    /// The template version of each instance.
    pub versions: BTreeSet<String>,
    pub created_at: jiff::Timestamp,
}

impl ScalingGroup {
    fn of(group: &sdk::AutoScalingGroup) -> Self {
        let policy = group.mixed_instances_policy();
        let launch = policy.and_then(|policy| policy.launch_template());
        let template = launch.and_then(|launch| launch.launch_template_specification()).or(group.launch_template());
        let mix = policy.and_then(|policy| policy.instances_distribution());
        Self {
            template: template.and_then(|template| template.launch_template_id.clone()).unwrap_or_default(),
            template_version: template.and_then(|template| template.version.clone()).unwrap_or_default(),
            instance_types: launch
                .into_iter()
                .flat_map(|launch| launch.overrides())
                .filter_map(|one| one.instance_type.clone())
                .collect(),
            purchase: Purchase {
                on_demand_base: mix.and_then(|mix| mix.on_demand_base_capacity).unwrap_or(0),
                on_demand_percent: mix.and_then(|mix| mix.on_demand_percentage_above_base_capacity).unwrap_or(100),
                spot_strategy: mix.and_then(|mix| mix.spot_allocation_strategy.clone()).unwrap_or_default(),
                max_price: mix.and_then(|mix| mix.spot_max_price.clone()).filter(|price| !price.is_empty()),
                capacity_rebalance: group.capacity_rebalance.unwrap_or_default(),
            },
            subnets: group
                .vpc_zone_identifier()
                .unwrap_or_default()
                .split_terminator(',')
                .map(|id| id.trim().into())
                .collect(),
            sizes: Sizes::of(group),
            suspended: group.suspended_processes().iter().filter_map(|process| process.process_name.clone()).collect(),
            target_groups: group.target_group_arns().iter().cloned().collect(),
        }
    }

    /// Launch failures show only in the group's activities.
    async fn phase(scope: &Scope<'_>, group: &sdk::AutoScalingGroup) -> Result<Phase> {
        if group.status().is_some() {
            return Ok(Phase::Deleting);
        }
        let serving = group
            .instances()
            .iter()
            .filter(|instance| instance.lifecycle_state == Some(LifecycleState::InService))
            .count();
        let desired = Sizes::of(group).desired as usize;
        if serving >= desired {
            return Ok(Phase::Ready);
        }
        let request = scope
            .aws
            .autoscaling()
            .describe_scaling_activities()
            .set_auto_scaling_group_name(group.auto_scaling_group_name.clone());
        let latest = request.max_records(1).send().await?.activities.unwrap_or_default().into_iter().next();
        let failed = |activity: &sdk::Activity| {
            matches!(
                activity.status_code,
                Some(ScalingActivityStatusCode::Failed | ScalingActivityStatusCode::Cancelled)
            )
        };
        let failure = latest
            .filter(failed)
            .map(|activity| format!("instances fail to launch: {}", activity.status_message().unwrap_or_default()));
        let young = group.created_time().is_some_and(|at| scope.now.duration_since(timestamp(at)) < TIME_TO_FILL);
        Ok(match failure {
            Some(reason) if serving == 0 => Phase::Stuck(reason),
            Some(reason) => Phase::Degraded(reason),
            None if young => Phase::Settling(format!("{serving} of {desired} nodes are in service")),
            None => Phase::Ready,
        })
    }

    fn policy(&self) -> sdk::MixedInstancesPolicy {
        let template = sdk::LaunchTemplateSpecification::builder()
            .launch_template_id(&self.template)
            .version(&self.template_version);
        let overrides =
            self.instance_types.iter().map(|name| sdk::LaunchTemplateOverrides::builder().instance_type(name).build());
        let launch = sdk::LaunchTemplate::builder()
            .launch_template_specification(template.build())
            .set_overrides(listed(overrides));
        let mix = sdk::InstancesDistribution::builder()
            .on_demand_base_capacity(self.purchase.on_demand_base)
            .on_demand_percentage_above_base_capacity(self.purchase.on_demand_percent)
            .spot_allocation_strategy(&self.purchase.spot_strategy)
            // An empty price clears an earlier one.
            .spot_max_price(self.purchase.max_price.clone().unwrap_or_default());
        sdk::MixedInstancesPolicy::builder().launch_template(launch.build()).instances_distribution(mix.build()).build()
    }

    async fn set_suspended(&self, scope: &Scope<'_>, name: &str, from: &BTreeSet<String>) -> Result<()> {
        // With no list, these calls would act on every process.
        if let Some(processes) = listed(self.suspended.difference(from).cloned()) {
            scope
                .aws
                .autoscaling()
                .suspend_processes()
                .auto_scaling_group_name(name)
                .set_scaling_processes(Some(processes))
                .send()
                .await?;
        }
        if let Some(processes) = listed(from.difference(&self.suspended).cloned()) {
            scope
                .aws
                .autoscaling()
                .resume_processes()
                .auto_scaling_group_name(name)
                .set_scaling_processes(Some(processes))
                .send()
                .await?;
        }
        Ok(())
    }
}

impl Kind for ScalingGroup {
    const NAME: &'static str = "scaling-group";
    type Extra = ScalingGroupExtra;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let tagged = scope.scaling_groups().await?.iter().map(|group| (group, autoscaling::pairs(group)));
        let each = tagged.filter(|(_, tags)| !tags.contains_key("eks:nodegroup-name")).map(async |(group, tags)| {
            let versions =
                group.instances().iter().filter_map(|instance| instance.launch_template()?.version.clone()).collect();
            let extra = ScalingGroupExtra {
                instances: autoscaling::instances(group),
                versions,
                created_at: group.created_time().map_or(scope.now, timestamp),
            };
            let live = scope.live(group.auto_scaling_group_name().unwrap_or_default(), tags, Self::of(group), extra);
            Ok(Live { phase: Self::phase(scope, group).await?, ..live })
        });
        try_join_all(each).await
    }

    fn fields(&self) -> Vec<Field> {
        let Self { template, template_version, instance_types, purchase, subnets, sizes, suspended, target_groups } =
            self;
        vec![
            Field::new("template", &format!("{template} version {template_version}")).rolls(),
            Field::new("instanceTypes", instance_types),
            Field::new("purchase", purchase),
            Field::new("subnets", subnets),
            Field::new("minSize", &sizes.min),
            Field::new("maxSize", &sizes.max),
            Field::new("size", &sizes.desired),
            Field::new("suspended", suspended),
            Field::new("targetGroups", target_groups),
        ]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        self.subnets.iter().chain(&self.target_groups).chain([&owner.cluster_arn(), &self.template]).cloned().collect()
    }

    fn expected_id(owner: Owner, name: &str) -> Option<String> {
        Some(owner.aws_name(name))
    }

    fn is_usable(phase: &Phase, _: bool) -> bool {
        phase.is_standing()
    }

    async fn create(&self, scope: &Scope<'_>, name: &str, tags: &Pairs) -> Result<()> {
        let name = scope.owner.aws_name(name);
        (scope.aws.autoscaling().create_auto_scaling_group().auto_scaling_group_name(&name))
            .mixed_instances_policy(self.policy())
            .capacity_rebalance(self.purchase.capacity_rebalance)
            .vpc_zone_identifier(self.subnets.iter().join(","))
            .min_size(self.sizes.min)
            .max_size(self.sizes.max)
            .desired_capacity(self.sizes.desired)
            .set_target_group_arns(listed(self.target_groups.clone()))
            // Hooks that were put afterwards would miss the first instances.
            .set_lifecycle_hook_specification_list(listed(Hooks::for_group(tags).specifications()))
            .set_tags(listed(tags.iter().map(|(key, value)| autoscaling::tag(&name, key, Some(value)))))
            .send()
            .await?;
        self.set_suspended(scope, &name, &BTreeSet::new()).await
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let (client, name, from) = (scope.aws.autoscaling(), &live.id, &live.state);
        (client.update_auto_scaling_group().auto_scaling_group_name(name))
            .set_mixed_instances_policy((self.policy() != from.policy()).then(|| self.policy()))
            .capacity_rebalance(self.purchase.capacity_rebalance)
            .vpc_zone_identifier(self.subnets.iter().join(","))
            .min_size(self.sizes.min)
            .set_max_size((self.sizes.max != from.sizes.max).then_some(self.sizes.max))
            .set_desired_capacity(self.sizes.raised_from(from.sizes))
            .send()
            .await?;
        if let Some(arns) = listed(self.target_groups.difference(&from.target_groups).cloned()) {
            client
                .attach_load_balancer_target_groups()
                .auto_scaling_group_name(name)
                .set_target_group_arns(Some(arns))
                .send()
                .await?;
        }
        if let Some(arns) = listed(from.target_groups.difference(&self.target_groups).cloned()) {
            client
                .detach_load_balancer_target_groups()
                .auto_scaling_group_name(name)
                .set_target_group_arns(Some(arns))
                .send()
                .await?;
        }
        self.set_suspended(scope, name, &from.suspended).await.map(|()| None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        autoscaling::retag(scope, &live.id, &live.extra.instances, edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        // Only a destroyed cluster's nodes go undrained. Otherwise AWS refuses if one has appeared since we looked.
        let force = matches!(scope.end, Some(End::Destroy { .. }));
        scope
            .aws
            .autoscaling()
            .delete_auto_scaling_group()
            .auto_scaling_group_name(&live.id)
            .force_delete(force)
            .send()
            .await?;
        Ok(())
    }
}
