//! The rules that span several fields. They need nothing from AWS.

mod cluster;
mod groups;
mod kubernetes;
mod names;
mod self_hosted;

use std::{collections::HashSet, hash::Hash};

use crate::{Policies, Problem, Protocol, SecurityGroups, Spec};

pub fn check(spec: &Spec) -> Vec<Problem> {
    let mut findings = Findings::default();
    let plane = &spec.control_plane;
    let needless =
        plane.enable_access_entries && (!spec.reaches_foreign_cluster() || plane.kubeconfig_secret.is_some());
    findings.refuse(
        needless,
        "controlPlane.enableAccessEntries",
        "it applies only to an EKS cluster that Drover did not make",
    );
    if !spec.is_existing() {
        cluster::check(spec, &mut findings);
        kubernetes::check(spec, &mut findings);
    }
    if spec.is_self_hosted() {
        self_hosted::check(spec, &mut findings);
    }
    groups::check(spec, &mut findings);
    findings.0
}

#[derive(Default)]
pub struct Findings(Vec<Problem>);

impl Findings {
    /// Reports `message` at `path` if `broken`.
    pub fn refuse(&mut self, broken: bool, path: impl Into<String>, message: impl Into<String>) {
        if broken {
            self.0.push(Problem::new(path, message));
        }
    }

    /// Reports each item of the list at `path` whose key came before.
    fn unique<K: Eq + Hash + Clone + ToString>(&mut self, path: &str, keys: impl IntoIterator<Item = (usize, K)>) {
        let mut seen = HashSet::new();
        for (index, key) in keys {
            let message = format!("`{}` appears twice", key.to_string());
            self.refuse(!seen.insert(key), format!("{path}[{index}]"), message);
        }
    }

    fn security_groups(&mut self, path: &str, groups: &SecurityGroups) {
        for (index, rule) in groups.rules.iter().enumerate() {
            let path = format!("{path}.rules[{index}]");
            let has_ports = matches!(rule.protocol, Protocol::Tcp | Protocol::Udp);
            self.refuse(has_ports && rule.ports.is_none(), &path, format!("`{}` needs `ports`", rule.protocol));
            self.refuse(!has_ports && rule.ports.is_some(), &path, format!("`{}` takes no `ports`", rule.protocol));
            let peers = rule.cidrs.len() + rule.security_group_ids.len() + rule.prefix_list_ids.len();
            let message = "the rule needs `cidrs`, `securityGroupIDs`, `prefixListIDs` or `self`";
            self.refuse(peers == 0 && !rule.itself, &path, message);
        }
    }

    /// Checks the `iam` section under `path`, which has no effect beside a role that the user supplies.
    fn policies(&mut self, path: &str, policies: &Policies, supplied_role: Option<&String>) {
        let message = "Drover adds no policy to a role that it did not make";
        self.refuse(supplied_role.is_some() && !policies.is_empty(), format!("{path}.iam"), message);
        if let Some(document) = &policies.attach_policy {
            let path = format!("{path}.iam.attachPolicy");
            self.refuse(!document.contains_key("Statement"), &path, "a policy document needs `Statement`");
            let size = serde_json::Value::from(document.clone()).to_string().len();
            self.refuse(size > 6144, &path, format!("the policy has {size} characters, and the limit is 6144"));
        }
    }
}
