//! The EKS control plane.

use std::collections::BTreeSet;

use aws_sdk_eks::types::{self as sdk, ClusterStatus, VpcConfigRequest};
use drover_cloud::{Error, Result, ResultExt, timestamp};
use drover_spec::{Pairs, Version};
use itertools::Itertools;

use super::{LogGroup, eks, listed};
use crate::{Kind, Live, Owner, Phase, Scope, field::Field, kind::TagEdit};

const LOG_TYPES: [&str; 5] = ["api", "audit", "authenticator", "controllerManager", "scheduler"];

#[derive(Clone, Debug)]
pub struct Cluster {
    pub version: Version,
    pub role: String,
    pub vpc: String,
    pub subnets: BTreeSet<String>,
    pub security_groups: BTreeSet<String>,
    pub private: bool,
    /// Who may reach the public endpoint. Nothing turns it off.
    pub public: Option<BTreeSet<String>>,
    pub logs: BTreeSet<String>,
    pub key: Option<String>,
    pub service_cidr: Option<String>,
    pub ip_family: String,
    pub support_type: String,
    pub deletion_protection: bool,
}

/// What EKS decides as it creates the cluster.
#[derive(Clone, Debug)]
pub struct Endpoints {
    pub endpoint: String,
    pub certificate_authority: String,
    pub issuer: String,
    /// The group that lets the control plane and the nodes reach each other.
    pub security_group: String,
    pub service_cidr: String,
}

impl Endpoints {
    /// Stands in while the cluster does not exist.
    pub fn pending(placeholder: &str) -> Self {
        let text = || placeholder.to_owned();
        Self {
            endpoint: text(),
            certificate_authority: text(),
            issuer: text(),
            security_group: text(),
            service_cidr: text(),
        }
    }

    pub fn of(cluster: &sdk::Cluster) -> Option<Self> {
        let network = cluster.kubernetes_network_config()?;
        Some(Self {
            endpoint: cluster.endpoint()?.into(),
            certificate_authority: cluster.certificate_authority()?.data()?.into(),
            issuer: cluster.identity()?.oidc()?.issuer()?.into(),
            security_group: cluster.resources_vpc_config()?.cluster_security_group_id()?.into(),
            service_cidr: network.service_ipv6_cidr().or(network.service_ipv4_cidr())?.into(),
        })
    }
}

#[derive(Clone, Debug)]
pub struct ClusterExtra {
    pub endpoints: Option<Endpoints>,
    /// What EKS finds in the way of the next version. Read only while an upgrade is wanted.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub blocks: bool,
    pub text: String,
}

impl Cluster {
    pub(crate) fn of(cluster: &sdk::Cluster) -> Result<Self> {
        let incomplete = || Error::passing("EKS described the cluster only in part");
        let vpc = cluster.resources_vpc_config().ok_or_else(incomplete)?;
        let network = cluster.kubernetes_network_config();
        let setups = cluster.logging().map(|logging| logging.cluster_logging()).unwrap_or_default();
        let set = |items: &[String]| items.iter().cloned().collect();
        Ok(Self {
            version: cluster.version().and_then(|version| version.parse().ok()).ok_or_else(incomplete)?,
            role: cluster.role_arn().unwrap_or_default().into(),
            vpc: vpc.vpc_id().unwrap_or_default().into(),
            subnets: set(vpc.subnet_ids()),
            security_groups: set(vpc.security_group_ids()),
            private: vpc.endpoint_private_access,
            public: vpc.endpoint_public_access.then(|| set(vpc.public_access_cidrs())),
            logs: setups
                .iter()
                .filter(|setup| setup.enabled == Some(true))
                .flat_map(|setup| setup.types())
                .map(ToString::to_string)
                .collect(),
            key: cluster.encryption_config().first().and_then(|config| config.provider()?.key_arn.clone()),
            service_cidr: network.and_then(|network| network.service_ipv4_cidr.clone()),
            ip_family: network.and_then(|network| network.ip_family()).map_or("ipv4", sdk::IpFamily::as_str).into(),
            support_type: cluster
                .upgrade_policy()
                .and_then(|policy| policy.support_type())
                .map_or("EXTENDED", sdk::SupportType::as_str)
                .into(),
            deletion_protection: cluster.deletion_protection.unwrap_or_default(),
        })
    }

