//! A spec that describes a live EKS cluster, so that adopting it changes only tags and Drover's own access.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::ResponseLaunchTemplateData;
use drover_cloud::{Aws, Error, Result, Stack};
use drover_spec::{AmiFamily, System};
use drover_store::Memory;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    Kind, Live, Scope,
    kinds::{AccessEntry, Addon, Authentication, Cluster, LogGroup, ManagedGroup, OidcProvider, ScalingGroup},
    owner::significant,
};

pub struct Imported {
    pub spec: Value,
    /// What the spec leaves out, and what the user must do before applying it.
    pub notes: Vec<String>,
}

/// Reads the cluster, and writes nothing.
pub async fn import(aws: &Aws, stack: &Stack, name: &str) -> Result<Imported> {
    // Reading needs no leave from the stack, which only adopting does.
    let open_stack = Stack { adoptable_clusters: vec![name.into()], ..stack.clone() };
    let probe = json!({ "apiVersion": "drover/v1", "kind": "Cluster", "metadata": { "name": name }, "controlPlane": { "type": "existing" } });
    let probe = drover_spec::parse(probe.to_string().as_bytes())
        .map_err(|problems| Error::permanent(problems[0].message.clone()))?
        .spec;
    let memory = Memory::default();
    let scope = Scope::new(aws, &open_stack, &probe, &memory);
    let (clusters, authentication, logs, providers, entries, addons, groups, plain) = futures::try_join!(
        Box::pin(Cluster::observe(&scope)),
        Box::pin(Authentication::observe(&scope)),
        Box::pin(LogGroup::observe(&scope)),
        Box::pin(OidcProvider::observe(&scope)),
        Box::pin(AccessEntry::observe(&scope)),
        Box::pin(Addon::observe(&scope)),
        Box::pin(ManagedGroup::observe(&scope)),
        Box::pin(ScalingGroup::observe(&scope)),
    )?;
    let (Some(cluster), Some(authentication)) = (clusters.first(), authentication.first()) else {
        return Err(Error::permanent(format!(
            "`{}` has no active EKS cluster `{name}` that is free to adopt",
            stack.region
        )));
    };

    let mut notes = Vec::new();
    let mut node_groups = Vec::new();
    for group in groups.iter().sorted_by_key(|group| &group.name) {
        node_groups.extend(node_group(&scope, cluster, group, &mut notes).await?);
    }
    notes.extend(
        plain.iter().map(|group| format!("`{}` is not a managed group, so it is left out and left alone", group.id)),
    );
    let ours = AccessEntry::functions(scope.owner);
    let admins = entries.iter().map(|live| &live.state).filter(|entry| **entry == AccessEntry::admin(&entry.principal));
    let admins = admins
        .map(|entry| &entry.principal)
        .filter(|arn| ours.iter().all(|(_, role)| role != arn))
        .sorted()
        .collect_vec();
    if admins.is_empty() {
        notes.push("list at least one role in `access.admins`: no access entry makes anyone an administrator".into());
    }
    if !authentication.state.access_entries {
        notes.push(
            "set `controlPlane.enableAccessEntries: true`: Drover needs access entries, and EKS cannot undo that"
                .into(),
        );
    }
    if !stack.adoptable_clusters.iter().any(|allowed| allowed == name) {
        notes.push(format!("add `{name}` to the stack's `AdoptableClusters`"));
    }
    let roles = groups
        .iter()
        .map(|group| &group.state.shape.role)
        .chain(addons.iter().filter_map(|addon| addon.state.role.as_ref()));
    let unpassable = roles.filter(|role| !stack.passable_roles.contains(role)).sorted().dedup();
    notes.extend(
        unpassable.map(|role| format!("add `{role}` to the stack's `PassableRoles` before changing what uses it")),
    );
    notes
        .push("tags and other access entries stay as they are; new nodes get only the tags that the spec lists".into());

    notes.push("add `maxLifetime`, `rotation` and `drain` under `nodeDefaults`, as in any spec that tended it".into());
    let audiences = providers
        .iter()
        .flat_map(|live| &live.state.audiences)
        .filter(|audience| *audience != "sts.amazonaws.com")
        .collect_vec();
    let mut spec = significant(json!({
        "apiVersion": "drover/v1",
        "kind": "Cluster",
        "metadata": { "name": name, "account": stack.account, "region": stack.region },
        "controlPlane": control_plane(&cluster.state, logs.first()),
        "network": { "vpcId": cluster.state.vpc, "privateSubnets": cluster.state.subnets },
        "iam": { "oidcAudiences": audiences },
    }));
    // These say something even when they are empty or false.
    spec["access"] = json!({ "admins": admins });
    spec["controlPlane"]["logging"]["types"] = json!(cluster.state.logs);
    if providers.is_empty() {
        spec["iam"]["withOIDC"] = false.into();
    }
    spec["addons"] = addons.iter().sorted_by_key(|live| &live.name).map(addon).collect();
    spec["nodeGroups"] = node_groups.into();
    Ok(Imported { spec, notes })
}

