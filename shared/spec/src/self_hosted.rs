//! Specs of type `ec2`, whose control plane runs on instances that boot as the user says.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{ControlPlaneKind, Duration, NodeGroup, Spec, choice, forms, schema::REFUSED, section};

section! {
    /// For `ec2`: the network load balancer in front of the API.
    #[serde(default)]
    pub struct LoadBalancer {
        /// The port that clients connect to. It cannot change.
        #[schemars(range(min = 1))]
        pub port: u16,
        /// The port on which the members serve the API. It cannot change.
        #[schemars(range(min = 1))]
        pub target_port: u16,
        /// How long a departing member keeps its connections, at most `1h`.
        pub deregistration_delay: Duration,
    }
}

impl Default for LoadBalancer {
    fn default() -> Self {
        Self { port: 443, target_port: 443, deregistration_delay: Duration(SignedDuration::from_secs(30)) }
    }
}

section! {
    /// For `ec2`: how the load balancer tells that a member is well. Without it, Drover replaces no member.
    pub struct HealthCheck {
        pub protocol: CheckProtocol,
        /// The port to check. By default, `loadBalancer.targetPort`.
        #[schemars(range(min = 1))]
        pub port: Option<u16>,
        /// For `http` and `https`: a path that answers without credentials, such as `/readyz`.
        #[schemars(with = "Option<forms::UrlPath>")]
        pub path: Option<String>,
    }
}

choice! {
    /// `tcp` passes if the port is open; `http` and `https` if the path answers with success.
    #[serde(rename_all = "lowercase")]
    pub enum CheckProtocol {
        Tcp,
        Http,
        Https,
    }
}

section! {
    /// For `ec2`: a name for the API in Route 53. Once set, it cannot change.
    pub struct Dns {
        /// The hosted zone.
        #[serde(rename = "hostedZoneID")]
        #[schemars(with = "forms::HostedZoneId")]
        pub hosted_zone_id: String,
        /// The whole name, such as `api.shop.example.com`.
        #[schemars(with = "forms::DnsName")]
        pub name: String,
    }
}

choice! {
    /// For `ec2`: what the group's instances run. By default, `worker`. It cannot change.
    #[serde(rename_all = "kebab-case")]
    pub enum GroupRole {
        Worker,
        ControlPlane,
    }
}

section! {
    /// For `ec2`: the configuration that the group's instances boot from. A new version of it replaces them.
    pub struct Boot {
        pub format: BootFormat,
        /// Its name under `<cluster>/` in the stack's `BootBucket`.
        #[schemars(with = "forms::BootFile")]
        pub file: String,
    }
}

choice! {
    /// `ignition` is an Ignition configuration; `cloud-init` is a `#cloud-config` document.
    #[serde(rename_all = "kebab-case")]
    pub enum BootFormat {
        Ignition,
        CloudInit,
    }
}

section! {
    /// For `ec2`: where to look the image up, in place of `ami`. Give `parameter`, or `owner` and `name`.
    pub struct ImageLookup {
        /// An SSM parameter that holds the image's ID, under `/aws/service/` or `/drover/<stack>/`.
        #[schemars(with = "Option<forms::ParameterName>")]
        pub parameter: Option<String>,
        /// The account that publishes the image, or `amazon` or `self`.
        #[schemars(with = "Option<forms::ImageOwner>")]
        pub owner: Option<String>,
        /// The image's name, in which `*` stands for anything. The newest match is taken.
        pub name: Option<String>,
    }
}

/// The JSON pointers of the schemas of the sections that differ by type.
const TOP: &str = "";
const PLANE: &str = "/properties/controlPlane";
const GROUP: &str = "/properties/nodeGroups/items";

const TOP_KEYS: [&str; 7] = ["apiVersion", "kind", "metadata", "controlPlane", "network", "rotation", "nodeGroups"];
const PLANE_KEYS: [&str; 6] =
    ["type", "endpoint", "publicAccessCIDRs", "subnets", "securityGroups", "kubeconfigSecret"];
/// What a group's boot configuration decides, or only EKS could honour.
const NOT_GROUP_KEYS: [&str; 14] = [
    "match",
    "labels",
    "taints",
    "attachClusterSecurityGroup",
    "roleARN",
    "amiFamily",
    "releaseVersion",
    "preBootstrapCommands",
    "postBootstrapCommands",
    "maxPodsPerNode",
    "kubeletExtraConfig",
    "bottlerocketSettings",
    "userDataTemplate",
    "registryCredentials",
];

/// Whether no other type of spec may have this key.
fn is_own(section: &str, key: &str) -> bool {
    matches!((section, key), (PLANE, "loadBalancer" | "healthCheck" | "dns") | (GROUP, "role" | "boot" | "image"))
}

fn takes(section: &str, key: &str) -> bool {
    match section {
        TOP => TOP_KEYS.contains(&key),
        PLANE => PLANE_KEYS.contains(&key) || is_own(section, key),
        _ => !NOT_GROUP_KEYS.contains(&key),
    }
}

