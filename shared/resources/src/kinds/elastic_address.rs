//! The public address of a NAT gateway. It outlives a gateway that is made again, so allow-lists stay right.

use aws_sdk_ec2::types::{DomainType, ResourceType};
use drover_cloud::{Error, Result};
use drover_spec::Pairs;

use super::ec2;
use crate::{Kind, Live, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct ElasticAddress;

#[derive(Clone, Debug)]
pub struct Allocation {
    pub address: String,
    associated: bool,
}

impl Kind for ElasticAddress {
    const NAME: &'static str = "elastic-ip";
    const NAMED: bool = false;
    type Extra = Allocation;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if !ec2::builds_vpc(scope) {
            return Ok(Vec::new());
        }
        let reply = scope.aws.ec2().describe_addresses().set_filters(ec2::owned_by(scope.owner)).send().await?;
        let each = reply.addresses().iter().map(|address| {
            let extra = Allocation {
                address: address.public_ip().unwrap_or_default().into(),
                associated: address.association_id().is_some_and(|id| !id.is_empty()),
            };
            scope.live(address.allocation_id().unwrap_or_default(), ec2::pairs(address.tags()), Self, extra)
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        Vec::new()
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        let request = scope.aws.ec2().allocate_address().domain(DomainType::Vpc);
        let request = request.tag_specifications(ec2::tag_on_create(ResourceType::ElasticIp, tags));
        request.customize().config_override(ec2::only_once()).send().await?;
        Ok(())
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        // A deleted gateway lets go of it a little later, and until then EC2's refusal reads like a lack of rights.
        if live.extra.associated {
            return Err(Error::passing(format!("{} is still in use", live.extra.address)));
        }
        scope.aws.ec2().release_address().allocation_id(&live.id).send().await?;
        Ok(())
    }
}