fn control_plane(cluster: &Cluster, logs: Option<&Live<LogGroup>>) -> Value {
    let endpoint = match (&cluster.public, cluster.private) {
        (None, _) => "private",
        (Some(_), true) => "public",
        (Some(_), false) => "public-only",
    };
    json!({
        "adopt": true,
        "version": cluster.version,
        "endpoint": endpoint,
        "publicAccessCIDRs": cluster.public.as_ref().filter(|ranges| !ranges.iter().all(|range| range.ends_with("/0"))),
        "securityGroups": { "attachIDs": cluster.security_groups },
        "logging": { "retentionDays": logs.filter(|_| !cluster.logs.is_empty()).map(|live| live.state.retention_days.unwrap_or(0)) },
        "secretsEncryption": { "keyARN": cluster.key },
        "ipFamily": (cluster.ip_family == "ipv6").then_some("IPv6"),
        // The add-ons that EKS manages are all listed, and the rest must stay self-managed.
        "disableDefaultAddons": true,
        "supportType": cluster.support_type.to_lowercase(),
        "deletionProtection": cluster.deletion_protection,
        "roleARN": cluster.role,
    })
}

fn addon(live: &Live<Addon>) -> Value {
    let would_get_role =
        drover_spec::Addon { name: live.name.clone(), ..Default::default() }.service_account().is_some();
    let state = &live.state;
    // It has no version, so that it keeps the live one until an upgrade.
    let mut addon = significant(
        json!({ "name": live.name, "serviceAccountRoleARN": state.role, "withoutRole": would_get_role && state.role.is_none() }),
    );
    if !state.configuration.is_empty() {
        addon["configurationValues"] = json!(state.configuration);
    }
    addon
}

fn family(ami_type: &str) -> Option<AmiFamily> {
    let named = |name: String| serde_json::from_value(name.into()).ok();
    match ami_type.split('_').collect_vec()[..] {
        ["AL2023", ..] => Some(AmiFamily::AmazonLinux2023),
        ["BOTTLEROCKET", .., last] if last != "FIPS" => Some(AmiFamily::Bottlerocket),
        ["WINDOWS", edition, year, ..] => {
            named(format!("WindowsServer{year}{}Container", if edition == "CORE" { "Core" } else { "Full" }))
        }
        _ => None,
    }
}

