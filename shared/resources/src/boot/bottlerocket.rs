//! Bottlerocket: plain TOML settings.

use std::collections::BTreeMap;

use drover_spec::NodeGroup;
use serde_json::{Map, Value, json};

use super::Join;

pub fn render(group: &NodeGroup, join: Option<Join>) -> Result<Option<String>, String> {
    let mut ours = Map::new();
    ours.extend(group.max_pods_per_node.map(|pods| ("max-pods".into(), pods.into())));
    if let Some(join @ Join { cluster, endpoints, .. }) = join {
        let mut taints = BTreeMap::<&str, Vec<String>>::new();
        for taint in &group.taints {
            taints.entry(&taint.key).or_default().push(format!("{}:{}", taint.value, taint.effect));
        }
        ours.insert("cluster-name".into(), cluster.into());
        ours.insert("api-server".into(), endpoints.endpoint.as_str().into());
        ours.insert("cluster-certificate".into(), endpoints.certificate_authority.as_str().into());
        ours.insert("node-labels".into(), json!(group.node_labels()));
        ours.extend((!taints.is_empty()).then(|| ("node-taints".into(), json!(taints))));
        ours.extend(join.dns_address().map(|address| ("cluster-dns-ip".into(), address.into())));
    }

    let mut settings = group.bottlerocket_settings.clone().unwrap_or_default();
    for (key, value) in ours {
        let kubernetes = settings.entry("kubernetes").or_insert_with(|| json!({})).as_object_mut();
        if kubernetes.ok_or("`bottlerocketSettings.kubernetes` must be a mapping")?.insert(key.clone(), value).is_some()
        {
            return Err(format!(
                "`bottlerocketSettings.kubernetes.{key}` is set by Drover, from the group's own settings"
            ));
        }
    }
    if settings.is_empty() {
        return Ok(None);
    }
    let mut document = json!({ "settings": Value::from(settings) });
    document.sort_all_objects();
    let text = toml::to_string(&document)
        .map_err(|error| format!("`bottlerocketSettings` cannot be written as TOML: {error}"))?;
    let breaks_merge = |line: &str| line.contains("\\\"") || (line.starts_with('[') && line.contains('"'));
    if join.is_none() && text.lines().any(breaks_merge) {
        return Err(
            "EKS cannot merge `bottlerocketSettings` with escaped quotes or dotted table names; use `type: asg`".into(),
        );
    }
    Ok(Some(text))
}
