//! The one place that changes the size of a group.
//!
//! No size is remembered, only the surge: how many units we have added and still owe back. Each change is recorded
//! as an intent before it is made, so after a crash the live group tells whether it happened.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::{
    config::{Builder, retry::RetryConfig},
    types::AutoScalingGroup,
};
use aws_sdk_eks::types::NodegroupScalingConfig;
use drover_cloud::{Aws, Error, Result, ResultExt};
use drover_spec::Spec;
use drover_store::{Document, Fleet, Store, Tag};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    fleets,
    rotation::{Group, Plan, Resize},
};

/// Launch times come from another clock, and in whole seconds.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);

/// What rotation has done to a cluster's groups and has yet to undo, by group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<String, Account>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Account {
    surge: i32,
    since: Option<Timestamp>,
    ceiling: Option<i32>,
    /// In an `existing` cluster, the maximum that the group had before the ceiling.
    owners_maximum: Option<i32>,
    intent: Option<Intent>,
    damped_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Intent {
    fleet: String,
    change: Change,
    /// What the change adds to the surge.
    surge: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Change {
    Set { from: i32, to: i32 },
    Terminate(String),
}

impl Document for Ledger {
    const FORMAT: u32 = 1;
}

impl Ledger {
    pub fn key(cluster: &str) -> String {
        Store::key(cluster, "ledger.json")
    }

    pub async fn load(store: &Store, cluster: &str) -> Result<Self> {
        Ok(store.get(&Self::key(cluster)).await?.unwrap_or_default())
    }

    /// How far above its own size rotation holds the group.
    pub fn surge(&self, group: &str) -> i32 {
        self.0.get(group).map_or(0, |account| account.surge)
    }

    /// The least that the current fleet's maximum must stay at.
    pub fn ceiling(&self, group: &str) -> Option<i32> {
        self.0.get(group)?.ceiling
    }

    pub(crate) fn since(&self, group: &str) -> Option<Timestamp> {
        self.0.get(group)?.since
    }

    pub(crate) fn damped_until(&self, group: &str) -> Option<Timestamp> {
        self.0.get(group)?.damped_until
    }
}

impl Intent {
    /// Where an autoscaler has hidden the answer, this errs towards leaving the group larger.
    fn happened(&self, live: Option<&AutoScalingGroup>) -> bool {
        let desired = live.and_then(|group| group.desired_capacity).unwrap_or(0);
        match &self.change {
            Change::Set { from, to } if to > from => desired == *to,
            Change::Set { from, .. } => desired != *from,
            Change::Terminate(instance) => !live.is_some_and(|group| counts(group, instance)),
        }
    }
}

/// Changes capacity for one pass, under its lease.
pub struct Capacity<'a> {
    aws: &'a Aws,
    store: &'a Store,
    cluster: &'a str,
    /// Whether the groups' bounds are someone else's, so that `reconcile` will not put them back.
    is_existing: bool,
    ledger: Ledger,
    saved: Ledger,
    tag: Option<Tag>,
}

