//! A network interface that the CNI left behind. It would keep security groups and subnets from being deleted.

use drover_cloud::Result;
use drover_store::End;

use super::ec2;
use crate::{Kind, Live, Owner, Scope, field::Field};

#[derive(Clone, Debug)]
pub struct StrayInterface {
    /// Its subnet and security groups.
    pins: Vec<String>,
}

impl Kind for StrayInterface {
    const NAME: &'static str = "interface";
    const TAGGED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let someone_elses =
            scope.cluster().await?.is_some_and(|cluster| !scope.owner.owns(&super::eks::pairs(cluster.tags())));
        if !matches!(scope.end, Some(End::Destroy { .. })) || someone_elses {
            return Ok(Vec::new());
        }
        let request = (scope.aws.ec2().describe_network_interfaces())
            .filters(ec2::filter("tag:cluster.k8s.amazonaws.com/name", [scope.cluster_name()]))
            .filters(ec2::filter("status", ["available"]));
        let interfaces = request.into_paginator().items().send().try_collect().await?;
        let each = interfaces.iter().filter_map(|interface| {
            let groups = interface.groups().iter().filter_map(|group| group.group_id.clone());
            Some(scope.untagged(
                interface.network_interface_id()?,
                Self { pins: groups.chain(interface.subnet_id.clone()).collect() },
                (),
            ))
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        Vec::new()
    }

    // EKS deletes its own security group with the cluster, and leaks it if an interface is still in it.
    fn uses(&self, owner: Owner) -> Vec<String> {
        self.pins.iter().cloned().chain([owner.cluster_arn()]).collect()
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.ec2().delete_network_interface().network_interface_id(&live.name).send().await?;
        Ok(())
    }
}