async fn node_group(
    scope: &Scope<'_>,
    cluster: &Live<Cluster>,
    live: &Live<ManagedGroup>,
    notes: &mut Vec<String>,
) -> Result<Option<Value>> {
    let (name, state, shape) = (&live.name, &live.state, &live.state.shape);
    // Any of these would differ from what the spec can say, and so be replaced at once.
    let family = shape
        .ami_type
        .as_deref()
        .and_then(family)
        .filter(|_| !shape.instance_types.is_empty() && shape.version == Some(cluster.state.version));
    let Some(family) = family else {
        notes.push(format!(
            "`{name}` is left out and left alone: Drover adopts groups that list their instance types and run EKS's AL2023, \
             Bottlerocket or Windows image at the control plane's version"
        ));
        return Ok(None);
    };
    let mut group = significant(json!({
        "name": name,
        "instanceTypes": shape.instance_types,
        "spot": shape.spot,
        "minSize": state.sizes.min,
        "maxSize": state.sizes.max,
        "labels": state.labels,
        "taints": state.taints,
        "subnets": shape.subnets,
        "roleARN": shape.role,
        "amiFamily": (family.system() != System::AmazonLinux).then_some(family),
    }));
    let scaling =
        scope.scaling_groups().await?.iter().find(|it| it.auto_scaling_group_name == live.extra.scaling_group);
    if scaling.is_some_and(|it| !crate::kinds::autoscaling::pairs(it).contains_key("k8s.io/cluster-autoscaler/enabled"))
    {
        group["autoscaling"] = false.into();
    }
    if state.template.is_empty() {
        notes.push(format!(
            "`{name}` has no launch template: check `volumeSize`, `ssh` and `metadataOptions` before replacing it"
        ));
        return Ok(Some(group));
    }
    let request = scope.aws.ec2().describe_launch_template_versions().launch_template_id(&state.template);
    let versions = request.versions(state.template_version.to_string()).send().await?.launch_template_versions;
    if let Some(data) = versions.into_iter().flatten().next().and_then(|version| version.launch_template_data) {
        let own_group = cluster.extra.endpoints.as_ref().map(|found| &found.security_group);
        add_template(&mut group, &data, own_group, family);
        let unread = [
            ("user data", data.user_data().is_some_and(|text| !text.is_empty())),
            ("an SSH key", data.key_name.is_some()),
            ("several disks", data.block_device_mappings().len() > 1),
        ];
        for (what, _) in unread.into_iter().filter(|(_, present)| *present) {
            notes.push(format!("the launch template of `{name}` has {what}; add that to the spec before adopting, or a successor will lack it"));
        }
    }
    Ok(Some(group))
}

/// What a successor must inherit from the group's own template.
fn add_template(
    group: &mut Value,
    data: &ResponseLaunchTemplateData,
    cluster_group: Option<&String>,
    family: AmiFamily,
) {
    let on_interfaces = data.network_interfaces().iter().flat_map(|interface| interface.groups());
    let mut attached: BTreeSet<&String> = data.security_group_ids().iter().chain(on_interfaces).collect();
    let has_cluster_group = attached.is_empty() || cluster_group.is_some_and(|id| attached.remove(id));
    let device = family.own_devices().last().copied();
    let disk = data
        .block_device_mappings()
        .iter()
        .find(|mapping| mapping.device_name() == device)
        .and_then(|mapping| mapping.ebs());
    let metadata = data.metadata_options();
    let settings = significant(json!({
        "securityGroups": { "attachIDs": attached },
        "volumeSize": disk.and_then(|disk| disk.volume_size),
        "volumeType": disk.and_then(|disk| disk.volume_type()).map(|kind| kind.as_str()),
        "volumeIOPS": disk.and_then(|disk| disk.iops),
        "volumeThroughput": disk.and_then(|disk| disk.throughput),
        "volumeKmsKeyID": disk.and_then(|disk| disk.kms_key_id()).filter(|key| key.contains(":key/")),
        "enableDetailedMonitoring": data.monitoring().and_then(|monitoring| monitoring.enabled),
        "metadataOptions": { "hopLimit": metadata.and_then(|options| options.http_put_response_hop_limit).filter(|hops| *hops > 1) },
    }));
    for (key, value) in settings.as_object().into_iter().flatten() {
        group[key] = value.clone();
    }
    if !has_cluster_group {
        group["attachClusterSecurityGroup"] = false.into();
    }
    if metadata.and_then(|options| options.http_tokens()).is_some_and(|tokens| tokens.as_str() == "optional") {
        group["metadataOptions"]["requireTokens"] = false.into();
    }
}