impl<'a> Capacity<'a> {
    pub async fn open(aws: &'a Aws, store: &'a Store, spec: &'a Spec) -> Result<Self> {
        let (cluster, is_existing) = (spec.name(), spec.is_existing());
        let (saved, tag) = store.read::<Ledger>(&Ledger::key(cluster)).await?.map(|it| (it.value, it.tag)).unzip();
        let saved = saved.unwrap_or_default();
        let mut capacity = Self { aws, store, cluster, is_existing, ledger: saved.clone(), saved, tag };
        for account in capacity.ledger.0.values_mut() {
            let Some(intent) = account.intent.take() else { continue };
            if intent.happened(fleets::describe(aws, [intent.fleet.as_str()]).await?.get(&intent.fleet)) {
                account.surge += intent.surge;
            }
        }
        capacity.save().await?;
        Ok(capacity)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Makes the plan's changes in order, stopping at one that must wait. `current` is the group's current fleet.
    pub async fn apply(&mut self, group: &Group, plan: &Plan, current: Option<&Fleet>) -> Result<()> {
        self.account(&group.name).surge = group.owed();
        let mut is_complete = true;
        for step in &plan.resize {
            is_complete = is_complete && self.resize(&group.name, step, current).await?;
        }
        if is_complete && plan.settled && self.restore_maximum(&group.name, current).await? {
            self.ledger.0.remove(&group.name);
        }
        self.account(&group.name).damped_until = plan.damped_until;
        self.save().await
    }

    /// Drops the accounts of groups that are gone, so that a new group of the same name starts clean.
    pub async fn keep_only(&mut self, exists: impl Fn(&str) -> bool) -> Result<()> {
        self.ledger.0.retain(|group, _| exists(group));
        self.save().await
    }

    /// Returns whether the change was made. The size is read anew, since Auto Scaling takes only absolute ones.
    async fn resize(&mut self, group: &str, step: &Resize, current: Option<&Fleet>) -> Result<bool> {
        let (Resize::Raise { fleet, .. } | Resize::Lower { fleet, .. } | Resize::Terminate { fleet, .. }) = step;
        let Some(live) = fleets::describe(self.aws, [fleet.as_str()]).await?.remove(fleet) else { return Ok(false) };
        let from = live.desired_capacity.unwrap_or(0);
        let (change, surge) = match step {
            Resize::Raise { by, .. } => {
                self.account(group).since.get_or_insert(Timestamp::now() - CLOCK_SKEW);
                let is_short = from + by > live.max_size.unwrap_or(0);
                if is_short && self.is_existing && self.account(group).ceiling != live.max_size {
                    self.account(group).owners_maximum = live.max_size;
                }
                if is_short && !self.raise_maximum(group, current, from + by).await? {
                    return Ok(false);
                }
                (Change::Set { from, to: from + by }, *by)
            }
            Resize::Lower { by, repaid, .. } => (Change::Set { from, to: from - by }, -repaid),
            Resize::Terminate { instance, repaid, .. } if counts(&live, instance) => {
                (Change::Terminate(instance.clone()), -repaid)
            }
            Resize::Terminate { .. } => return Ok(false),
        };

        self.account(group).intent = Some(Intent { fleet: fleet.clone(), change: change.clone(), surge });
        self.save().await?;
        // Only a refusal proves that nothing happened. After any other failure the intent stays.
        let is_busy = |error: &Error| ["ScalingActivityInProgress", "Throttling"].iter().any(|code| error.is(code));
        let is_made = self.send(fleet, &change).await.unless(is_busy)?.is_some();
        let account = self.account(group);
        account.intent = None;
        if is_made {
            account.surge += surge;
            tracing::info!(group, ?step, "changed capacity");
        }
        Ok(is_made)
    }

    /// The SDK must not retry: a repeated decrement takes a second unit, and a repeated size is a stale one.
    async fn send(&self, fleet: &str, change: &Change) -> Result<()> {
        let (client, once) = (self.aws.autoscaling(), Builder::new().retry_config(RetryConfig::disabled()));
        match change {
            Change::Set { to, .. } => {
                let request = client.set_desired_capacity().auto_scaling_group_name(fleet).desired_capacity(*to);
                request.honor_cooldown(false).customize().config_override(once).send().await?;
            }
            Change::Terminate(instance) => {
                let request = client.terminate_instance_in_auto_scaling_group().instance_id(instance);
                request.should_decrement_desired_capacity(true).customize().config_override(once).send().await?;
            }
        }
        Ok(())
    }

    /// Returns whether the maximum is raised already; EKS takes a moment. `reconcile` puts it back.
    async fn raise_maximum(&mut self, group: &str, fleet: Option<&Fleet>, maximum: i32) -> Result<bool> {
        let Some(fleet) = fleet else { return Ok(false) };
        self.account(group).ceiling = Some(maximum);
        self.save().await?;
        self.set_maximum(fleet, maximum).await?;
        Ok(fleet.managed_group.is_none())
    }

    /// Gives an owner's maximum back, unless they have set another meanwhile. Returns whether nothing is left to do.
    async fn restore_maximum(&mut self, group: &str, fleet: Option<&Fleet>) -> Result<bool> {
        let Account { ceiling, owners_maximum, .. } = *self.account(group);
        let (Some(fleet), Some(maximum)) = (fleet, owners_maximum) else { return Ok(true) };
        let name = fleet.auto_scaling_group.as_str();
        let live = fleets::describe(self.aws, [name]).await?.remove(name);
        match live.filter(|live| live.max_size == ceiling) {
            Some(live) if live.desired_capacity <= Some(maximum) => self.set_maximum(fleet, maximum).await,
            // A lower maximum would terminate nodes undrained.
            Some(_) => Ok(false),
            None => Ok(true),
        }
    }

    /// Returns whether the change was accepted.
    async fn set_maximum(&self, fleet: &Fleet, maximum: i32) -> Result<bool> {
        if let Some(managed) = &fleet.managed_group {
            let request = self.aws.eks().update_nodegroup_config().cluster_name(self.cluster).nodegroup_name(managed);
            let request = request.scaling_config(NodegroupScalingConfig::builder().max_size(maximum).build());
            Ok(request.send().await.unless(|error| error.is("ResourceInUseException"))?.is_some())
        } else {
            let request = self.aws.autoscaling().update_auto_scaling_group().max_size(maximum);
            request.auto_scaling_group_name(&fleet.auto_scaling_group).send().await?;
            Ok(true)
        }
    }

    fn account(&mut self, group: &str) -> &mut Account {
        self.ledger.0.entry(group.into()).or_default()
    }

    async fn save(&mut self) -> Result<()> {
        self.ledger.0.retain(|_, account| *account != Account::default());
        if self.ledger != self.saved {
            let tag = self.store.swap(&Ledger::key(self.cluster), &self.ledger, self.tag.as_ref()).await?;
            self.tag = Some(tag.ok_or_else(|| Error::passing("another pass has changed the ledger"))?);
            self.saved = self.ledger.clone();
        }
        Ok(())
    }
}

/// Has the group launch a replacement now, while our terminate hook keeps the instance running. The size does not
/// change, so this needs no record and can be repeated.
pub async fn replace_early(aws: &Aws, instance: &str) -> Result<()> {
    let request = aws.autoscaling().terminate_instance_in_auto_scaling_group().instance_id(instance);
    // A `ValidationError` says that the instance has left its group.
    request.should_decrement_desired_capacity(false).send().await.unless(|error| error.is("ValidationError"))?;
    Ok(())
}

fn counts(group: &AutoScalingGroup, id: &str) -> bool {
    group.instances().iter().any(|instance| instance.instance_id() == Some(id) && !fleets::is_leaving(instance))
}
