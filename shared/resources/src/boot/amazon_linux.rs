//! Amazon Linux 2023: a MIME document with nodeadm's configuration and scripts for cloud-init.

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_spec::NodeGroup;
use serde_json::{Map, json};

use super::Join;

const SCRIPT: &str = "text/x-shellscript";

pub fn render(group: &NodeGroup, join: Option<Join>) -> Option<String> {
    let (pre, post) = (&group.pre_bootstrap_commands, &group.post_bootstrap_commands);
    // nodeadm starts the kubelet after cloud-init has run its scripts.
    let parts = [
        node_config(group, join).map(|config| ("application/node.eks.aws", config)),
        (!pre.is_empty()).then(|| (SCRIPT, script(pre))),
        (!post.is_empty()).then(|| (SCRIPT, after_kubelet(&script(post)))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| multipart(&parts))
}

fn node_config(group: &NodeGroup, join: Option<Join>) -> Option<String> {
    let mut config = group.kubelet_extra_config.clone().unwrap_or_default();
    let mut flags = join.map(Join::kubelet_flags).unwrap_or_default();
    if let Some(pods) = group.max_pods_per_node {
        // EKS merges its own `maxPods` into the file, and a flag outranks the file.
        config.insert("maxPods".into(), pods.into());
        flags.push(format!("--max-pods={pods}"));
    }
    let mut spec = Map::new();
    if let Some(Join { cluster, endpoints, .. }) = join {
        let (endpoint, authority) = (&endpoints.endpoint, &endpoints.certificate_authority);
        let details = json!({ "name": cluster, "apiServerEndpoint": endpoint, "certificateAuthority": authority, "cidr": endpoints.service_cidr });
        spec.insert("cluster".into(), details);
    }
    if !config.is_empty() || !flags.is_empty() {
        spec.insert("kubelet".into(), json!({ "config": config, "flags": flags }));
    }
    // JSON is YAML, and leaves no doubt about what is text.
    let mut document = json!({ "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec });
    document.sort_all_objects();
    (!spec.is_empty()).then(|| format!("{document:#}\n"))
}

fn script(commands: &[String]) -> String {
    format!("#!/bin/bash\nset -o errexit -o pipefail\n{}\n", commands.join("\n"))
}

fn after_kubelet(script: &str) -> String {
    let encoded = BASE64_STANDARD.encode(script);
    format!(
        "#!/bin/bash
set -o errexit -o pipefail
echo {encoded} | base64 --decode > /usr/local/bin/drover-post-bootstrap
chmod 700 /usr/local/bin/drover-post-bootstrap
cat > /etc/systemd/system/drover-post-bootstrap.service <<'UNIT'
[Unit]
After=nodeadm-run.service
[Service]
Type=oneshot
ExecStart=/usr/local/bin/drover-post-bootstrap
UNIT
systemctl daemon-reload
systemctl start --no-block drover-post-bootstrap.service
"
    )
}

fn multipart(parts: &[(&str, String)]) -> String {
    let mut boundary = "DROVER-BOUNDARY".to_owned();
    while parts.iter().any(|(_, body)| body.contains(&boundary)) {
        boundary = format!("DROVER-{}", crate::owner::digest(&(&boundary, parts)));
    }
    let mut text = format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n");
    for (kind, body) in parts {
        let charset = if *kind == SCRIPT { "; charset=\"utf-8\"" } else { "" };
        text += &format!("--{boundary}\nContent-Type: {kind}{charset}\n\n{body}\n");
    }
    text + &format!("--{boundary}--\n")
}
