//! The internet gateway of a VPC that Drover builds.

use aws_sdk_ec2::types::ResourceType;
use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;

use super::ec2;
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct InternetGateway {
    /// The VPC that it is attached to.
    pub vpc: Option<String>,
}

async fn detach(scope: &Scope<'_>, live: &Live<InternetGateway>) -> Result<()> {
    if let Some(vpc) = &live.state.vpc {
        let request = scope.aws.ec2().detach_internet_gateway().internet_gateway_id(&live.id).vpc_id(vpc);
        request.send().await.unless(|error| error.is("Gateway.NotAttached"))?;
    }
    Ok(())
}

impl Kind for InternetGateway {
    const NAME: &'static str = "internet-gateway";
    const NAMED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if !ec2::builds_vpc(scope) {
            return Ok(Vec::new());
        }
        let request = scope.aws.ec2().describe_internet_gateways().set_filters(ec2::owned_by(scope.owner));
        let gateways = request.into_paginator().items().send().try_collect().await?;
        let each = gateways.iter().map(|gateway| {
            let state = Self { vpc: gateway.attachments().iter().find_map(|attachment| attachment.vpc_id.clone()) };
            scope.live(gateway.internet_gateway_id().unwrap_or_default(), ec2::pairs(gateway.tags()), state, ())
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { vpc } = self;
        vec![Field::new("vpc", vpc)]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        self.vpc.iter().cloned().collect()
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        let request = scope.aws.ec2().create_internet_gateway();
        let request = request.tag_specifications(ec2::tag_on_create(ResourceType::InternetGateway, tags));
        request.customize().config_override(ec2::only_once()).send().await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        detach(scope, live).await?;
        let request = scope.aws.ec2().attach_internet_gateway().internet_gateway_id(&live.id);
        request.set_vpc_id(self.vpc.clone()).send().await?;
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        detach(scope, live).await?;
        scope.aws.ec2().delete_internet_gateway().internet_gateway_id(&live.id).send().await?;
        Ok(())
    }
}
