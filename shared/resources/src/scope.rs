//! What the kinds are lent for one round of reading and acting, with the reads that several of them share.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};
use drover_cloud::{ApiServer, Aws, CLUSTER_TAG, Error, Result, ResultExt, STACK_TAG};
use drover_spec::{Pairs, Spec, Version};
use drover_store::{End, Memory};
use jiff::Timestamp;
use tokio::sync::OnceCell;

use crate::{Kind, Live, Owner, Phase, owner::NAME_TAG};

pub struct Scope<'a> {
    pub aws: &'a Aws,
    pub owner: Owner<'a>,
    pub spec: &'a Spec,
    pub memory: &'a Memory,
    pub end: Option<End>,
    /// Off for callers with no access to Kubernetes. Their plans leave out what lives there.
    pub reads_kubernetes: bool,
    pub now: Timestamp,
    shared: Shared,
}

#[derive(Default)]
struct Shared {
    cluster: OnceCell<Option<aws_sdk_eks::types::Cluster>>,
    scaling_groups: OnceCell<Vec<AutoScalingGroup>>,
    updates: OnceCell<BTreeMap<String, Phase>>,
    kubernetes: OnceCell<Option<kube::Client>>,
}

impl<'a> Scope<'a> {
    pub fn new(aws: &'a Aws, stack: &'a drover_cloud::Stack, spec: &'a Spec, memory: &'a Memory) -> Self {
        let owner = Owner { stack, cluster: spec.name() };
        Self {
            aws,
            owner,
            spec,
            memory,
            end: None,
            reads_kubernetes: false,
            now: Timestamp::now(),
            shared: Shared::default(),
        }
    }

    pub fn cluster_name(&self) -> &'a str {
        self.owner.cluster
    }

    /// A ready resource, named and owned as its tags say.
    pub fn live<K: Kind>(&self, id: impl Into<String>, tags: Pairs, state: K, extra: K::Extra) -> Live<K> {
        let id = id.into();
        let name = tags.get(NAME_TAG).unwrap_or(&id).clone();
        Live { name, id, ours: self.owner.owns(&tags), phase: Phase::Ready, tags, state, extra }
    }

    /// A ready resource of ours, of a kind that has no tags.
    pub fn untagged<K: Kind>(&self, name: &str, state: K, extra: K::Extra) -> Live<K> {
        Live { name: name.into(), ours: true, ..self.live(format!("{}/{name}", K::NAME), Pairs::new(), state, extra) }
    }

    /// Whether the spec names a cluster that Drover did not make, and the stack allows that.
    pub fn may_reach_foreign_cluster(&self) -> bool {
        self.spec.reaches_foreign_cluster()
            && self.owner.stack.adoptable_clusters.iter().any(|name| name == self.cluster_name())
    }

    /// Whether a resource with these tags becomes ours by being named in the spec.
    pub fn adopts(&self, tags: &Pairs) -> bool {
        self.spec.control_plane.adopt && self.may_reach_foreign_cluster() && !tags.contains_key(STACK_TAG)
    }

    /// The EKS cluster of the spec's name, whoever owns it.
    pub async fn cluster(&self) -> Result<Option<&aws_sdk_eks::types::Cluster>> {
        if self.spec.control_plane.kubeconfig_secret.is_some() {
            return Ok(None);
        }
        let describe = async || {
            let reply = self.aws.eks().describe_cluster().name(self.cluster_name()).send().await.found()?;
            Ok::<_, Error>(reply.and_then(|reply| reply.cluster))
        };
        Ok(self.shared.cluster.get_or_try_init(describe).await?.as_ref())
    }

    /// The cluster, if it is ours to work on, and far enough along to hold anything.
    pub async fn own_cluster(&self) -> Result<Option<&aws_sdk_eks::types::Cluster>> {
        use aws_sdk_eks::types::ClusterStatus::{Active, Updating};
        let usable = |cluster: &&aws_sdk_eks::types::Cluster| {
            let tags = crate::kinds::eks::pairs(cluster.tags());
            let is_offered = self.may_reach_foreign_cluster() && !tags.contains_key(STACK_TAG);
            matches!(cluster.status(), Some(Active | Updating)) && (self.owner.owns(&tags) || is_offered)
        };
        Ok(self.cluster().await?.filter(usable))
    }

    /// The EKS updates of ours that have not succeeded, by their resource's address.
    pub async fn updates(&self) -> Result<&BTreeMap<String, Phase>> {
        self.shared.updates.get_or_try_init(|| crate::kinds::eks::read_updates(self)).await
    }

    /// The version that nodes and add-ons should match: the control plane's, which an upgrade moves first.
    pub async fn version(&self) -> Result<Version> {
        let live = self.cluster().await?.and_then(|cluster| cluster.version()?.parse().ok());
        Ok(live.unwrap_or(self.spec.control_plane.version))
    }

    /// The Auto Scaling groups that Drover or EKS tagged with the cluster's name.
    pub async fn scaling_groups(&self) -> Result<&[AutoScalingGroup]> {
        let tagged = async |key: &str| {
            let filter = Filter::builder().name(format!("tag:{key}")).values(self.cluster_name()).build();
            let request = self.aws.autoscaling().describe_auto_scaling_groups().filters(filter).max_records(100);
            request.into_paginator().items().send().try_collect().await
        };
        let describe = async || {
            if self.may_reach_foreign_cluster() {
                // No filter can ask for a tag key that is known only up to its dots.
                let request = self.aws.autoscaling().describe_auto_scaling_groups().max_records(100);
                let mut all = request.into_paginator().items().send().try_collect().await?;
                all.retain(|group| {
                    crate::foreign::belongs_to(self.cluster_name(), &crate::kinds::autoscaling::pairs(group))
                });
                return Ok(all);
            }
            let (mut groups, managed) = futures::try_join!(tagged(CLUSTER_TAG), tagged("eks:cluster-name"))?;
            groups.retain(|group| {
                managed.iter().all(|other| other.auto_scaling_group_name != group.auto_scaling_group_name)
            });
            groups.extend(managed);
            Ok::<_, Error>(groups)
        };
        Ok(self.shared.scaling_groups.get_or_try_init(describe).await?)
    }

    /// Whether Drover keeps objects in the cluster. Those of one that is ending go with it, or stay as they are.
    pub fn keeps_workloads(&self) -> bool {
        self.end.is_none() && !self.spec.is_existing() && !self.spec.is_self_hosted()
    }

    /// A client for the cluster, once it has an API.
    pub async fn kubernetes(&self) -> Result<Option<kube::Client>> {
        let connect = async || match (
            &self.spec.control_plane.kubeconfig_secret,
            self.own_cluster().await?.and_then(ApiServer::of),
        ) {
            (Some(secret), _) => ApiServer::connect_by_secret(self.aws, secret).await.map(Some),
            (_, Some(server)) => server.connect(self.aws, self.owner.stack).await.map(Some),
            (None, None) => Ok(None),
        };
        self.shared.kubernetes.get_or_try_init(connect).await.cloned()
    }

    /// The same, for acting.
    pub async fn require_kubernetes(&self) -> Result<kube::Client> {
        self.kubernetes().await?.ok_or_else(|| Error::passing("the cluster has no API yet"))
    }
}
