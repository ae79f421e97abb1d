//! eksctl's node groups, managed or not. Each becomes a group, whatever it loses on the way.

use serde_json::{Value, json};

use super::{
    TODO,
    cluster::SubnetAliases,
    identity::{self, BOUNDARY, PASSABLE},
    ledger::{Fate, Keys, items, or, switch},
};

const SAME: &str = "labels tags availabilityZones preBootstrapCommands maxPodsPerNode kubeletExtraConfig releaseVersion \
    volumeSize volumeType volumeIOPS volumeThroughput volumeKmsKeyID ebsOptimized enableDetailedMonitoring cpuCredits \
    enclaveEnabled asgSuspendProcesses targetGroupARNs";
const AUTOSCALER_TAG: &str = "k8s.io/cluster-autoscaler/enabled";
const NOT_CARRIED: [(&str, &str); 5] = [
    ("classicLoadBalancerNames", "Drover registers nodes only with target groups"),
    ("instanceSelector", "list the types in `instanceTypes`"),
    ("launchTemplate", "Drover writes the launch template; move its settings into the group"),
    ("overrideBootstrapCommand", "Drover writes the bootstrap; use `kubeletExtraConfig` and `preBootstrapCommands`"),
    ("volumeName", "Drover uses the devices of the image's family"),
];

pub fn convert(mut keys: Keys, managed: bool, index: usize, aliases: &SubnetAliases) -> Value {
    let mut group = json!({
        "name": or(keys.carry("name"), format!("group-{}", index + 1)),
        "type": if managed { "managed" } else { "asg" },
        "privateNetworking": keys.flag("privateNetworking").unwrap_or(false),
        "taints": taints(&mut keys),
    });
    keys.copy(SAME, &mut group);
    let id = |name: Value| aliases.iter().find(|(alias, _)| name == **alias).map_or(name.clone(), |(_, id)| id.clone());
    group["subnets"] = items(keys.carry("subnets")).into_iter().map(id).collect();
    if let Some(enabled) = group["tags"].as_object_mut().and_then(|tags| tags.remove(AUTOSCALER_TAG)) {
        keys.note(&format!("tags.{AUTOSCALER_TAG}"), Fate::Changed, "`autoscaling` decides on this tag");
        if enabled == false || enabled == "false" {
            group["autoscaling"] = false.into();
        }
    }
    sizes(&mut keys, &mut group);
    capacity(&mut keys, &mut group);
    image(&mut keys, &mut group);
    disks(&mut keys, &mut group);
    rights(&mut keys, &mut group);
    reach(&mut keys, &mut group);
    lifecycle(&mut keys, &mut group);
    NOT_CARRIED.into_iter().for_each(|(key, note)| keys.refuse(key, note));
    group
}

/// eksctl fills in each size from the others, and makes two nodes if none is given.
fn sizes(keys: &mut Keys, group: &mut Value) {
    let desired = keys.change("desiredCapacity", "it is the first size; write `size` to hold the group at it");
    let (min, max) = (keys.carry("minSize"), keys.carry("maxSize"));
    let fewest = or(or(min, desired.clone()), max.as_u64().unwrap_or(2).min(2));
    let most = or(or(max, desired.clone()), fewest.clone());
    // EKS takes no maximum of zero.
    group["maxSize"] = if most == 0 { 1.into() } else { most };
    group["initialSize"] = if desired == fewest { Value::Null } else { desired };
    group["minSize"] = fewest;
}

fn capacity(keys: &mut Keys, group: &mut Value) {
    let mut mix = keys.section("instancesDistribution");
    let given = [keys.carry("instanceType"), keys.carry("instanceTypes"), mix.carry("instanceTypes")];
    let mut types: Vec<_> = given.into_iter().flat_map(items).filter(|it| it != "mixed").collect();
    if types.is_empty() {
        let chosen_elsewhere = ["instanceSelector", "launchTemplate"].iter().any(|key| !keys.peek(key).is_null());
        types.push(if chosen_elsewhere { TODO } else { "m5.large" }.into());
    }
    group["instanceTypes"] = types.into();
    group["spot"] = keys.carry("spot");

    // Unless the file says otherwise, a mix is all on demand.
    let on_demand = or(mix.carry("onDemandPercentageAboveBaseCapacity"), 100);
    let spot_keys = "onDemandBaseCapacity spotAllocationStrategy maxPrice capacityRebalance";
    if on_demand == 100 {
        spot_keys.split(' ').for_each(|key| drop(mix.change(key, "it has no effect: every node is on demand")));
    } else {
        group["spot"] = true.into();
        group["instancesDistribution"] = json!({ "onDemandPercentageAboveBaseCapacity": on_demand });
        mix.copy(spot_keys, &mut group["instancesDistribution"]);
    }

    if !keys.peek("capacityReservation").is_null() {
        let mut reservation = keys.section("capacityReservation");
        let mut target = reservation.section("capacityReservationTarget");
        group["capacityReservation"] = json!({
            "preference": reservation.carry("capacityReservationPreference"),
            "id": target.carry("capacityReservationID"),
            "resourceGroupARN": target.carry("capacityReservationResourceGroupARN"),
        });
    }
    group["placement"] =
        keys.section("placement").carry("groupName").as_str().map(|it| json!({ "groupName": it })).into();
    let one_adapter =
        "the group gets one adapter; add the other cards, a placement group and the device plugin yourself";
    if switch(keys.peek("efaEnabled")) == Some(true) {
        keys.change("efaEnabled", one_adapter);
        group["networkInterfaces"] = json!([{ "efa": true }]);
    }
    keys.flag("efaEnabled");
}

