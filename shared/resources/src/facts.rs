//! What the planner must know about things that Drover does not own.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{ArchitectureType, InstanceTypeInfo};
use drover_cloud::{Error, Result, ResultExt};
use drover_spec::{GroupKind, NodeGroup, Version};
use futures::future::try_join_all;

use crate::{
    Scope,
    brought::Brought,
    foreign::{self, ForeignGroup},
    image::{Accelerator, Hardware, ImageKind},
    kinds::ec2::filter,
};

/// Whatever is missing from a map does not exist in AWS.
#[derive(Debug, Default)]
pub struct Facts {
    pub subnets: BTreeMap<String, SubnetFacts>,
    pub hardware: BTreeMap<String, Hardware>,
    /// Public SSM parameters about images.
    pub parameters: BTreeMap<String, String>,
    /// The versions of each add-on that suit the control plane as it is now.
    pub addons: BTreeMap<String, AddonVersions>,
    /// The VPC that Drover's functions run in.
    pub function_vpc: Option<String>,
    /// The groups of an `existing` cluster.
    pub foreign_groups: Vec<ForeignGroup>,
    /// For each group of an `ec2` cluster.
    pub brought: BTreeMap<String, Brought>,
}

#[derive(Clone, Debug, Default)]
pub struct SubnetFacts {
    pub vpc: String,
    pub zone: String,
    pub zone_id: String,
    pub free_addresses: i32,
    pub assigns_public_addresses: bool,
    pub has_ipv6: bool,
    pub assigns_ipv6: bool,
}

#[derive(Clone, Debug, Default)]
pub struct AddonVersions {
    /// Newest first.
    pub all: Vec<String>,
    pub default: Option<String>,
}

impl Facts {
    pub async fn gather(scope: &Scope<'_>) -> Result<Self> {
        if scope.end.is_some() {
            return Ok(Self::default());
        }
        let addons = async {
            let (addons, version) = (scope.spec.all_addons(), scope.version().await?);
            let each = addons.into_iter().map(async |addon| {
                let versions = addon_versions(scope, &addon.name, version).await?;
                Ok::<_, Error>(versions.map(|versions| (addon.name, versions)))
            });
            Ok(try_join_all(each).await?.into_iter().flatten().collect())
        };
        let ((hardware, parameters), subnets, addons, function_vpc, foreign_groups, brought) = futures::try_join!(
            machines(scope),
            subnets(scope),
            addons,
            function_vpc(scope),
            foreign::groups(scope),
            Brought::gather(scope)
        )?;
        Ok(Self { subnets, hardware, parameters, addons, function_vpc, foreign_groups, brought })
    }

    pub fn image_kind(&self, group: &NodeGroup, version: Version) -> ImageKind {
        let all = || group.instance_types.iter().filter_map(|name| self.hardware.get(name));
        // An image with drivers also boots without the accelerator, but not the other way round.
        let hardware = Hardware { arm: all().any(|one| one.arm), accelerator: all().find_map(|one| one.accelerator) };
        ImageKind { system: group.ami_family.system(), hardware, version }
    }
}

async fn subnets(scope: &Scope<'_>) -> Result<BTreeMap<String, SubnetFacts>> {
    let spec = scope.spec;
    let lists = [&spec.network.private_subnets, &spec.network.public_subnets, &spec.control_plane.subnets];
    let mut ids: BTreeSet<&String> =
        lists.into_iter().chain(spec.node_groups.iter().map(|group| &group.subnets)).flatten().collect();
    ids.extend(
        scope
            .cluster()
            .await?
            .and_then(|cluster| cluster.resources_vpc_config())
            .into_iter()
            .flat_map(|vpc| vpc.subnet_ids()),
    );
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    // A filter leaves out an unknown ID, where a list of IDs would fail the call.
    let request = scope.aws.ec2().describe_subnets().filters(filter("subnet-id", ids));
    let subnets = request.into_paginator().items().send().try_collect().await?;
    let facts = subnets.into_iter().map(|subnet| {
        let facts = SubnetFacts {
            has_ipv6: !subnet.ipv6_cidr_block_association_set().is_empty(),
            assigns_ipv6: subnet.assign_ipv6_address_on_creation.unwrap_or_default(),
            vpc: subnet.vpc_id.unwrap_or_default(),
            zone: subnet.availability_zone.unwrap_or_default(),
            zone_id: subnet.availability_zone_id.unwrap_or_default(),
            free_addresses: subnet.available_ip_address_count.unwrap_or_default(),
            assigns_public_addresses: subnet.map_public_ip_on_launch.unwrap_or_default(),
        };
        (subnet.subnet_id.unwrap_or_default(), facts)
    });
    Ok(facts.collect())
}

