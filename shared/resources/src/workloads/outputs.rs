//! The values that `${outputs.NAME}` stands for.

use drover_spec::{Pairs, Spec, fill_references};
use serde_json::Value;

use super::Roles;
use crate::Owner;

pub struct Outputs(Pairs);

impl Outputs {
    /// A plan's outputs, less the placeholders for what does not exist yet, with the cluster's own address.
    pub fn new(owner: Owner, planned: &Pairs) -> Self {
        let mut known = planned.clone();
        known.retain(|_, value| !value.starts_with('('));
        let host = planned.get("endpoint").and_then(|url| url.rsplit("//").next()?.split([':', '/']).next());
        let more = [("name", owner.cluster), ("account", &owner.stack.account), ("region", &owner.stack.region)];
        let more = more.into_iter().chain(host.map(|host| ("endpointHost", host)));
        known.extend(more.map(|(name, value)| (name.into(), value.into())));
        Self(known)
    }

    /// Fills in what is known, and names an output that is not.
    pub(crate) fn fill(&self, value: &mut Value) -> Option<String> {
        let mut missing = None;
        fill_references(value, "", &mut |_, name| {
            let found = self.0.get(name).cloned();
            if found.is_none() {
                missing = Some(name.into());
            }
            found
        });
        missing
    }

    /// The role of each service account that finds its own by an annotation.
    pub(crate) fn roles(&self, spec: &Spec) -> Roles {
        let annotated = spec.all_service_accounts().into_iter().filter(|account| !account.pod_identity);
        let names = annotated.map(|account| format!("{}/{}", account.namespace, account.name));
        names.filter_map(|name| Some((name.clone(), self.0.get(&format!("roles.{name}"))?.clone()))).collect()
    }
}
