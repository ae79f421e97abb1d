//! The health of load balancer targets, for a drain.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use aws_sdk_elasticloadbalancingv2::types::TargetHealthStateEnum as Health;
use drover_cloud::{Aws, Error, Result, ResultExt};
use drover_drain::{NodeRef, Successor, Traffic, TrafficError};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use crate::{PARALLEL, cluster::instance_of, fleets};

/// How long a look at every target group serves to tell which ones matter.
const SCAN_LIFE: Duration = Duration::from_secs(60);

/// A target's ID and health. One ID can be a target on several ports.
type Members = Vec<(String, Health)>;

/// Reads the target groups of Application and Network Load Balancers.
pub struct Targets<'a> {
    aws: &'a Aws,
    cluster: &'a str,
    fleets: Vec<String>,
    scan: Mutex<Option<(Instant, BTreeMap<String, Members>)>>,
}

impl<'a> Targets<'a> {
    /// `fleets` are the cluster's Auto Scaling groups.
    pub fn new(aws: &'a Aws, cluster: &'a str, fleets: Vec<String>) -> Self {
        Self { aws, cluster, fleets, scan: Mutex::default() }
    }

    /// The present members of each target group that lists one of `ids`. No call finds a target's groups, so a scan
    /// does, and later questions read only those.
    async fn groups_with(&self, ids: BTreeSet<&str>) -> Result<Vec<Members>> {
        let matters = |members: &Members| members.iter().any(|(id, _)| ids.contains(id.as_str()));
        let mut scan = self.scan.lock().await;
        let groups = match scan.as_ref().filter(|(at, _)| at.elapsed() < SCAN_LIFE) {
            Some((_, groups)) => {
                read(self.aws, groups.iter().filter(|it| matters(it.1)).map(|it| it.0.clone()).collect()).await?
            }
            None => scan.insert((Instant::now(), read(self.aws, self.candidates().await?).await?)).1.clone(),
        };
        Ok(groups.into_values().filter(matters).collect())
    }

    /// The target groups in the cluster's VPC that a load balancer uses. Those attached to a fleet are left out:
    /// Auto Scaling itself deregisters from them, and waits, when it terminates the instance.
    async fn candidates(&self) -> Result<Vec<String>> {
        let mut groups = self
            .aws
            .elb()
            .describe_target_groups()
            .page_size(400)
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await?;
        groups.retain(|group| !group.load_balancer_arns().is_empty());
        if groups.is_empty() {
            return Ok(Vec::new());
        }
        let cluster = self.aws.eks().describe_cluster().name(self.cluster).send().await.found()?;
        // A cluster that is not EKS names no VPC, so every target group may be its.
        let vpc = cluster.and_then(|reply| reply.cluster?.resources_vpc_config?.vpc_id);
        let fleets = fleets::describe(self.aws, self.fleets.iter().map(String::as_str)).await?;
        let attached: BTreeSet<_> = fleets.values().flat_map(|fleet| fleet.target_group_arns()).collect();
        let arns = groups
            .into_iter()
            .filter(|group| vpc.is_none() || group.vpc_id == vpc)
            .filter_map(|group| group.target_group_arn);
        Ok(arns.filter(|arn| !attached.contains(arn)).collect())
    }
}

/// The members of each of these target groups.
pub(crate) async fn read(aws: &Aws, arns: Vec<String>) -> Result<BTreeMap<String, Members>> {
    let members = |arn: String| async move {
        let reply = aws.elb().describe_target_health().target_group_arn(&arn).send().await.found()?;
        let targets = reply.and_then(|reply| reply.target_health_descriptions).unwrap_or_default().into_iter();
        let members = targets.filter_map(|it| Some((it.target?.id?, it.target_health?.state?)));
        Ok::<_, Error>((arn, members.filter(|(_, health)| *health != Health::Unused).collect()))
    };
    stream::iter(arns).map(members).buffer_unordered(PARALLEL).try_collect().await
}

impl Traffic for Targets<'_> {
    async fn registered(&self, nodes: &[NodeRef]) -> Result<BTreeSet<String>, TrafficError> {
        let groups = self.groups_with(nodes.iter().filter_map(instance_of).collect()).await?;
        let is_listed = |node: &&NodeRef| groups.iter().flatten().any(|(id, _)| instance_of(node) == Some(id));
        Ok(nodes.iter().filter(is_listed).map(|node| node.name.clone()).collect())
    }

    async fn unhealthy(&self, successors: &[Successor]) -> Result<BTreeSet<String>, TrafficError> {
        let groups = self.groups_with(successors.iter().map(|it| it.predecessor_ip.as_str()).collect()).await?;
        // `unavailable` is the state of every target where health checks are off.
        let serves = |members: &Members, ip: &str| {
            members.iter().any(|(id, health)| id == ip && matches!(health, Health::Healthy | Health::Unavailable))
        };
        let lags =
            |it: &&Successor| groups.iter().any(|group| serves(group, &it.predecessor_ip) && !serves(group, &it.ip));
        Ok(successors.iter().filter(lags).map(|successor| successor.ip.clone()).collect())
    }
}