/// Refuses in `schema` the keys that an `ec2` spec may not have or, for another type, those that only it may.
pub(crate) fn restrict(schema: &mut Value, is_ec2: bool) {
    for pointer in [TOP, PLANE, GROUP] {
        let Some(section) = schema.pointer_mut(pointer) else { continue };
        for (key, field) in section["properties"].as_object_mut().into_iter().flatten() {
            if is_ec2 && takes(pointer, key) {
                field.as_object_mut().and_then(|field| field.remove(REFUSED));
            } else if is_ec2 {
                field[REFUSED] = json!("has no effect on an `ec2` cluster, which its boot configuration sets up");
            } else if is_own(pointer, key) {
                field[REFUSED] = json!("needs `controlPlane.type: ec2`");
            }
        }
        if let Some(required) = section["required"].as_array_mut().filter(|_| is_ec2) {
            let follows_size = |key: &str| matches!(key, "minSize" | "maxSize");
            required.retain(|key| key.as_str().is_some_and(|key| takes(pointer, key) && !follows_size(key)));
            required.push(json!(match pointer {
                TOP => "nodeGroups",
                PLANE => "kubeconfigSecret",
                _ => "boot",
            }));
        }
    }
}

/// Fills in the keys that only EKS needs, with values that ask for nothing, and the bounds of a group with `size`.
pub(crate) fn complete(spec: &mut Value) {
    let fill = |section: &mut Value, key: &str, value: Value| {
        if let Some(section) = section.as_object_mut() {
            section.entry(key).or_insert(value);
        }
    };
    fill(spec, "access", json!({ "admins": [] }));
    if let Some(plane) = spec.get_mut("controlPlane") {
        fill(plane, "version", json!("1.0"));
        fill(plane, "disableDefaultAddons", json!(true));
        fill(plane, "loadBalancer", json!({}));
    }
    for group in spec.get_mut("nodeGroups").and_then(Value::as_array_mut).into_iter().flatten() {
        fill(group, "type", json!("asg"));
        if let Some(size) = group.get("size").and_then(Value::as_u64) {
            fill(group, "minSize", json!(size));
            fill(group, "maxSize", json!(size.max(1)));
        }
    }
}

/// Removes from a written-out spec the keys that `restrict` would refuse.
pub(crate) fn prune(spec: &mut Value, is_ec2: bool) {
    let keep = |pointer: &str, section: &mut Value| {
        let allowed = |key: &str| if is_ec2 { takes(pointer, key) } else { !is_own(pointer, key) };
        section.as_object_mut().into_iter().for_each(|section| section.retain(|key, _| allowed(key)));
    };
    keep(TOP, spec);
    keep(PLANE, &mut spec["controlPlane"]);
    spec["nodeGroups"].as_array_mut().into_iter().flatten().for_each(|group| keep(GROUP, group));
}

impl Spec {
    pub fn is_self_hosted(&self) -> bool {
        self.control_plane.kind == ControlPlaneKind::Ec2
    }
}

impl NodeGroup {
    pub fn runs_control_plane(&self) -> bool {
        self.role == Some(GroupRole::ControlPlane)
    }
}

#[cfg(test)]
mod tests {
    use crate::parse;

    const EXAMPLE: &str = include_str!("../../../examples/self-hosted.yaml");

    #[test]
    fn a_written_out_spec_reads_back_the_same() {
        let spec = parse(EXAMPLE.as_bytes()).unwrap().spec;
        assert_eq!(parse(spec.written_out().to_string().as_bytes()).unwrap().spec, spec);
    }

    #[test]
    fn settings_that_could_have_no_effect_are_refused() {
        let member = "role: control-plane";
        let cases = [
            ("type: ec2", "type: ec2\n  version: '1.34'", "controlPlane.version"),
            ("type: ec2", "type: eks", "controlPlane.dns"),
            ("endpoint: private", "endpoint: public-only", "controlPlane.endpoint"),
            ("protocol: https", "protocol: tcp", "controlPlane.healthCheck.path"),
            ("  healthCheck: { protocol: https, path: /readyz }\n", "", "nodeGroups[0].maxLifetime"),
            (member, "role: worker", "nodeGroups"),
            (member, "role: control-plane\n    labels: { a: b }", "nodeGroups[0].labels"),
            (member, "role: control-plane\n    type: managed", "nodeGroups[0].type"),
            (member, "role: control-plane\n    rotation: { budget: 2 }", "nodeGroups[0].rotation.budget"),
            (member, "role: control-plane\n    rotation: { force: true }", "nodeGroups[0].rotation.force"),
            (member, "role: control-plane\n    ami: ami-0a1b2c3d", "nodeGroups[0].image"),
            ("file: master.json", "file: ../other/master.json", "nodeGroups[0].boot.file"),
        ];
        for (from, to, path) in cases {
            let problems = parse(EXAMPLE.replace(from, to).as_bytes()).expect_err(to);
            assert!(problems.iter().any(|problem| problem.path == path), "{to}: {problems:?}");
        }
    }
}
