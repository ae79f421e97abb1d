//! User data is read back with Python's `email` and `tomllib`, and with Bash, none of which the product uses.

use std::process::Command;

use itertools::iproduct;
use serde_json::{Value, json};

use super::user_data;
use crate::{
    fixtures::{endpoints, group, try_group},
    kinds::Endpoints,
};

const AWKWARD: &str = "it's \"$HOME\" `id` $(id) \\n é\n--DROVER-BOUNDARY\nUNIT\n]] = {{x}}";
const IMAGE: &str = "ami-0a1b2c3d";

fn render(settings: Value) -> String {
    user_data("shop", &endpoints(), &group(settings)).unwrap().unwrap()
}

fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).env("PYTHONUTF8", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The type and body of each part, as cloud-init's MIME parser sees them.
fn parts(text: &str) -> Vec<(String, String)> {
    let script = "import email, json, sys
message = email.message_from_bytes(sys.argv[1].encode())
assert message.is_multipart() and not any(part.defects for part in message.walk())
print(json.dumps([[p.get_content_type(), p.get_payload(decode=True).decode()] for p in message.get_payload()]))";
    serde_json::from_str(&run("python3", &["-c", script, text])).unwrap()
}

fn node_config(text: &str) -> Value {
    let (kind, body) = parts(text).remove(0);
    assert_eq!(kind, "application/node.eks.aws");
    serde_saphyr::from_str(&body).unwrap()
}

fn toml(text: &str) -> Value {
    let script = "import json, sys, tomllib; print(json.dumps(tomllib.loads(sys.argv[1])))";
    serde_json::from_str(&run("python3", &["-c", script, text])).unwrap()
}

#[test]
fn commands_reach_bash_unchanged() {
    let print = format!("cat <<'END'\n{AWKWARD}\nEND");
    let parts = parts(&render(json!({ "preBootstrapCommands": [print], "postBootstrapCommands": [print] })));

    let [(_, before), (_, installer)] = &parts[..] else { panic!("{parts:?}") };
    assert!(parts.iter().all(|(kind, _)| kind == "text/x-shellscript"));
    assert_eq!(run("bash", &["-c", before]), format!("{AWKWARD}\n"));
    run("bash", &["-n", "-c", installer]);
    let (decode, _) = installer.lines().find_map(|line| line.split_once(" > /usr/local/bin/")).unwrap();
    assert_eq!(&run("bash", &["-c", decode]), before);
}

#[test]
fn a_custom_image_is_told_all_that_nodeadm_needs() {
    let text = render(json!({
        "ami": IMAGE,
        "labels": { "tier": "web" },
        "taints": [{ "key": "only", "value": "web", "effect": "NoSchedule" }],
        "kubeletExtraConfig": { "providerID": AWKWARD },
    }));

    let cluster = json!({
        "name": "shop",
        "apiServerEndpoint": endpoints().endpoint,
        "certificateAuthority": endpoints().certificate_authority,
        "cidr": "172.20.0.0/16",
    });
    let flags = ["--node-labels=drover.dev/group=web,tier=web", "--register-with-taints=only=web:NoSchedule"];
    let spec = json!({ "cluster": cluster, "kubelet": { "config": { "providerID": AWKWARD }, "flags": flags } });
    assert_eq!(
        node_config(&text),
        json!({ "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec })
    );
}

#[test]
fn the_pod_limit_has_one_value_whoever_supplies_the_image() {
    for settings in [json!({ "maxPodsPerNode": 35 }), json!({ "maxPodsPerNode": 35, "ami": IMAGE })] {
        let kubelet = node_config(&render(settings))["spec"]["kubelet"].take();
        let flags =
            kubelet["flags"].as_array().unwrap().iter().filter_map(|flag| flag.as_str()?.strip_prefix("--max-pods="));
        assert_eq!((flags.collect::<Vec<_>>(), &kubelet["config"]["maxPods"]), (vec!["35"], &json!(35)));
    }
    assert!(try_group(json!({ "kubeletExtraConfig": { "maxPods": 35 } })).is_err());
}

#[test]
fn bottlerocket_settings_stay_text_and_join_an_ipv6_cluster() {
    let settings = json!({ "motd": AWKWARD, "kernel": { "sysctl": { "vm.max_map_count": "262144" } } });
    let taints = [json!({ "key": "example.com/only", "effect": "NoExecute" })];
    let group = group(
        json!({ "type": "asg", "amiFamily": "Bottlerocket", "bottlerocketSettings": settings, "taints": taints }),
    );
    let endpoints = Endpoints { service_cidr: "fd12:3456:789a::/108".into(), ..endpoints() };

    let mut expected = settings;
    expected["kubernetes"] = json!({
        "cluster-name": "shop",
        "api-server": endpoints.endpoint,
        "cluster-certificate": endpoints.certificate_authority,
        "cluster-dns-ip": "fd12:3456:789a::a",
        "node-labels": { "drover.dev/group": "web" },
        "node-taints": { "example.com/only": [":NoExecute"] },
    });
    assert_eq!(toml(&user_data("shop", &endpoints, &group).unwrap().unwrap()), json!({ "settings": expected }));
}

#[test]
fn windows_commands_surround_the_bootstrap_and_cannot_end_the_script() {
    let windows = |before: &str| json!({ "type": "asg", "amiFamily": "WindowsServer2022CoreContainer", "preBootstrapCommands": [before], "postBootstrapCommands": ["after"] });

    let text = render(windows(AWKWARD));

    let inner = text.strip_prefix(&format!("<powershell>\n{AWKWARD}\n")).unwrap();
    let bootstrap = inner.strip_suffix("\nafter\n</powershell>\n").unwrap();
    assert!(bootstrap.contains("Start-EKSBootstrap.ps1") && bootstrap.contains("-DNSClusterIP '172.20.0.10'"));
    assert!(try_group(windows("</PowerShell>")).is_err());
}

#[test]
fn a_template_has_only_its_placeholders_filled() {
    let template = format!(
        "{AWKWARD}\n{}",
        "{{clusterName}} {{endpoint}} {{certificateAuthority}} {{serviceCIDR}} {{kubeletFlags}}"
    );
    let Endpoints { endpoint, certificate_authority, .. } = endpoints();

    assert_eq!(
        render(json!({ "ami": IMAGE, "userDataTemplate": template })),
        format!("{AWKWARD}\nshop {endpoint} {certificate_authority} 172.20.0.0/16 --node-labels=drover.dev/group=web")
    );
    assert!(try_group(json!({ "ami": IMAGE, "userDataTemplate": "no flags" })).is_err());
    assert!(try_group(json!({ "ami": IMAGE, "userDataTemplate": template, "maxPodsPerNode": 9 })).is_err());
}

#[test]
fn every_boot_setting_shows_in_the_user_data_or_is_refused() {
    let families = ["AmazonLinux2023", "Bottlerocket", "WindowsServer2022CoreContainer"];
    let kinds = [json!({}), json!({ "ami": IMAGE }), json!({ "type": "asg" })];
    let settings = [
        ("preBootstrapCommands", json!(["true"])),
        ("postBootstrapCommands", json!(["true"])),
        ("maxPodsPerNode", json!(35)),
        ("kubeletExtraConfig", json!({ "podPidsLimit": 99 })),
        ("bottlerocketSettings", json!({ "motd": "hello" })),
        ("userDataTemplate", json!("{{kubeletFlags}}")),
    ];
    let mut accepted = 0;
    for (family, mut plain, (key, value)) in iproduct!(families, kinds, settings) {
        plain["amiFamily"] = family.into();
        let mut with = plain.clone();
        with[key] = value;
        if let Ok(group_with) = try_group(with.clone()) {
            let [plain, changed] = [group(plain), group_with].map(|it| user_data("shop", &endpoints(), &it).unwrap());
            assert_ne!(plain, changed, "{with}");
            accepted += 1;
        }
    }
    assert_eq!(accepted, 25);
}

#[test]
fn user_data_beyond_the_limit_is_refused() {
    let group = group(json!({ "preBootstrapCommands": ["#".repeat(14_000)] }));
    assert!(user_data("shop", &endpoints(), &group).unwrap_err().contains("the limit is 13312"));
}
