//! What goes into a launch template.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{self as sdk, ResourceType};
use base64::prelude::{BASE64_STANDARD, Engine};
use drover_spec::{AdditionalVolume, GroupKind, NetworkInterface, NodeGroup, Pairs};
use serde_json::{Value, json};

use crate::{
    brought::OwnImage,
    image::ImageKind,
    kinds::{ec2, listed},
    owner::{digest, to_json},
};

pub const IMAGE: &str = "image";
pub const IMAGE_SOURCE: &str = "imageSource";
pub const SECTIONS: [&str; 8] = [IMAGE, IMAGE_SOURCE, "userData", "disks", "network", "profile", "machine", "capacity"];

#[derive(Clone, Debug)]
pub struct Content {
    pub group: NodeGroup,
    /// Nothing where EKS supplies it.
    pub image: Option<String>,
    /// Which of AWS's images it is.
    pub image_source: Option<ImageKind>,
    /// Which image it is, if the spec of an `ec2` cluster chose it.
    pub own_image: Option<OwnImage>,
    pub user_data: Option<String>,
    pub security_groups: BTreeSet<String>,
    pub instance_profile: Option<String>,
    pub subnets: BTreeSet<String>,
    pub ipv6: bool,
    /// Instances get the rest of their tags from their Auto Scaling group, where they can change.
    pub ownership: Pairs,
    /// Tags for disks and interfaces. They count for no digest, so new ones wait for the next version.
    pub tags: Pairs,
}

impl Content {
    /// Everything that makes one node differ from another, in the order of `SECTIONS`.
    pub fn sections(&self) -> Vec<(&'static str, Value)> {
        let group = &self.group;
        let machine = json!({
            "keyName": group.ssh.as_ref().map(|ssh| &ssh.public_key_name),
            "ebsOptimized": group.ebs_optimized.map(|on| on.to_string()),
            "detailedMonitoring": group.enable_detailed_monitoring,
            "metadata": group.metadata_options,
            "capacityReservation": group.capacity_reservation,
            "cpuOptions": group.cpu_options,
            "cpuCredits": group.cpu_credits,
            "enclave": group.enclave_enabled,
            "placement": group.placement,
            "licenses": group.license_arns,
            "kernel": group.kernel_id,
            "ramDisk": group.ram_disk_id,
            "terminationLock": group.disable_api_termination,
        });
        let public_addresses: Vec<_> =
            group.network_interfaces.iter().map(|interface| interface.associate_public_ip_address).collect();
        // These are not in the template, but a new version is what marks an `asg` group's nodes as outdated.
        let capacity = (group.kind == GroupKind::Asg).then(|| {
            json!({ "instanceTypes": BTreeSet::from_iter(&group.instance_types), "spot": group.spot, "subnets": self.subnets })
        });
        let values = [
            to_json(&self.image),
            to_json(
                &self
                    .image_source
                    .map(ImageKind::id_parameter)
                    .or_else(|| Some(self.own_image.as_ref()?.source.clone())),
            ),
            to_json(&self.user_data.as_ref().map(|text| format!("(hidden, {})", digest(text)))),
            json!({ "volumes": self.volumes(), "encrypted": group.volume_encrypted, "key": group.volume_kms_key_id }),
            json!({ "securityGroups": self.security_groups, "interfaces": group.network_interfaces, "publicAddresses": public_addresses }),
            to_json(&self.instance_profile),
            machine,
            to_json(&capacity),
        ];
        SECTIONS.into_iter().zip(values).collect()
    }

    /// The image's own devices, the last as the group sizes it, and then the additional ones.
    fn volumes(&self) -> Vec<AdditionalVolume> {
        let group = &self.group;
        let named = |device: &&str| AdditionalVolume { volume_name: (*device).into(), ..AdditionalVolume::default() };
        let root = self.own_image.as_ref().map(|image| [image.root_device.as_str()]);
        let devices = root.as_ref().map_or(group.ami_family.own_devices(), |root| root.as_slice());
        let mut volumes: Vec<_> = devices.iter().map(named).collect();
        if let Some(data) = volumes.last_mut() {
            (data.volume_size, data.volume_type) = (Some(group.volume_size), group.volume_type);
            (data.volume_iops, data.volume_throughput) = (group.volume_iops, group.volume_throughput);
        }
        volumes.extend(group.additional_volumes.iter().cloned());
        volumes
    }

    fn device(&self, volume: AdditionalVolume) -> sdk::LaunchTemplateBlockDeviceMappingRequest {
        let device = sdk::LaunchTemplateBlockDeviceMappingRequest::builder().device_name(volume.volume_name);
        if volume.no_device || volume.virtual_name.is_some() {
            return device
                .set_no_device(volume.no_device.then(String::new))
                .set_virtual_name(volume.virtual_name)
                .build();
        }
        let ebs = sdk::LaunchTemplateEbsBlockDeviceRequest::builder()
            .set_volume_size(volume.volume_size.map(Into::into))
            .volume_type(volume.volume_type.to_string().as_str().into())
            .set_iops(volume.volume_iops)
            .set_throughput(volume.volume_throughput)
            .set_snapshot_id(volume.snapshot_id)
            .delete_on_termination(!volume.keep_on_termination)
            // An explicit `false` fails on an encrypted snapshot.
            .set_encrypted(self.group.volume_encrypted.then_some(true))
            .set_kms_key_id(self.group.volume_kms_key_id.clone());
        device.ebs(ebs.build()).build()
    }

