//! Rules for node groups.

use super::Findings;
use crate::{AdditionalVolume, GroupKind, NodeGroup, Spec, System, VolumeType};

const MAX_GROUPS: usize = 100;
/// EKS's default quota.
const MAX_MANAGED_GROUPS: usize = 30;

pub fn check(spec: &Spec, findings: &mut Findings) {
    let count = |group: &NodeGroup| {
        let times = |on: bool, count: usize| if on { count } else { 1 };
        times(group.per_zone, group.availability_zones.len())
            * times(group.per_instance_type, group.instance_types.len())
    };
    let total: usize = spec.node_groups.iter().map(count).sum();
    if total > MAX_GROUPS {
        return findings.refuse(true, "nodeGroups", format!("there are {total} groups, and the limit is {MAX_GROUPS}"));
    }
    let managed: usize = spec.node_groups.iter().filter(|group| group.kind == GroupKind::Managed).map(count).sum();
    let message = format!("there are {managed} managed groups, and EKS allows {MAX_MANAGED_GROUPS}");
    findings.refuse(managed > MAX_MANAGED_GROUPS, "nodeGroups", message);

    let mut names = Vec::new();
    for (index, group) in spec.node_groups.iter().enumerate() {
        let path = format!("nodeGroups[{index}]");
        for name in group.fan_out().into_iter().map(|group| group.name) {
            findings.refuse(name.len() > 63, format!("{path}.name"), format!("`{name}` is longer than 63 characters"));
            // Role names, which hold the group's, ignore case.
            names.push((index, name.to_lowercase()));
        }
        findings.labels_and_taints(&path, group);
        findings.tags(&format!("{path}.tags"), &group.tags);
        findings.security_groups(&format!("{path}.securityGroups"), &group.security_groups);
        findings.policies(&path, &group.iam, group.role_arn.as_ref());
        findings.unique(&format!("{path}.instanceTypes"), group.instance_types.iter().enumerate());
        let mut refuse =
            |broken: bool, key: &str, message: &str| findings.refuse(broken, format!("{path}.{key}"), message);
        sizes(group, &mut refuse);
        placement(spec, group, &mut refuse);
        boot(group, &mut refuse);
        disks(group, &mut refuse);
        kinds(group, &mut refuse);
    }
    findings.unique("nodeGroups", names);
    for (index, group) in spec.node_groups.iter().enumerate().filter(|(_, group)| group.role_arn.is_some()) {
        let sort = |group: &NodeGroup| (group.kind, group.ami_family.is_windows());
        let shared = spec.node_groups[..index]
            .iter()
            .any(|other| other.role_arn == group.role_arn && sort(other) != sort(group));
        let message = "one role cannot serve both managed and `asg` groups, or both Linux and Windows";
        findings.refuse(shared, format!("nodeGroups[{index}].roleARN"), message);
    }
    let windows_only =
        !spec.node_groups.is_empty() && spec.node_groups.iter().all(|group| group.ami_family.is_windows());
    findings.refuse(windows_only, "nodeGroups", "CoreDNS needs a Linux group beside the Windows ones");
}

/// Reports a message at a key of the group, if a rule is broken.
type Refuse<'a> = dyn FnMut(bool, &str, &str) + 'a;

fn sizes(group: &NodeGroup, refuse: &mut Refuse) {
    let (min, max) = (group.min_size, group.max_size);
    refuse(min > max, "minSize", &format!("`minSize` {min} is above `maxSize` {max}"));
    for (key, size) in [("initialSize", group.initial_size), ("size", group.size)] {
        let outside = size.is_some_and(|size| min <= max && !(min..=max).contains(&size));
        refuse(outside, key, &format!("`{key}` is not between `minSize` {min} and `maxSize` {max}"));
    }
    refuse(group.size.is_some() && group.initial_size.is_some(), "initialSize", "`size` already sets the first size");
    let too_short = group.max_lifetime.is_some_and(|lifetime| lifetime.0.as_hours() < 1);
    refuse(too_short, "maxLifetime", "the shortest lifetime is `1h`");
    refuse(group.rotation.force && group.max_lifetime.is_none(), "rotation.force", "`force` needs `maxLifetime`");
    let too_long = group.drain.termination_timeout.0 > jiff::SignedDuration::from_hours(48);
    refuse(too_long, "drain.terminationTimeout", "Auto Scaling holds an instance for at most `48h`");
}

