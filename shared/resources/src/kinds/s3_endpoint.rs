//! A gateway endpoint for S3. It is free, and keeps image layers from ECR off the NAT gateways, which charge by the byte.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{ResourceType, VpcEndpointType};
use drover_cloud::{Error, Result};
use drover_spec::Pairs;

use super::{ec2, listed};
use crate::{Kind, Live, Owner, Phase, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct S3Endpoint {
    pub vpc: String,
    pub route_tables: BTreeSet<String>,
}

impl Kind for S3Endpoint {
    const NAME: &'static str = "vpc-endpoint";
    const NAMED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if !ec2::builds_vpc(scope) {
            return Ok(Vec::new());
        }
        let request = scope.aws.ec2().describe_vpc_endpoints().set_filters(ec2::owned_by(scope.owner));
        let endpoints = request.into_paginator().items().send().try_collect().await?;
        let each = endpoints.iter().filter_map(|endpoint| {
            // EC2 sends these in lower case, unlike its own model.
            let phase = match endpoint.state()?.as_str().to_lowercase().as_str() {
                "deleted" => return None,
                "available" => Phase::Ready,
                "pending" => Phase::Creating,
                "deleting" => Phase::Deleting,
                other => Phase::Stuck(format!("the endpoint is {other}; delete it, and Drover makes another")),
            };
            let state = Self {
                vpc: endpoint.vpc_id().unwrap_or_default().into(),
                route_tables: endpoint.route_table_ids().iter().cloned().collect(),
            };
            Some(Live { phase, ..scope.live(endpoint.vpc_endpoint_id()?, ec2::pairs(endpoint.tags()), state, ()) })
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { vpc, route_tables } = self;
        vec![Field::new("vpc", vpc).recreates(), Field::new("routeTables", route_tables)]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        [&self.vpc].into_iter().chain(&self.route_tables).cloned().collect()
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        (scope.aws.ec2().create_vpc_endpoint().vpc_id(&self.vpc).vpc_endpoint_type(VpcEndpointType::Gateway))
            .service_name(format!("com.amazonaws.{}.s3", scope.owner.stack.region))
            .set_route_table_ids(listed(self.route_tables.clone()))
            .tag_specifications(ec2::tag_on_create(ResourceType::VpcEndpoint, tags))
            .customize()
            .config_override(ec2::only_once())
            .send()
            .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let added = listed(self.route_tables.difference(&live.state.route_tables).cloned());
        scope.aws.ec2().modify_vpc_endpoint().vpc_endpoint_id(&live.id).set_add_route_table_ids(added).send().await?;
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let reply = scope.aws.ec2().delete_vpc_endpoints().vpc_endpoint_ids(&live.id).send().await?;
        // This call reports its failures inside a successful reply.
        let Some(failure) = reply.unsuccessful().iter().find_map(|item| item.error()) else { return Ok(()) };
        let message = format!("DeleteVpcEndpoints: {}", failure.message().unwrap_or("no reason given"));
        Err(Error { code: failure.code.clone(), ..Error::passing(message) })
    }
}