fn image(keys: &mut Keys, group: &mut Value) {
    if keys.peek("amiFamily") == "AmazonLinux2" {
        keys.change("amiFamily", "AWS publishes no more AmazonLinux2 images, so the group gets AmazonLinux2023");
    }
    group["amiFamily"] = keys.carry("amiFamily");
    let ami = keys.carry("ami");
    group["ami"] = if ami == "auto" || ami == "auto-ssm" { Value::Null } else { ami };
    if keys.peek("containerRuntime") == "containerd" {
        keys.carry("containerRuntime");
    }
    let mut bottlerocket = keys.section("bottlerocket");
    let mut settings = bottlerocket.carry("settings");
    let is_free = (settings.is_null() || settings.is_object()) && settings["host-containers"].is_null();
    if let Some(enabled) = is_free.then(|| bottlerocket.flag("enableAdminContainer")).flatten() {
        settings["host-containers"]["admin"]["enabled"] = enabled.into();
    }
    group["bottlerocketSettings"] = settings;
}

fn disks(keys: &mut Keys, group: &mut Value) {
    group["volumeEncrypted"] = keys.flag("volumeEncrypted").unwrap_or(!group["volumeKmsKeyID"].is_null()).into();
    let volume = |mut keys: Keys| {
        let mut volume = json!({ "volumeSize": or(keys.carry("volumeSize"), 80) });
        keys.copy("volumeName volumeType volumeIOPS volumeThroughput snapshotID", &mut volume);
        for key in ["volumeEncrypted", "volumeKmsKeyID"] {
            keys.refuse(key, "the group's own setting covers all its disks");
        }
        volume
    };
    group["additionalVolumes"] = keys.list("additionalVolumes").into_iter().map(volume).collect();
}

fn rights(keys: &mut Keys, group: &mut Value) {
    let mut iam = keys.section("iam");
    group["roleARN"] = iam.change("instanceRoleARN", PASSABLE);
    group["iam"] = identity::policies(&mut iam, "attachPolicyARNs", "attachPolicy");
    iam.change("instanceRoleName", "Drover names the role");
    iam.change("instanceRolePermissionsBoundary", BOUNDARY);
    iam.refuse("instanceProfileARN", "Drover makes the instance profile; name its role in `roleARN`");
    iam.refuse("withAddonPolicies", "give each controller a role of its own, with `presets` in `iam.serviceAccounts`");
    group["metadataOptions"] = json!({
        "requireTokens": keys.flag("disableIMDSv1").unwrap_or(true),
        "hopLimit": if keys.flag("disablePodIMDS") == Some(true) { 1 } else { 2 },
    });
}

fn reach(keys: &mut Keys, group: &mut Value) {
    let mut security = keys.section("securityGroups");
    group["securityGroups"] = json!({ "attachIDs": security.carry("attachIDs") });
    for key in ["withLocal", "withShared"] {
        security.expect(key, true, "every node gets the cluster's security group");
    }

    let mut ssh = keys.section("ssh");
    let names_a_key = ["publicKeyName", "publicKeyPath", "publicKey"].iter().any(|key| !ssh.peek(key).is_null());
    ssh.refuse("enableSsm", "attach `AmazonSSMManagedInstanceCore` in the group's `iam`");
    if !ssh.flag("allow").unwrap_or(names_a_key) {
        for key in ["publicKeyName", "publicKeyPath", "publicKey", "sourceSecurityGroupIds"] {
            ssh.change(key, "it has no effect: `allow` is off");
        }
        return;
    }
    for key in ["publicKeyPath", "publicKey"] {
        ssh.refuse(key, "import the key into EC2, and name it in `publicKeyName`");
    }
    let sources = ssh.carry("sourceSecurityGroupIds");
    if sources.is_null() {
        ssh.note("sourceSecurityGroupIds", Fate::Changed, "SSH is open only to the sources that the spec names");
    }
    group["ssh"] = json!({ "publicKeyName": ssh.carry("publicKeyName"), "sourceSecurityGroupIds": sources });
}

fn lifecycle(keys: &mut Keys, group: &mut Value) {
    let seconds = keys.change("maxInstanceLifetime", "it becomes `maxLifetime`, which drains each node first");
    group["maxLifetime"] = match seconds.as_u64() {
        Some(0) => Value::Null,
        Some(seconds) if seconds % 86400 == 0 => format!("{}d", seconds / 86400).into(),
        Some(seconds) => format!("{seconds}s").into(),
        None => seconds,
    };
    let mut update = keys.section("updateConfig");
    let share = update.carry("maxUnavailablePercentage");
    let share = share.as_u64().map_or(share.clone(), |percent| format!("{percent}%").into());
    group["rotation"] = json!({
        "budget": or(update.carry("maxUnavailable"), share),
        "repair": keys.section("nodeRepairConfig").change("enabled", "Drover replaces unhealthy nodes, not EKS"),
    });
    keys.change("propagateASGTags", "`autoscaling`, which is on, tags the group for cluster-autoscaler");
}

/// eksctl takes a list, or a mapping from key to `value:effect`.
fn taints(keys: &mut Keys) -> Value {
    let Value::Object(pairs) = keys.peek("taints").clone() else {
        let taint = |mut keys: Keys| json!({ "key": keys.carry("key"), "value": keys.carry("value"), "effect": keys.carry("effect") });
        return keys.list("taints").into_iter().map(taint).collect();
    };
    keys.carry("taints");
    let taint = |(key, text): (&String, &Value)| {
        let text = text.as_str().unwrap_or_default();
        let (value, effect) = text.rsplit_once(':').unwrap_or(("", text));
        json!({ "key": key, "value": value, "effect": effect })
    };
    pairs.iter().map(taint).collect()
}
