//! A VPC that Drover builds.

use aws_sdk_ec2::types::{AttributeBooleanValue, ResourceType, VpcAttributeName, VpcState};
use drover_cloud::{Error, Result};
use drover_spec::Pairs;
use futures::future::try_join_all;

use super::ec2;
use crate::{Kind, Live, Phase, Scope, field::Field, kind::TagEdit};

/// The zones that the VPC's range was shared out among.
pub const ZONES_TAG: &str = "drover.dev/zones";

#[derive(Clone, Debug)]
pub struct Vpc {
    pub cidr: String,
    pub zones: Option<String>,
    pub dns: VpcDns,
}

/// Nodes need both to find the cluster's private endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VpcDns {
    pub support: bool,
    pub hostnames: bool,
}

impl VpcDns {
    pub const ON: Self = Self { support: true, hostnames: true };

    pub async fn of(scope: &Scope<'_>, vpc: &str) -> Result<Self> {
        let read = |name| scope.aws.ec2().describe_vpc_attribute().vpc_id(vpc).attribute(name).send();
        let (support, hostnames) =
            futures::try_join!(read(VpcAttributeName::EnableDnsSupport), read(VpcAttributeName::EnableDnsHostnames))?;
        let is_on = |attribute: Option<AttributeBooleanValue>| attribute.and_then(|it| it.value) == Some(true);
        Ok(Self { support: is_on(support.enable_dns_support), hostnames: is_on(hostnames.enable_dns_hostnames) })
    }
}

impl Kind for Vpc {
    const NAME: &'static str = "vpc";
    const NAMED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let request = scope.aws.ec2().describe_vpcs().set_filters(ec2::owned_by(scope.owner));
        let vpcs = request.into_paginator().items().send().try_collect().await?;
        let each = vpcs.iter().map(async |vpc| {
            let (id, tags) = (vpc.vpc_id().unwrap_or_default(), ec2::pairs(vpc.tags()));
            let state = Self {
                cidr: vpc.cidr_block().unwrap_or_default().into(),
                zones: tags.get(ZONES_TAG).cloned(),
                dns: VpcDns::of(scope, id).await?,
            };
            let phase = if vpc.state() == Some(&VpcState::Pending) { Phase::Creating } else { Phase::Ready };
            Ok::<_, Error>(Live { phase, ..scope.live(id, tags, state, ()) })
        });
        try_join_all(each).await
    }

    fn fields(&self) -> Vec<Field> {
        let Self { cidr, zones, dns: VpcDns { support, hostnames } } = self;
        vec![
            Field::fixed("network.cidr", cidr),
            Field::fixed("network.availabilityZones", zones).once_set(),
            Field::new("dnsSupport", support),
            Field::new("dnsHostnames", hostnames),
        ]
    }

    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        let request = scope.aws.ec2().create_vpc().cidr_block(&self.cidr);
        let request = request.tag_specifications(ec2::tag_on_create(ResourceType::Vpc, tags));
        request.customize().config_override(ec2::only_once()).send().await?;
        Ok(())
    }

    // EC2 takes one attribute in a call, and host names only once it resolves names.
    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let modify = || scope.aws.ec2().modify_vpc_attribute().vpc_id(&live.id);
        let value = |on| AttributeBooleanValue::builder().value(on).build();
        if self.dns.support != live.state.dns.support {
            modify().enable_dns_support(value(self.dns.support)).send().await?;
        }
        if self.dns.hostnames != live.state.dns.hostnames {
            modify().enable_dns_hostnames(value(self.dns.hostnames)).send().await?;
        }
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.ec2().delete_vpc().vpc_id(&live.id).send().await?;
        Ok(())
    }
}
