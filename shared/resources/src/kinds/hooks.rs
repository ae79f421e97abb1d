//! Drover's lifecycle hooks on one Auto Scaling group, which is what they are named by.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::LifecycleHookSpecification;
use drover_cloud::{CONTROL_PLANE_TAG, Error, Result, ResultExt};
use drover_spec::Pairs;
use drover_store::End;
use futures::future::try_join_all;
use serde::Serialize;

use super::autoscaling;
use crate::{Kind, Live, Owner, Scope, field::Field};

/// The stack's EventBridge rule matches it.
const PREFIX: &str = "drover-";

#[derive(Clone, Debug)]
pub struct Hooks(BTreeMap<String, Hook>);

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Hook {
    transition: String,
    heartbeat: i32,
    default: String,
}

impl Hooks {
    /// Both continue when they time out, so that a group still works if Drover does not.
    pub fn wanted() -> Self {
        let hook = |name: &str, transition: &str, heartbeat| {
            let hook = Hook {
                transition: format!("autoscaling:EC2_INSTANCE_{transition}"),
                heartbeat,
                default: "CONTINUE".into(),
            };
            (format!("{PREFIX}{name}"), hook)
        };
        Self([hook("launch", "LAUNCHING", 900), hook("terminate", "TERMINATING", 1800)].into())
    }

    /// A control plane gets no launch hook. That waits for a Node, which needs the API, which needs the load balancer
    /// to have a member, and Auto Scaling registers none while a hook holds it.
    pub fn for_group(tags: &Pairs) -> Self {
        let mut hooks = Self::wanted();
        hooks.0.retain(|_, hook| !(tags.contains_key(CONTROL_PLANE_TAG) && hook.transition.ends_with("LAUNCHING")));
        hooks
    }

    pub fn specifications(&self) -> impl Iterator<Item = LifecycleHookSpecification> {
        self.0.iter().map(|(name, hook)| {
            let specification =
                LifecycleHookSpecification::builder().lifecycle_hook_name(name).lifecycle_transition(&hook.transition);
            specification.heartbeat_timeout(hook.heartbeat).default_result(&hook.default).build()
        })
    }
}

impl Kind for Hooks {
    const NAME: &'static str = "hooks";
    const TAGGED: bool = false;
    /// Whether the group is one that Drover made.
    type Extra = bool;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let plain = scope.scaling_groups().await?.iter().filter(|group| {
            let tags = autoscaling::pairs(group);
            (scope.owner.owns(&tags) || scope.may_reach_foreign_cluster()) && !tags.contains_key("eks:nodegroup-name")
        });
        let each = plain.map(async |group| {
            let name = group.auto_scaling_group_name().unwrap_or_default();
            let request = scope.aws.autoscaling().describe_lifecycle_hooks().auto_scaling_group_name(name);
            let reply = request.send().await.found()?;
            let hooks = reply.and_then(|reply| reply.lifecycle_hooks).into_iter().flatten().filter_map(|hook| {
                let name = hook.lifecycle_hook_name.filter(|name| name.starts_with(PREFIX))?;
                Some((
                    name,
                    Hook {
                        transition: hook.lifecycle_transition?,
                        heartbeat: hook.heartbeat_timeout?,
                        default: hook.default_result?,
                    },
                ))
            });
            let hooks = BTreeMap::from_iter(hooks);
            Ok::<_, Error>(
                (!hooks.is_empty())
                    .then(|| scope.untagged(name, Self(hooks), scope.owner.owns(&autoscaling::pairs(group)))),
            )
        });
        Ok(try_join_all(each).await?.into_iter().flatten().collect())
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("hooks", &self.0)]
    }

    // On a group of ours they go with it, since its last nodes still need them.
    fn is_removed(live: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end == Some(End::Release) || !live.extra
    }

    async fn create(&self, scope: &Scope<'_>, group: &str, _: &Pairs) -> Result<()> {
        for (name, hook) in &self.0 {
            let request =
                scope.aws.autoscaling().put_lifecycle_hook().auto_scaling_group_name(group).lifecycle_hook_name(name);
            request
                .lifecycle_transition(&hook.transition)
                .heartbeat_timeout(hook.heartbeat)
                .default_result(&hook.default)
                .send()
                .await?;
        }
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        self.create(scope, &live.name, &Pairs::new()).await?;
        let mut strays = live.clone();
        strays.state.0.retain(|name, _| !self.0.contains_key(name));
        Self::delete(scope, &strays).await.map(|()| None)
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        for name in live.state.0.keys() {
            scope
                .aws
                .autoscaling()
                .delete_lifecycle_hook()
                .auto_scaling_group_name(&live.name)
                .lifecycle_hook_name(name)
                .send()
                .await?;
        }
        Ok(())
    }
}