fn placement(spec: &Spec, group: &NodeGroup, refuse: &mut Refuse) {
    let network = &spec.network;
    refuse(group.per_zone && group.availability_zones.is_empty(), "perZone", "`perZone` needs `availabilityZones`");
    if network.cidr.is_some() {
        refuse(!group.subnets.is_empty(), "subnets", "subnets can be named only in an existing VPC");
        for zone in group.availability_zones.iter().filter(|zone| !network.availability_zones.contains(zone)) {
            refuse(true, "availabilityZones", &format!("`{zone}` is not in `network.availabilityZones`"));
        }
    } else if group.subnets.is_empty() && network.private_subnets.len() + network.public_subnets.len() > 0 {
        let (key, subnets) = if group.private_networking {
            ("privateSubnets", &network.private_subnets)
        } else {
            ("publicSubnets", &network.public_subnets)
        };
        refuse(subnets.is_empty(), "privateNetworking", &format!("the group has no subnets: `network.{key}` is empty"));
    }
    let no_source =
        group.ssh.as_ref().is_some_and(|ssh| ssh.source_cidrs.is_empty() && ssh.source_security_group_ids.is_empty());
    let unguarded = group.security_groups == Default::default() && network.node_security_groups == Default::default();
    refuse(
        unguarded && !group.attach_cluster_security_group,
        "attachClusterSecurityGroup",
        "the nodes would have no security group",
    );
    refuse(no_source, "ssh", "name who may connect, in `sourceSecurityGroupIds` or `sourceCIDRs`");
    let public = group.network_interfaces.iter().any(|interface| interface.associate_public_ip_address == Some(true));
    refuse(
        public && group.network_interfaces.len() > 1,
        "networkInterfaces",
        "EC2 gives a public address only to a lone interface",
    );
    if let Some(reservation) = &group.capacity_reservation {
        let given =
            [reservation.preference.is_some(), reservation.id.is_some(), reservation.resource_group_arn.is_some()];
        refuse(
            given.iter().filter(|given| **given).count() != 1,
            "capacityReservation",
            "give one of `preference`, `id` and `resourceGroupARN`",
        );
    }
}

fn boot(group: &NodeGroup, refuse: &mut Refuse) {
    let system = group.ami_family.system();
    let pins = [group.ami.is_some(), group.release_version.is_some(), group.follow_latest_image];
    let key = if group.ami.is_some() { "ami" } else { "releaseVersion" };
    refuse(
        pins.iter().filter(|pin| **pin).count() > 1,
        key,
        "give one of `ami`, `releaseVersion` and `followLatestImage`",
    );

    let bottlerocket = system == System::Bottlerocket;
    let message = "Bottlerocket has no shell; use `bootstrap-containers` in `bottlerocketSettings`";
    refuse(bottlerocket && !group.pre_bootstrap_commands.is_empty(), "preBootstrapCommands", message);
    refuse(bottlerocket && !group.post_bootstrap_commands.is_empty(), "postBootstrapCommands", message);
    refuse(
        !bottlerocket && group.bottlerocket_settings.is_some(),
        "bottlerocketSettings",
        "it needs `amiFamily: Bottlerocket`",
    );
    if let Some(config) = &group.kubelet_extra_config {
        refuse(system != System::AmazonLinux, "kubeletExtraConfig", "it needs `amiFamily: AmazonLinux2023`");
        refuse(config.contains_key("maxPods"), "kubeletExtraConfig.maxPods", "use `maxPodsPerNode`");
    }

    if let Some(template) = &group.user_data_template {
        let mut refuse = |broken, message| refuse(broken, "userDataTemplate", message);
        refuse(group.eks_bootstraps(), "EKS writes this group's user data; set `ami` or `type: asg`");
        refuse(bottlerocket, "Bottlerocket's user data is its settings; use `bottlerocketSettings`");
        refuse(!template.contains("{{kubeletFlags}}"), "it needs `{{kubeletFlags}}`, which carries labels and taints");
        let commands = group.pre_bootstrap_commands.len() + group.post_bootstrap_commands.len();
        let others = commands > 0 || group.kubelet_extra_config.is_some() || group.max_pods_per_node.is_some();
        refuse(others, "it replaces bootstrap commands, `kubeletExtraConfig` and `maxPodsPerNode`; move them into it");
    }

    let stock_windows = group.ami_family.is_windows() && group.eks_bootstraps();
    let message = "EKS runs the bootstrap of a managed Windows group, last and with its own settings; use `type: asg`";
    refuse(stock_windows && !group.post_bootstrap_commands.is_empty(), "postBootstrapCommands", message);
    refuse(stock_windows && group.max_pods_per_node.is_some(), "maxPodsPerNode", message);
    refuse(
        stock_windows && group.follow_latest_image,
        "followLatestImage",
        "AWS publishes no release of it to follow; use `type: asg`",
    );
    let ends_early = |commands: &[String]| {
        group.ami_family.is_windows() && commands.iter().any(|command| command.to_lowercase().contains("</powershell>"))
    };
    refuse(
        ends_early(&group.pre_bootstrap_commands),
        "preBootstrapCommands",
        "`</powershell>` would end the user data",
    );
    refuse(
        ends_early(&group.post_bootstrap_commands),
        "postBootstrapCommands",
        "`</powershell>` would end the user data",
    );
    let managed_custom_windows =
        group.ami_family.is_windows() && group.kind == GroupKind::Managed && group.ami.is_some();
    refuse(managed_custom_windows, "ami", "EKS would map a managed group with its own image as Linux; use `type: asg`");
}

