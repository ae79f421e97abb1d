//! Digests and names identify what is running. If a snapshot here changes, the release would replace users' nodes.

use drover_cloud::Stack;
use drover_spec::{GroupKind, Version};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Content, LaunchTemplate};
use crate::{
    Owner, boot,
    fixtures::{endpoints, group},
    image::{Hardware, ImageKind},
    kinds::Shape,
    owner::digest,
};

fn template(settings: Value) -> LaunchTemplate {
    let group = group(settings);
    let plain = group.kind == GroupKind::Asg;
    let kind =
        ImageKind { system: group.ami_family.system(), hardware: Hardware::default(), version: Version { minor: 34 } };
    LaunchTemplate::new(Content {
        own_image: None,
        image: group.ami.clone().or(plain.then(|| "ami-0000000a".into())),
        image_source: plain.then_some(kind),
        user_data: boot::user_data("shop", &endpoints(), &group).unwrap(),
        security_groups: [endpoints().security_group].into(),
        instance_profile: plain.then(|| "arn:aws:iam::111122223333:instance-profile/nodes".into()),
        subnets: ["subnet-0000000a".into()].into(),
        ipv6: false,
        ownership: Default::default(),
        tags: group.tags.clone(),
        group,
    })
}

fn stack(name: &str) -> Stack {
    let settings = json!({
        "name": name, "partition": "aws", "account": "111122223333", "region": "eu-west-1",
        "specBucket": "", "stateBucket": "", "queueUrl": "", "rolePath": "/drover/", "boundary": "",
        "passableRoles": "", "adoptableClusters": "", "securityGroup": "", "egressCidrs": "",
        "roles": { "reconcile": "", "rotate": "", "notice": "", "drain": "" },
    });
    serde_json::from_value(settings).unwrap()
}

#[test]
fn digests_never_change() {
    let booted = |family| json!({ "type": "asg", "amiFamily": family, "maxPodsPerNode": 35, "labels": { "a": "b" }, "taints": [{ "key": "c", "effect": "NoSchedule" }] });
    let tuned = json!({
        "ami": "ami-0000000b",
        "preBootstrapCommands": ["a"], "postBootstrapCommands": ["b"], "kubeletExtraConfig": { "podPidsLimit": 9 },
        "ssh": { "publicKeyName": "key", "sourceCIDRs": ["10.0.0.0/8"] },
        "volumeIOPS": 4000, "additionalVolumes": [{ "volumeName": "/dev/xvdf", "volumeSize": 9 }],
        "ebsOptimized": false, "enableDetailedMonitoring": true, "enclaveEnabled": true, "cpuCredits": "standard",
        "capacityReservation": { "preference": "none" }, "cpuOptions": { "coreCount": 1, "threadsPerCore": 1 },
        "placement": { "tenancy": "dedicated" }, "networkInterfaces": [{ "efa": true }],
    });
    let groups = [
        ("defaults", json!({})),
        ("amazon-linux", booted("AmazonLinux2023")),
        ("bottlerocket", booted("Bottlerocket")),
        ("windows", booted("WindowsServer2022CoreContainer")),
        ("tuned", tuned),
    ];
    let lines = groups.map(|(name, settings)| {
        let template = template(settings);
        format!("{name} {}\n  {}", template.fingerprint(), template.description())
    });
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn names_never_change() {
    let stack = stack("drover");
    let owner = Owner { stack: &stack, cluster: "shop" };
    let shape = Shape {
        instance_types: vec!["m5.large".into()],
        spot: true,
        subnets: ["subnet-0000000a".into()].into(),
        role: "arn:aws:iam::111122223333:role/nodes".into(),
        ami_type: Some("AL2023_x86_64_STANDARD".into()),
        version: Some(Version { minor: 34 }),
        release: None,
        template_fingerprint: "0a1b2c3d".into(),
    };
    let names = ["cluster", "nodes-asg/web", "kube-system/a.b", &"long".repeat(20)].map(|name| owner.aws_name(name));
    insta::assert_snapshot!(names.into_iter().chain([owner.iam_path(), digest(&("web", shape, 0))]).join("\n"));
}

#[test]
fn settings_that_change_in_place_leave_the_template_alone() {
    let edited = json!({ "tags": { "a": "b" }, "labels": { "c": "d" }, "maxSize": 9, "maxLifetime": "2d" });
    assert_eq!(template(edited).fingerprint(), template(json!({})).fingerprint());
}

#[test]
fn the_longest_names_are_legal_and_distinct() {
    let long = |length: usize, last: char| format!("{}{last}", "n".repeat(length - 1));
    let stacks = [stack("one"), stack("two")];
    let each = itertools::iproduct!(&stacks, ['a', 'b', 'B'], ['a', 'b'])
        .map(|(stack, cluster, group)| Owner { stack, cluster: &long(100, cluster) }.aws_name(&long(63, group)));
    let names = each.collect_vec();

    assert!(names.iter().all(|name| name.len() <= 64));
    assert!(names.iter().map(|name| name.to_lowercase()).all_unique());
}
