//! Adds pods to a scene. Reading them is the dear part of a pass, so it is left until something is about to be done.

use std::collections::{BTreeMap, HashSet};

use aws_sdk_eks::types::NodegroupStatus;
use drover_cloud::{Aws, Error, Result, ResultExt};
use drover_drain::{Fate, Order, Snapshot};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, api::ListParams};

use super::{Group, Machine, Observation};
use crate::{
    cluster::{self, node_ref},
    orders,
    placement::{Host, Room, Tenant, Volumes},
};

const EKS_GROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";

impl Observation<'_> {
    pub async fn survey(&mut self, aws: &Aws, client: &Client) -> Result<()> {
        let snapshot = async { Snapshot::read(client).await.map_err(|error| Error::passing(error.to_string())) };
        let (snapshot, residents, updating) = tokio::try_join!(snapshot, residents(client), self.updating(aws))?;
        let host = |node: &Node| Host::new(node, residents.get(&node_ref(node).name).map_or(&[], Vec::as_slice));

        let machines = self.scene.groups.iter().flat_map(|group| &group.machines);
        let leaving: HashSet<_> = machines.filter(|it| it.is_leaving()).map(|machine| &machine.id).collect();
        let takes_pods = |node: &&Node| {
            cluster::unready(node).is_none() && node.spec.as_ref().is_some_and(|spec| spec.unschedulable != Some(true))
        };
        let staying = self.nodes.iter().filter(|(id, _)| !leaving.contains(id)).map(|(_, node)| node);
        let room: Room = staying.filter(takes_pods).map(host).collect();

        let settings = self.inventory.settings(self.spec);
        for group in &mut self.scene.groups {
            group.updating = updating.contains(&group.name);
            let policy = settings.iter().find(|it| it.name == group.name).map(|it| orders::policy(&it.drain));
            let current = self.inventory.groups[&group.name].current.as_ref();
            let relabelled =
                current.map(|it| [(EKS_GROUP_LABEL.into(), it.managed_group.clone().unwrap_or_default())].into());
            let mut machines = std::mem::take(&mut group.machines);
            for machine in &mut machines {
                let Some(node) = self.nodes.get(&machine.id) else { continue };
                let since = machine.causes.since().unwrap_or(self.scene.now);
                let order = Order { policy: policy.unwrap_or_default(), ..Order::new(node_ref(node), "", since) };
                let fates = drover_drain::forecast(&snapshot, &order, self.scene.now).into_iter();
                let mut fates: BTreeMap<_, _> =
                    fates.map(|it| (format!("{}/{}", it.namespace, it.name), it.fate)).collect();
                let pods = residents.get(&order.node.name).into_iter().flatten();
                let pods = pods.filter_map(|tenant| Some((tenant, fates.remove(&tenant.name)?)));
                Site { group, host: host(node), room: &room, relabelled: relabelled.as_ref() }
                    .fill(machine, pods.collect());
            }
            group.machines = machines;
        }
        self.scene.room = room;
        Ok(())
    }

    /// The groups that EKS is updating. It changes their size meanwhile, and puts it back afterwards.
    async fn updating(&self, aws: &Aws) -> Result<HashSet<String>> {
        let mut updating = HashSet::new();
        for (name, group) in &self.inventory.groups {
            for managed in group.fleets().filter_map(|fleet| fleet.managed_group.as_ref()) {
                let request = aws.eks().describe_nodegroup().cluster_name(self.spec.name()).nodegroup_name(managed);
                let status = request.send().await.found()?.and_then(|reply| reply.nodegroup?.status);
                updating.extend((status == Some(NodegroupStatus::Updating)).then(|| name.clone()));
            }
        }
        Ok(updating)
    }
}

/// A node and its surroundings.
struct Site<'a> {
    group: &'a Group,
    host: Host,
    room: &'a Room,
    /// The labels by which a replacement would differ. Nothing if there will be no replacement.
    relabelled: Option<&'a BTreeMap<String, String>>,
}

impl Site<'_> {
    fn fill(&self, machine: &mut Machine, mut pods: Vec<(&Tenant, Fate)>) {
        let Some(node) = &mut machine.node else { return };
        pods.retain(|(_, fate)| !matches!(fate, Fate::Stay(_) | Fate::Stopping));
        node.blocker = pods
            .iter()
            .find_map(|(tenant, fate)| Some(format!("pod `{}`: {}", tenant.name, self.obstacle(tenant, fate)?)));
        // A pod that is left to finish needs no new place.
        let moves = |(tenant, fate): (&Tenant, Fate)| {
            if matches!(fate, Fate::Finish(_)) { tenant.ending() } else { tenant.clone() }
        };
        node.tenants = pods.into_iter().map(moves).collect();
    }

    fn obstacle(&self, tenant: &Tenant, fate: &Fate) -> Option<String> {
        if let Fate::Blocked(wait) = fate {
            return Some(wait.to_string());
        }
        if let Some(volume) = tenant.local_volume.as_ref().filter(|_| !self.group.policy.discard_local_volumes) {
            return Some(format!("its volume `{volume}` is local to the node"));
        }
        let is_stranded = !matches!(fate, Fate::Finish(_))
            && !self.host.successor_admits(tenant, self.relabelled?)
            && !self.room.has_place(&self.host.name, tenant);
        is_stranded.then(|| format!("it selects a label that new nodes will lack, such as `{EKS_GROUP_LABEL}`"))
    }
}

/// The unfinished pods of each node, by its name.
async fn residents(client: &Client) -> Result<std::collections::HashMap<String, Vec<Tenant>>> {
    let volumes = cluster::list(Api::all(client.clone()), ListParams::default(), Some).await?;
    let volumes = Volumes::new(&volumes);
    let running = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let digest = |pod: Pod| Some((pod.spec.as_ref()?.node_name.clone()?, Tenant::new(&pod, &volumes)));
    Ok(cluster::list(Api::all(client.clone()), running, digest).await?.into_iter().into_group_map())
}
