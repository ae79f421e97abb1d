//! The tags by which load balancer controllers find a subnet that is not ours.

use drover_cloud::Result;
use drover_spec::Pairs;

use super::ec2;
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

const ROLES: [&str; 2] = ["kubernetes.io/role/internal-elb", "kubernetes.io/role/elb"];

/// It is named by its subnet's ID.
#[derive(Clone, Debug)]
pub struct SubnetTags {
    pub tags: Pairs,
}

fn cluster_tag(owner: Owner) -> String {
    format!("kubernetes.io/cluster/{}", owner.cluster)
}

/// Tells the tags that Drover put on a subnet from the same ones put there by hand.
fn receipt(owner: Owner) -> String {
    format!("drover.dev/tagged-for/{}", owner.cluster)
}

impl SubnetTags {
    pub fn for_discovery(owner: Owner, public: bool) -> Pairs {
        [(ROLES[usize::from(public)].into(), "1".into()), (cluster_tag(owner), "shared".into())].into()
    }

    async fn put(&self, scope: &Scope<'_>, subnet: &str) -> Result<()> {
        let mut set = self.tags.clone();
        set.insert(receipt(scope.owner), scope.owner.stack.name.clone());
        ec2::retag(scope, &[subnet.into()], &TagEdit { set, ..TagEdit::default() }).await
    }
}

impl Kind for SubnetTags {
    const NAME: &'static str = "subnet-tags";
    const TAGGED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let tagged = ec2::filter(&format!("tag:{}", receipt(scope.owner)), [&scope.owner.stack.name]);
        let request = scope.aws.ec2().describe_subnets().filters(tagged);
        let subnets = request.into_paginator().items().send().try_collect().await?;
        let each = subnets.iter().filter_map(|subnet| {
            let id = subnet.subnet_id()?;
            let relevant = Self::for_discovery(scope.owner, scope.spec.network.public_subnets.contains(id));
            let mut tags = ec2::pairs(subnet.tags());
            tags.retain(|key, _| relevant.contains_key(key));
            Some(scope.untagged(id, Self { tags }, ()))
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { tags } = self;
        vec![Field::new("tags", tags)]
    }

    async fn create(&self, scope: &Scope<'_>, subnet: &str, _: &Pairs) -> Result<()> {
        self.put(scope, subnet).await
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        self.put(scope, &live.name).await.map(|()| None)
    }

    // The role tag stays, since other clusters in the subnet may rely on it.
    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let remove = [cluster_tag(scope.owner), receipt(scope.owner)].into();
        ec2::retag(scope, std::slice::from_ref(&live.name), &TagEdit { remove, ..TagEdit::default() }).await
    }
}
