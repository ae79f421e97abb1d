//! What AWS and Kubernetes allow in tags, labels and taints.

use super::Findings;
use crate::{GroupKind, NodeGroup, Pairs};

impl Findings {
    pub(super) fn tags(&mut self, path: &str, tags: &Pairs) {
        let allowed = |text: &str| text.chars().all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c));
        for (key, value) in tags {
            let path = format!("{path}.{key}");
            let lower = key.to_lowercase();
            let reserved =
                ["aws:", "eks:", "drover.dev/", "kubernetes.io/cluster/", "k8s.io/cluster-autoscaler/enabled"];
            if let Some(prefix) = reserved.iter().find(|prefix| lower.starts_with(**prefix)) {
                self.refuse(true, &path, format!("tags that start with `{prefix}` are set by AWS or by Drover"));
            }
            let fits = (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256;
            self.refuse(!fits, &path, "a tag's key has 1 to 128 characters, and its value at most 256");
            self.refuse(
                !allowed(key) || !allowed(value),
                &path,
                "a tag holds only letters, digits, spaces and `_.:/=+-@`",
            );
        }
    }

    pub(super) fn labels_and_taints(&mut self, path: &str, group: &NodeGroup) {
        let managed = group.kind == GroupKind::Managed;
        for (key, value) in &group.labels {
            let path = format!("{path}.labels.{key}");
            self.key_and_value(&path, key, value, managed);
            self.refuse(managed && value.is_empty(), &path, "EKS takes no empty label on a managed group");
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            let under = |parent: &str| domain == parent || domain.ends_with(&format!(".{parent}"));
            let kubelet_may_set = under("node.kubernetes.io") || under("kubelet.kubernetes.io");
            let reserved = ["kubernetes.io", "k8s.io", "eks.amazonaws.com", "drover.dev"].into_iter().any(under);
            self.refuse(
                reserved && !kubelet_may_set,
                &path,
                format!("a node cannot give itself a label under `{domain}`"),
            );
        }
        for (index, taint) in group.taints.iter().enumerate() {
            self.key_and_value(&format!("{path}.taints[{index}]"), &taint.key, &taint.value, managed);
        }
        let keys = group.taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect));
        self.unique(&format!("{path}.taints"), keys.enumerate());
    }

    fn key_and_value(&mut self, path: &str, key: &str, value: &str, managed: bool) {
        let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
        let is_domain = |domain: &str| {
            domain.len() <= 253
                && domain.split('.').all(|part| is_name(part) && !part.contains(|c: char| c == '_' || c.is_uppercase()))
        };
        self.refuse(
            !is_name(name) || !domain.is_none_or(is_domain),
            path,
            format!("`{key}` is not a valid key in Kubernetes"),
        );
        self.refuse(managed && key.len() > 63, path, "EKS takes keys of at most 63 characters on a managed group");
        let message = format!("`{value}` is not a value of at most 63 letters, digits, `-`, `_` and `.`");
        self.refuse(!value.is_empty() && !is_name(value), path, message);
    }
}

fn is_name(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}
