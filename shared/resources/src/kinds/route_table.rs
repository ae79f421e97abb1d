//! A route table, its default route and its subnets. Other routes, such as those to peered VPCs, are left alone.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{self as sdk, ResourceType, RouteTableAssociationStateCode};
use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;

use super::ec2;
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

const EVERYWHERE: &str = "0.0.0.0/0";

#[derive(Clone, Debug)]
pub struct RouteTable {
    pub vpc: String,
    /// The internet or NAT gateway that the default route leads to.
    pub gateway: Option<String>,
    pub subnets: BTreeSet<String>,
}

/// Each subnet of the table, with the ID of its association.
fn associations(table: &sdk::RouteTable) -> impl Iterator<Item = (&str, &str)> {
    use RouteTableAssociationStateCode::{Disassociated, Disassociating, Failed};
    table.associations().iter().filter_map(|association| {
        let state = association.association_state().and_then(|state| state.state());
        let ended = matches!(state, Some(Disassociated | Disassociating | Failed));
        association.subnet_id().zip(association.route_table_association_id()).filter(|_| !ended)
    })
}

impl RouteTable {
    async fn route(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let is_nat = |id: &String| id.starts_with("nat-");
        let (nat, internet) = (self.gateway.clone().filter(is_nat), self.gateway.clone().filter(|id| !is_nat(id)));
        let client = scope.aws.ec2();
        if live.state.gateway.is_some() {
            let request = client.replace_route().route_table_id(&live.id).destination_cidr_block(EVERYWHERE);
            request.set_nat_gateway_id(nat).set_gateway_id(internet).send().await?;
        } else {
            let request = client.create_route().route_table_id(&live.id).destination_cidr_block(EVERYWHERE);
            request.set_nat_gateway_id(nat).set_gateway_id(internet).send().await?;
        }
        Ok(())
    }
}

/// Takes the subnet from any other table in one call, so that it is never without routes.
async fn associate(scope: &Scope<'_>, table: &str, subnet: &str) -> Result<()> {
    let client = scope.aws.ec2();
    let reply = client.describe_route_tables().filters(ec2::filter("association.subnet-id", [subnet])).send().await?;
    match reply.route_tables().iter().flat_map(associations).find(|(other, _)| *other == subnet) {
        Some((_, id)) => {
            client.replace_route_table_association().association_id(id).route_table_id(table).send().await?;
        }
        None => drop(client.associate_route_table().route_table_id(table).subnet_id(subnet).send().await?),
    }
    Ok(())
}

impl Kind for RouteTable {
    const NAME: &'static str = "route-table";
    const NAMED: bool = false;
    /// The IDs of its associations.
    type Extra = Vec<String>;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if !ec2::builds_vpc(scope) {
            return Ok(Vec::new());
        }
        let request = scope.aws.ec2().describe_route_tables().set_filters(ec2::owned_by(scope.owner));
        let tables = request.into_paginator().items().send().try_collect().await?;
        let each = tables.iter().map(|table| {
            let default = table.routes().iter().find(|route| route.destination_cidr_block() == Some(EVERYWHERE));
            let (subnets, ids) = associations(table).map(|(subnet, id)| (subnet.to_owned(), id.to_owned())).unzip();
            let state = Self {
                vpc: table.vpc_id().unwrap_or_default().into(),
                gateway: default.map(|route| route.nat_gateway_id().or(route.gateway_id()).unwrap_or("(other)").into()),
                subnets,
            };
            scope.live(table.route_table_id().unwrap_or_default(), ec2::pairs(table.tags()), state, ids)
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { vpc, gateway, subnets } = self;
        vec![Field::new("vpc", vpc).recreates(), Field::new("defaultRoute", gateway), Field::new("subnets", subnets)]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        [&self.vpc].into_iter().chain(&self.subnets).chain(&self.gateway).cloned().collect()
    }

    // The SDK adds a client token, which makes its own retries safe.
    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        let request = scope.aws.ec2().create_route_table().vpc_id(&self.vpc);
        request.tag_specifications(ec2::tag_on_create(ResourceType::RouteTable, tags)).send().await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        if self.gateway != live.state.gateway {
            self.route(scope, live).await?;
        }
        for subnet in self.subnets.difference(&live.state.subnets) {
            associate(scope, &live.id, subnet).await?;
        }
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        ec2::retag(scope, std::slice::from_ref(&live.id), edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        for id in &live.extra {
            scope.aws.ec2().disassociate_route_table().association_id(id).send().await.found()?;
        }
        scope.aws.ec2().delete_route_table().route_table_id(&live.id).send().await?;
        Ok(())
    }
}