    fn endpoint_access(&self) -> sdk::builders::VpcConfigRequestBuilder {
        let request = VpcConfigRequest::builder()
            .endpoint_private_access(self.private)
            .endpoint_public_access(self.public.is_some());
        request.set_public_access_cidrs(self.public.clone().and_then(listed))
    }

    fn logging(&self) -> sdk::Logging {
        let setups = [true, false].into_iter().filter_map(|enabled| {
            let types = listed(LOG_TYPES.into_iter().filter(|kind| self.logs.contains(*kind) == enabled).map_into())?;
            Some(sdk::LogSetup::builder().enabled(enabled).set_types(Some(types)).build())
        });
        sdk::Logging::builder().set_cluster_logging(listed(setups)).build()
    }

    fn encryption(&self) -> Option<Vec<sdk::EncryptionConfig>> {
        let provider = sdk::Provider::builder().key_arn(self.key.as_ref()?).build();
        #[allow(deprecated, reason = "older regions still require `resources`")]
        Some(vec![sdk::EncryptionConfig::builder().provider(provider).resources("secrets").build()])
    }

    fn upgrade_policy(&self) -> sdk::UpgradePolicyRequest {
        sdk::UpgradePolicyRequest::builder().support_type(self.support_type.as_str().into()).build()
    }

    /// Starts the first change that is due. EKS takes one update at a time, and one kind of change in each.
    async fn start_update(&self, scope: &Scope<'_>, live: &Self) -> Result<Option<sdk::Update>> {
        let (client, name) = (scope.aws.eks(), scope.cluster_name());
        let config = client.update_cluster_config().name(name);
        // Security groups come before the endpoint, since they may be what lets Drover in afterwards.
        let request = if self.security_groups != live.security_groups {
            let groups = Some(self.security_groups.iter().cloned().collect());
            config.resources_vpc_config(VpcConfigRequest::builder().set_security_group_ids(groups).build())
        } else if (self.private, &self.public) != (live.private, &live.public) {
            config.resources_vpc_config(self.endpoint_access().build())
        } else if self.subnets != live.subnets {
            config
                .resources_vpc_config(VpcConfigRequest::builder().set_subnet_ids(listed(self.subnets.clone())).build())
        } else if self.logs != live.logs {
            config.logging(self.logging())
        } else if self.support_type != live.support_type {
            config.upgrade_policy(self.upgrade_policy())
        } else if self.deletion_protection != live.deletion_protection {
            config.deletion_protection(self.deletion_protection)
        } else if self.key != live.key {
            return Ok(client
                .associate_encryption_config()
                .cluster_name(name)
                .set_encryption_config(self.encryption())
                .send()
                .await?
                .update);
        } else {
            return Ok(client
                .update_cluster_version()
                .name(name)
                .version(self.version.to_string())
                .send()
                .await?
                .update);
        };
        Ok(request.send().await?.update)
    }
}

async fn findings(scope: &Scope<'_>, version: Version) -> Result<Vec<Finding>> {
    use sdk::InsightStatusValue::{Error as Blocks, Warning};
    let filter = sdk::InsightsFilter::builder()
        .categories(sdk::Category::UpgradeReadiness)
        .kubernetes_versions(version.to_string());
    let request = scope.aws.eks().list_insights().cluster_name(scope.cluster_name()).filter(filter.build());
    let insights = request.into_paginator().items().send().try_collect().await?;
    let findings = insights.iter().filter_map(|insight| {
        let verdict = insight.insight_status().filter(|verdict| matches!(verdict.status(), Some(Blocks | Warning)))?;
        Some(Finding {
            blocks: verdict.status() == Some(&Blocks),
            text: eks::reasons(insight.name()?, [verdict.reason()]),
        })
    });
    Ok(findings.collect())
}

