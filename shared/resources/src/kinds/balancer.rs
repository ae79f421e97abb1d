//! A load balancer that a controller in the cluster made. Destroy waits for the controller to delete it.

use drover_cloud::{Result, ResultExt};
use drover_store::End;

use crate::{Kind, Live, Phase, Scope, field::Field};

/// The tags by which controllers name the Service or Ingress behind a balancer.
const MADE_FOR: [&str; 3] = ["kubernetes.io/service-name", "service.k8s.aws/stack", "ingress.k8s.aws/stack"];

#[derive(Clone, Debug)]
pub struct Balancer;

impl Kind for Balancer {
    const NAME: &'static str = "load-balancer";
    const TAGGED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let cluster = if matches!(scope.end, Some(End::Destroy { .. })) { scope.own_cluster().await? } else { None };
        let Some(vpc) = cluster.and_then(|cluster| cluster.resources_vpc_config()?.vpc_id()) else {
            return Ok(Vec::new());
        };
        let all = scope.aws.elb().describe_load_balancers().into_paginator().items().send().try_collect().await?;
        let arns: Vec<_> = all
            .iter()
            .filter(|one| one.vpc_id() == Some(vpc))
            .filter_map(|one| one.load_balancer_arn.clone())
            .collect();
        let (name, mut found) = (scope.cluster_name(), Vec::new());
        for arns in arns.chunks(20) {
            let reply = scope.aws.elb().describe_tags().set_resource_arns(Some(arns.into())).send().await.found()?;
            let reply = reply
                .ok_or_else(|| drover_cloud::Error::passing("a load balancer went while its tags were being read"))?;
            for balancer in reply.tag_descriptions() {
                let tag = |key: &str| balancer.tags().iter().find(|tag| tag.key() == Some(key));
                let in_cluster = tag(&format!("kubernetes.io/cluster/{name}")).is_some()
                    || tag("elbv2.k8s.aws/cluster").is_some_and(|tag| tag.value() == Some(name));
                if in_cluster && MADE_FOR.into_iter().any(|key| tag(key).is_some()) {
                    let label = balancer.resource_arn().and_then(|arn| arn.split('/').nth(2)).unwrap_or_default();
                    found.push(Live { phase: Phase::Deleting, ..scope.untagged(label, Self, ()) });
                }
            }
        }
        Ok(found)
    }

    fn fields(&self) -> Vec<Field> {
        Vec::new()
    }
}