/// The instance types, and the newest images for the groups that may need one.
async fn machines(scope: &Scope<'_>) -> Result<(BTreeMap<String, Hardware>, BTreeMap<String, String>)> {
    let groups = scope.spec.groups();
    let names: BTreeSet<&String> = groups.iter().flat_map(|group| &group.instance_types).collect();
    if names.is_empty() {
        return Ok(Default::default());
    }
    let request = scope.aws.ec2().describe_instance_types().filters(filter("instance-type", names));
    let types = request.into_paginator().items().send().try_collect().await?;
    let hardware = types.iter().filter_map(|info| Some((info.instance_type()?.to_string(), hardware(info)))).collect();

    let (facts, version) = (Facts { hardware, ..Facts::default() }, scope.version().await?);
    let needed = groups.iter().filter(|group| group.ami.is_none() && group.image.is_none()).filter_map(|group| {
        match group.kind {
            GroupKind::Asg => Some(facts.image_kind(group, version).id_parameter()),
            GroupKind::Managed => {
                facts.image_kind(group, version).release_parameter().filter(|_| group.follow_latest_image)
            }
        }
    });
    let read = needed.collect::<BTreeSet<_>>().into_iter().map(async |name| {
        let reply = scope.aws.ssm().get_parameter().name(&name).send().await.found()?;
        Ok::<_, Error>(reply.and_then(|reply| Some((name, reply.parameter?.value?))))
    });
    let parameters = try_join_all(read).await?.into_iter().flatten().collect();
    Ok((facts.hardware, parameters))
}

fn hardware(info: &InstanceTypeInfo) -> Hardware {
    let gpus = info.gpu_info().map(|gpus| gpus.gpus()).unwrap_or_default();
    let nvidia = gpus.iter().any(|gpu| gpu.manufacturer() == Some("NVIDIA")).then_some(Accelerator::Nvidia);
    let neuron =
        (info.neuron_info().is_some() || info.inference_accelerator_info().is_some()).then_some(Accelerator::Neuron);
    let arm = info.processor_info().is_some_and(|cpu| cpu.supported_architectures().contains(&ArchitectureType::Arm64));
    Hardware { arm, accelerator: nvidia.or(neuron) }
}

pub async fn addon_versions(scope: &Scope<'_>, name: &str, version: Version) -> Result<Option<AddonVersions>> {
    let request = scope.aws.eks().describe_addon_versions().addon_name(name).kubernetes_version(version.to_string());
    let addons = request.into_paginator().items().send().try_collect().await.found()?.unwrap_or_default();
    let offered = || addons.iter().flat_map(|addon| addon.addon_versions());
    let mut all: Vec<String> = offered().filter_map(|info| info.addon_version.clone()).collect();
    all.sort_by_cached_key(|version| std::cmp::Reverse(numbers(version)));
    let default = offered().find(|info| info.compatibilities().iter().any(|with| with.default_version()));
    Ok((!all.is_empty()).then(|| AddonVersions { default: default.and_then(|info| info.addon_version.clone()), all }))
}

/// The numbers in an add-on's version, which order it.
pub fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

async fn function_vpc(scope: &Scope<'_>) -> Result<Option<String>> {
    let group = &scope.owner.stack.security_group;
    if group.is_empty() {
        return Ok(None);
    }
    let reply = scope.aws.ec2().describe_security_groups().group_ids(group).send().await?;
    Ok(reply.security_groups().first().and_then(|group| group.vpc_id.clone()))
}
