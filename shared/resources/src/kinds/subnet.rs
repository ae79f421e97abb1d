//! A subnet of a VPC that Drover builds.

use aws_sdk_ec2::types::{AttributeBooleanValue, ResourceType, SubnetState};
use drover_cloud::Result;
use drover_spec::Pairs;

use super::ec2;
use crate::{Kind, Live, Owner, Phase, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct Subnet {
    pub vpc: String,
    pub zone: String,
    pub cidr: String,
    pub public_addresses: bool,
}

impl Kind for Subnet {
    const NAME: &'static str = "subnet";
    const NAMED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if !ec2::builds_vpc(scope) {
            return Ok(Vec::new());
        }
        let request = scope.aws.ec2().describe_subnets().set_filters(ec2::owned_by(scope.owner));
        let subnets = request.into_paginator().items().send().try_collect().await?;
        let each = subnets.iter().map(|subnet| {
            let state = Self {
                vpc: subnet.vpc_id().unwrap_or_default().into(),
                zone: subnet.availability_zone().unwrap_or_default().into(),
                cidr: subnet.cidr_block().unwrap_or_default().into(),
                public_addresses: subnet.map_public_ip_on_launch.unwrap_or_default(),
            };
            let phase = if subnet.state() == Some(&SubnetState::Pending) { Phase::Creating } else { Phase::Ready };
            Live { phase, ..scope.live(subnet.subnet_id().unwrap_or_default(), ec2::pairs(subnet.tags()), state, ()) }
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { vpc, zone, cidr, public_addresses } = self;
        vec![
            Field::new("vpc", vpc).recreates(),
            Field::new("zone", zone).recreates(),
            Field::new("cidr", cidr).recreates(),
            Field::new("publicAddresses", public_addresses),
        ]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        vec![self.vpc.clone()]
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        let request = (scope.aws.ec2().create_subnet().vpc_id(&self.vpc))
            .availability_zone(&self.zone)
            .cidr_block(&self.cidr)
            .tag_specifications(ec2::tag_on_create(ResourceType::Subnet, tags));
        request.customize().config_override(ec2::only_once()).send().await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let value = AttributeBooleanValue::builder().value(self.public_addresses).build();
        scope.aws.ec2().modify_subnet_attribute().subnet_id(&live.id).map_public_ip_on_launch(value).send().await?;
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.ec2().delete_subnet().subnet_id(&live.id).send().await?;
        Ok(())
    }
}
