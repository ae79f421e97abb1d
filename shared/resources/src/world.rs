//! Everything that a plan rests on, as it is now.

use std::time::Duration;

use drover_cloud::{Class, Error, Result};
use futures::FutureExt;

use crate::{Kind, Live, Scope, facts::Facts, kinds, workloads::Sources};

/// The live resources of one kind.
#[derive(Debug)]
pub enum Seen<K: Kind> {
    Read(Vec<Live<K>>),
    /// Kubernetes was out of reach. That must not stop the steps in AWS which could cure it.
    Failed(Error),
    /// The caller has no access to Kubernetes.
    Skipped,
}

impl<K: Kind> Default for Seen<K> {
    fn default() -> Self {
        Self::Read(Vec::new())
    }
}

impl<K: Kind> Seen<K> {
    async fn observe(scope: &Scope<'_>) -> Result<Self> {
        if !K::IN_CLUSTER {
            // What was listed a moment ago can be gone, or not yet known, when it is described.
            let raced =
                |error: Error| if error.is_not_found() { Error { class: Class::Passing, ..error } } else { error };
            return K::observe(scope).await.map(Self::Read).map_err(raced);
        }
        if !scope.reads_kubernetes {
            return Ok(K::remembered(scope).map_or(Self::Skipped, Self::Read));
        }
        let read = tokio::time::timeout(Duration::from_secs(30), K::observe(scope)).await;
        Ok(read
            .unwrap_or_else(|_| Err(Error::passing("Kubernetes did not answer")))
            .map_or_else(Self::Failed, Self::Read))
    }

    pub fn all(&self) -> &[Live<K>] {
        if let Self::Read(all) = self { all } else { &[] }
    }
}

pub trait Has<K: Kind> {
    fn seen(&self) -> &Seen<K>;
}

/// Something to do for each kind.
pub trait Visit {
    fn visit<K: Kind>(&mut self, seen: &Seen<K>);
}

macro_rules! world {
    ($($field:ident: $kind:ident,)*) => {
        #[derive(Debug, Default)]
        pub struct World {
            pub facts: Facts,
            pub sources: Sources,
            $(pub $field: Seen<kinds::$kind>,)*
        }

        impl World {
            /// The name of every kind.
            pub const KINDS: &[&str] = &[$(kinds::$kind::NAME,)*];

            /// Reads every kind at once.
            pub async fn observe(scope: &Scope<'_>) -> Result<Self> {
                // First, since a resource that was read before its update ended would be updated again.
                scope.updates().await?;
                let (facts, sources, $($field,)*) =
                    futures::try_join!(Facts::gather(scope).boxed_local(), Sources::gather(scope).boxed_local(), $(Seen::<kinds::$kind>::observe(scope).boxed_local(),)*)?;
                Ok(Self { facts, sources, $($field,)* })
            }

            pub(crate) fn each_kind(&self, visitor: &mut impl Visit) {
                $(visitor.visit(&self.$field);)*
            }
        }

        $(impl Has<kinds::$kind> for World {
            fn seen(&self) -> &Seen<kinds::$kind> {
                &self.$field
            }
        })*
    };
}

// The list of kinds. Plans show deletions in this order.
world! {
    bundles: Bundle,
    role_annotations: RoleAnnotation,
    account_maps: AccountMap,
    exposures: Exposure,
    disruption_budgets: DisruptionBudget,
    balancers: Balancer,
    function_rights: FunctionRights,
    hooks: Hooks,
    group_tags: GroupTags,
    scaling_groups: ScalingGroup,
    managed_groups: ManagedGroup,
    launch_templates: LaunchTemplate,
    api_names: ApiName,
    api_balancers: ApiBalancer,
    api_targets: ApiTargets,
    addons: Addon,
    pod_identities: PodIdentity,
    access_entries: AccessEntry,
    authentication: Authentication,
    oidc_providers: OidcProvider,
    stray_interfaces: StrayInterface,
    clusters: Cluster,
    cluster_group_tags: ClusterGroupTags,
    security_groups: SecurityGroup,
    subnet_tags: SubnetTags,
    s3_endpoints: S3Endpoint,
    route_tables: RouteTable,
    nat_gateways: NatGateway,
    elastic_addresses: ElasticAddress,
    internet_gateways: InternetGateway,
    subnets: Subnet,
    vpcs: Vpc,
    instance_profiles: InstanceProfile,
    roles: Role,
    log_groups: LogGroup,
    keys: Key,
}

impl World {
    /// The live resources of a kind that the cluster owns.
    pub fn ours<K: Kind>(&self) -> impl Iterator<Item = &Live<K>>
    where
        Self: Has<K>,
    {
        self.seen().all().iter().filter(|live| live.ours)
    }

    pub fn find<K: Kind>(&self, name: &str) -> Option<&Live<K>>
    where
        Self: Has<K>,
    {
        self.seen().all().iter().filter(|live| live.name == name).max_by_key(|live| live.ours)
    }

    pub fn count<K: Kind>(&self, name: &str) -> usize
    where
        Self: Has<K>,
    {
        self.ours::<K>().filter(|live| live.name == name).count()
    }

    pub fn cluster(&self) -> Option<&Live<kinds::Cluster>> {
        self.ours().next()
    }
}