impl Kind for Cluster {
    const NAME: &'static str = "cluster";
    type Extra = ClusterExtra;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let Some(cluster) = scope.cluster().await? else { return Ok(Vec::new()) };
        let issues = cluster.health().map(|health| health.issues()).unwrap_or_default();
        let reasons = |summary| eks::reasons(summary, issues.iter().map(|issue| issue.message()));
        let phase = match cluster.status() {
            Some(ClusterStatus::Active) if issues.is_empty() => Phase::Ready,
            Some(ClusterStatus::Active) => Phase::Degraded(reasons("EKS reports a fault")),
            Some(ClusterStatus::Creating | ClusterStatus::Pending) => Phase::Creating,
            Some(ClusterStatus::Deleting) => Phase::Deleting,
            // With an endpoint it once worked and may hold data, so it is never deleted to try again.
            Some(ClusterStatus::Failed) if cluster.endpoint().is_some() => {
                Phase::Stuck(reasons("the cluster has failed"))
            }
            Some(ClusterStatus::Failed) => Phase::CreateFailed {
                reason: reasons("EKS could not create it"),
                at: cluster.created_at().map_or(scope.now, timestamp),
            },
            _ => Phase::Updating,
        };
        let name = scope.cluster_name();
        let phase = eks::follow_update::<Self>(scope, name, phase).await?;
        let state = Self::of(cluster)?;
        let upgrade_wanted = state.version < scope.spec.control_plane.version && phase.takes_changes();
        let findings = if upgrade_wanted { findings(scope, state.version.next()).await? } else { Vec::new() };
        let extra = ClusterExtra { endpoints: Endpoints::of(cluster), findings };
        let live = scope.live(scope.owner.cluster_arn(), eks::pairs(cluster.tags()), state, extra);
        Ok(vec![Live { name: name.into(), phase, ours: live.ours || scope.adopts(&live.tags), ..live }])
    }

    fn fields(&self) -> Vec<Field> {
        let Self {
            version,
            role,
            vpc,
            subnets,
            security_groups,
            private,
            public,
            logs,
            key,
            service_cidr,
            ip_family,
            support_type,
            deletion_protection,
        } = self;
        vec![
            Field::new("version", version),
            Field::fixed("controlPlane.roleARN", role),
            Field::fixed("network.vpcId", vpc),
            Field::new("subnets", subnets),
            Field::new("securityGroups", security_groups),
            Field::new("privateEndpoint", private),
            Field::new("publicEndpoint", public),
            Field::new("logs", logs),
            Field::fixed("controlPlane.secretsEncryption", key).once_set(),
            Field::fixed("controlPlane.serviceIPv4CIDR", service_cidr),
            Field::fixed("controlPlane.ipFamily", ip_family),
            Field::new("supportType", support_type),
            Field::new("deletionProtection", deletion_protection),
        ]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        let lists = self.subnets.iter().chain(&self.security_groups).chain(&self.key);
        lists.chain([&self.role, &self.vpc, &LogGroup::arn(owner)]).cloned().collect()
    }

    fn expected_id(owner: Owner, _: &str) -> Option<String> {
        Some(owner.cluster_arn())
    }

    fn is_usable(phase: &Phase, _: bool) -> bool {
        phase.is_standing()
    }

    async fn create(&self, scope: &Scope<'_>, name: &str, tags: &Pairs) -> Result<()> {
        let vpc = self
            .endpoint_access()
            .set_subnet_ids(listed(self.subnets.clone()))
            .set_security_group_ids(listed(self.security_groups.clone()));
        let network = sdk::KubernetesNetworkConfigRequest::builder().ip_family(self.ip_family.as_str().into());
        // Access is by entries that the plan shows. Only whole accounts need `aws-auth`, which cannot be turned on later.
        let mode = if scope.spec.access.accounts.is_empty() {
            sdk::AuthenticationMode::Api
        } else {
            sdk::AuthenticationMode::ApiAndConfigMap
        };
        let access = sdk::CreateAccessConfigRequest::builder().authentication_mode(mode);
        (scope.aws.eks().create_cluster().name(name).version(self.version.to_string()).role_arn(&self.role))
            .resources_vpc_config(vpc.build())
            .kubernetes_network_config(network.set_service_ipv4_cidr(self.service_cidr.clone()).build())
            .access_config(access.bootstrap_cluster_creator_admin_permissions(false).build())
            .bootstrap_self_managed_addons(false)
            .logging(self.logging())
            .set_encryption_config(self.encryption())
            .upgrade_policy(self.upgrade_policy())
            .deletion_protection(self.deletion_protection)
            .set_tags(eks::map(tags))
            .send()
            .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let already_so = |error: &Error| {
            ["No changes needed", "already at the desired configuration"]
                .iter()
                .any(|words| error.says("InvalidParameterException", words))
        };
        Ok(self.start_update(scope, &live.state).await.unless(already_so)?.flatten().and_then(|update| update.id))
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        eks::retag(scope, &live.id, edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.eks().delete_cluster().name(&live.name).send().await?;
        Ok(())
    }
}