    fn interface(
        &self,
        position: usize,
        interface: &NetworkInterface,
    ) -> sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest {
        // Devices are numbered for each card, from 1 on all but the first.
        let card = interface.network_card_index.unwrap_or(0);
        let earlier = self.group.network_interfaces[..position]
            .iter()
            .filter(|other| other.network_card_index.unwrap_or(0) == card);
        sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest::builder()
            .device_index(earlier.count() as i32 + i32::from(card > 0))
            .set_network_card_index(interface.network_card_index.map(Into::into))
            .set_description(interface.description.clone())
            .set_interface_type(interface.efa.then(|| "efa".into()))
            .set_associate_public_ip_address(interface.associate_public_ip_address)
            .set_associate_carrier_ip_address(interface.associate_carrier_ip_address)
            .set_secondary_private_ip_address_count(interface.ipv4_address_count.map(Into::into))
            .set_ipv6_address_count(interface.ipv6_address_count.map(Into::into))
            .set_groups(listed(self.security_groups.union(&interface.security_group_ids).cloned()))
            .delete_on_termination(true)
            .build()
    }

    pub fn request(&self) -> sdk::RequestLaunchTemplateData {
        let group = &self.group;
        let interfaces =
            listed(group.network_interfaces.iter().enumerate().map(|(position, one)| self.interface(position, one)));
        let metadata = sdk::LaunchTemplateInstanceMetadataOptionsRequest::builder()
            .http_endpoint("enabled".into())
            .http_tokens(if group.metadata_options.require_tokens { "required" } else { "optional" }.into())
            .http_put_response_hop_limit(group.metadata_options.hop_limit.into())
            .set_http_protocol_ipv6((group.metadata_options.ipv6 || self.ipv6).then(|| "enabled".into()));
        let reservation = group.capacity_reservation.clone().map(|reservation| {
            let target = sdk::CapacityReservationTarget::builder()
                .set_capacity_reservation_id(reservation.id)
                .set_capacity_reservation_resource_group_arn(reservation.resource_group_arn);
            sdk::LaunchTemplateCapacityReservationSpecificationRequest::builder()
                .set_capacity_reservation_preference(
                    reservation.preference.map(|word| word.to_string().as_str().into()),
                )
                .set_capacity_reservation_target(reservation.preference.is_none().then(|| target.build()))
                .build()
        });
        let placement = group.placement.clone().map(|placement| {
            (sdk::LaunchTemplatePlacementRequest::builder().set_group_name(placement.group_name))
                .set_partition_number(placement.partition_number.map(Into::into))
                .set_tenancy(placement.tenancy.map(|word| word.to_string().as_str().into()))
                .set_host_resource_group_arn(placement.host_resource_group_arn)
                .build()
        });
        let cpu = group.cpu_options.as_ref().map(|cpu| {
            sdk::LaunchTemplateCpuOptionsRequest::builder()
                .core_count(cpu.core_count.into())
                .threads_per_core(cpu.threads_per_core.into())
                .build()
        });
        let licenses = group.license_arns.iter().map(|arn| {
            sdk::LaunchTemplateLicenseConfigurationRequest::builder().license_configuration_arn(arn).build()
        });
        let all_tags = self.tags.clone().into_iter().chain(self.ownership.clone()).collect();
        let tagged = [
            (ResourceType::Instance, &self.ownership),
            (ResourceType::Volume, &all_tags),
            (ResourceType::NetworkInterface, &all_tags),
        ]
        .map(|(kind, tags)| {
            sdk::LaunchTemplateTagSpecificationRequest::builder().resource_type(kind).set_tags(ec2::tags(tags)).build()
        });

        sdk::RequestLaunchTemplateData::builder()
            .set_image_id(self.image.clone())
            .set_user_data(self.user_data.as_ref().map(|text| BASE64_STANDARD.encode(text)))
            .set_iam_instance_profile(
                self.instance_profile
                    .as_ref()
                    .map(|arn| sdk::LaunchTemplateIamInstanceProfileSpecificationRequest::builder().arn(arn).build()),
            )
            .set_block_device_mappings(listed(self.volumes().into_iter().map(|volume| self.device(volume))))
            // Security groups go on the instance or on its interfaces, never both.
            .set_security_group_ids(listed(self.security_groups.clone()).filter(|_| interfaces.is_none()))
            .set_network_interfaces(interfaces)
            .set_key_name(group.ssh.as_ref().map(|ssh| ssh.public_key_name.clone()))
            .set_ebs_optimized(group.ebs_optimized)
            .monitoring(
                sdk::LaunchTemplatesMonitoringRequest::builder().enabled(group.enable_detailed_monitoring).build(),
            )
            .metadata_options(metadata.build())
            .set_capacity_reservation_specification(reservation)
            .set_cpu_options(cpu)
            .set_credit_specification(
                group
                    .cpu_credits
                    .map(|word| sdk::CreditSpecificationRequest::builder().cpu_credits(word.to_string()).build()),
            )
            .set_enclave_options(
                group
                    .enclave_enabled
                    .then(|| sdk::LaunchTemplateEnclaveOptionsRequest::builder().enabled(true).build()),
            )
            .set_placement(placement)
            .set_license_specifications(listed(licenses))
            .set_kernel_id(group.kernel_id.clone())
            .set_ram_disk_id(group.ram_disk_id.clone())
            .set_disable_api_termination(group.disable_api_termination.then_some(true))
            .set_tag_specifications(listed(tagged))
            .build()
    }
}
