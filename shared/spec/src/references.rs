//! `${outputs.NAME}` in manifests and values. It is replaced inside parsed text, so no output can alter structure.

use std::{collections::BTreeSet, sync::LazyLock};

use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::{Problem, Spec, read::nearest};

/// A second `$` in front keeps the rest as it is written.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(\$?)(\{outputs\.([\w./-]*)\})").expect("the pattern is valid"));

/// Replaces each reference in `value` that `lookup` knows. It is told the path, under `path`, and the output's name.
pub fn fill_references(value: &mut Value, path: &str, lookup: &mut impl FnMut(&str, &str) -> Option<String>) {
    match value {
        Value::String(text) if text.contains("${outputs.") => {
            let fill = |found: &Captures| match &found[1] {
                "" => lookup(path, &found[3]).unwrap_or_else(|| found[0].to_owned()),
                _ => format!("${}", &found[2]),
            };
            *text = REFERENCE.replace_all(text, fill).into_owned();
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                fill_references(item, &format!("{path}[{index}]"), lookup);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                fill_references(field, &format!("{path}.{key}"), lookup);
            }
        }
        _ => {}
    }
}

impl Spec {
    /// The outputs that this spec's cluster will have, and that are known `before_nodes` if that is set.
    pub fn output_names(&self, before_nodes: bool) -> BTreeSet<String> {
        let always = "name account region arn endpoint endpointHost issuer role securityGroup serviceCIDR vpc";
        let mut names: BTreeSet<String> = always.split(' ').map(String::from).collect();
        let secrets = &self.control_plane.secrets_encryption;
        names.extend((secrets.create_key || secrets.key_arn.is_some()).then(|| "secretsKey".into()));
        names.extend(self.all_service_accounts().iter().map(|it| format!("roles.{}/{}", it.namespace, it.name)));
        let with_role =
            |addon: &crate::Addon| addon.service_account().is_some() && addon.service_account_role_arn.is_none();
        names
            .extend(self.all_addons().into_iter().filter(with_role).map(|addon| format!("roles.addon-{}", addon.name)));
        if self.network.cidr.is_some() {
            names.extend(["natAddresses", "privateSubnets", "publicSubnets"].map(|what| format!("network.{what}")));
        }
        if !before_nodes {
            for group in self.groups() {
                names.extend(["role", "autoScalingGroup"].map(|what| format!("nodeGroups.{}.{what}", group.name)));
            }
        }
        names
    }

    /// A problem for each reference in `value`, which is at `path`, that could never be filled.
    pub fn unknown_references(&self, mut value: Value, path: &str, before_nodes: bool) -> Vec<Problem> {
        let (mut known, mut problems) = (None, Vec::new());
        fill_references(&mut value, path, &mut |path, name| {
            let known = known.get_or_insert_with(|| self.output_names(before_nodes));
            if before_nodes && name.starts_with("nodeGroups.") {
                problems.push(Problem::new(path, format!("the output `{name}` is not known before the nodes start")));
            } else if !known.contains(name) {
                let hint = nearest(name, known.iter().map(String::as_str)).map(|it| format!("did you mean `{it}`?"));
                problems.push(Problem { hint, ..Problem::new(path, format!("the cluster has no output `{name}`")) });
            }
            None
        });
        problems
    }
}
