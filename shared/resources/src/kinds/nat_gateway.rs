//! A NAT gateway of a VPC that Drover builds.

use aws_sdk_ec2::types::{self as sdk, NatGatewayState, ResourceType};
use drover_cloud::{Result, timestamp};
use drover_spec::Pairs;
use drover_store::End;
use jiff::{SignedDuration, Timestamp};

use super::ec2;
use crate::{Kind, Live, Owner, Phase, Scope, field::Field, kind::TagEdit};

/// How long a failed gateway is reported before another is tried. EC2 removes it by itself within about an hour.
const RETRY_AFTER: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug)]
pub struct NatGateway {
    pub subnet: String,
    /// The allocation ID of its public address.
    pub address: String,
}

/// Nothing for a gateway that is only history.
fn phase(gateway: &sdk::NatGateway, now: Timestamp) -> Option<Phase> {
    match gateway.state()? {
        NatGatewayState::Deleted => None,
        NatGatewayState::Available => Some(Phase::Ready),
        NatGatewayState::Deleting => Some(Phase::Deleting),
        NatGatewayState::Failed => {
            let reason = format!("EC2 could not create it: {}", gateway.failure_message().unwrap_or("no reason given"));
            (now.duration_since(timestamp(gateway.create_time()?)) < RETRY_AFTER).then_some(Phase::Stuck(reason))
        }
        _ => Some(Phase::Creating),
    }
}

impl Kind for NatGateway {
    const NAME: &'static str = "nat-gateway";
    const NAMED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if !ec2::builds_vpc(scope) {
            return Ok(Vec::new());
        }
        let request = scope.aws.ec2().describe_nat_gateways().set_filter(ec2::owned_by(scope.owner));
        let gateways = request.into_paginator().items().send().try_collect().await?;
        let each = gateways.iter().filter_map(|gateway| {
            let primary = gateway.nat_gateway_addresses().iter().find(|address| address.is_primary != Some(false));
            let state = Self {
                subnet: gateway.subnet_id().unwrap_or_default().into(),
                address: primary.and_then(|address| address.allocation_id.clone()).unwrap_or_default(),
            };
            let live = scope.live(gateway.nat_gateway_id()?, ec2::pairs(gateway.tags()), state, ());
            Some(Live { phase: phase(gateway, scope.now)?, ..live })
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        // The address can be neither changed nor released while the gateway stands.
        let Self { subnet, address: _ } = self;
        vec![Field::new("subnet", subnet).recreates()]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        vec![self.subnet.clone(), self.address.clone()]
    }

    fn is_usable(phase: &Phase, differs: bool) -> bool {
        *phase == Phase::Ready && !differs
    }

    fn is_removed(live: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end != Some(End::Release) && !matches!(live.phase, Phase::Stuck(_))
    }

    // The SDK adds a client token, which makes its own retries safe.
    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        (scope.aws.ec2().create_nat_gateway().subnet_id(&self.subnet).allocation_id(&self.address))
            .tag_specifications(ec2::tag_on_create(ResourceType::Natgateway, tags))
            .send()
            .await?;
        Ok(())
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.ec2().delete_nat_gateway().nat_gateway_id(&live.id).send().await?;
        Ok(())
    }
}