fn disks(group: &NodeGroup, refuse: &mut Refuse) {
    let mut performance = |prefix: &str, kind: VolumeType, iops: Option<i32>, throughput: Option<i32>| {
        let provisioned = matches!(kind, VolumeType::Io1 | VolumeType::Io2);
        let key = format!("{prefix}volumeIOPS");
        refuse(provisioned && iops.is_none(), &key, &format!("`{kind}` needs `volumeIOPS`"));
        refuse(
            !provisioned && kind != VolumeType::Gp3 && iops.is_some(),
            &key,
            &format!("`{kind}` takes no `volumeIOPS`"),
        );
        let message = format!("`{kind}` takes no `volumeThroughput`");
        refuse(kind != VolumeType::Gp3 && throughput.is_some(), &format!("{prefix}volumeThroughput"), &message);
    };
    performance("", group.volume_type, group.volume_iops, group.volume_throughput);
    for (index, volume) in group.additional_volumes.iter().enumerate() {
        performance(
            &format!("additionalVolumes[{index}]."),
            volume.volume_type,
            volume.volume_iops,
            volume.volume_throughput,
        );
    }
    refuse(
        matches!(group.volume_type, VolumeType::St1 | VolumeType::Sc1),
        "volumeType",
        "an instance cannot boot from this type",
    );
    refuse(!group.volume_encrypted && group.volume_kms_key_id.is_some(), "volumeKmsKeyID", "`volumeEncrypted` is off");

    let mut devices = group.ami_family.own_devices().to_vec();
    for (index, volume) in group.additional_volumes.iter().enumerate() {
        let key = format!("additionalVolumes[{index}]");
        refuse(
            devices.contains(&volume.volume_name.as_str()),
            &key,
            &format!("`{}` is already in use", volume.volume_name),
        );
        devices.push(&volume.volume_name);
        let bare = AdditionalVolume { volume_name: volume.volume_name.clone(), ..AdditionalVolume::default() };
        let valid = match (&volume.virtual_name, volume.no_device) {
            (None, false) => volume.volume_size.is_some() || volume.snapshot_id.is_some(),
            (None, true) => *volume == AdditionalVolume { no_device: true, ..bare },
            (name, _) => *volume == AdditionalVolume { virtual_name: name.clone(), ..bare },
        };
        refuse(
            !valid,
            &key,
            "give `volumeSize` or `snapshotID` for an EBS volume, or `virtualName` or `noDevice` alone",
        );
    }
}

/// Settings that only one kind of group, or one kind of capacity, can honour.
fn kinds(group: &NodeGroup, refuse: &mut Refuse) {
    let managed = group.kind == GroupKind::Managed;
    let message = "EKS owns this setting on a managed group; use `type: asg`";
    refuse(managed && group.instances_distribution.is_some(), "instancesDistribution", message);
    refuse(managed && !group.asg_suspend_processes.is_empty(), "asgSuspendProcesses", message);
    refuse(managed && !group.target_group_arns.is_empty(), "targetGroupARNs", message);
    refuse(!managed && group.release_version.is_some(), "releaseVersion", "pin an `asg` group's image with `ami`");
    refuse(
        !managed && !group.spot && group.instances_distribution.is_some(),
        "instancesDistribution",
        "it needs `spot: true`",
    );
    refuse(group.spot && group.disable_api_termination, "disableApiTermination", "spot instances cannot have it");
    let price = group.instances_distribution.as_ref().and_then(|mix| mix.max_price.as_ref());
    let valid = |price: &String| price.parse::<f64>().is_ok_and(|price| price.is_finite() && price >= 0.001);
    refuse(!price.is_none_or(valid), "instancesDistribution.maxPrice", "it is not a price of at least 0.001");
}
