//! Access to the cluster for people and for Drover, and access to AWS for service accounts.

use drover_spec::{Policies, Preset};

use crate::{
    Gate,
    kinds::{AccessEntry, Authentication, FunctionRights, OidcProvider, PodIdentity, Role},
    planner::{Planner, Ref, Want},
    policy::Policy,
};

/// Returns the OIDC provider.
pub fn want(planner: &mut Planner, cluster: &Ref) -> Option<Ref> {
    let authentication = want_authentication(planner);
    want_function_access(planner, authentication.as_ref());
    let spec = planner.inputs.spec;
    for admin in &spec.access.admins {
        want_entry(planner, AccessEntry::admin(admin));
    }
    for entry in &spec.access.entries {
        let policies =
            entry.access_policies.iter().map(|policy| (policy.name.clone(), policy.namespaces.clone())).collect();
        let (username, groups) = (entry.kubernetes_username.clone(), entry.kubernetes_groups.clone());
        want_entry(planner, AccessEntry { username, groups, policies, ..AccessEntry::standard(&entry.principal_arn) });
    }

    let issuer =
        planner.world.cluster().and_then(|live| live.extra.endpoints.as_ref()).map(|found| found.issuer.clone());
    let provider = OidcProvider {
        issuer: issuer.unwrap_or_else(|| format!("({})", cluster.address)),
        audiences: spec.iam.oidc_audiences.iter().cloned().chain(["sts.amazonaws.com".into()]).collect(),
    };
    let provider = spec.iam.with_oidc.then(|| planner.want(Want::new(spec.name(), provider)));
    for account in spec.all_service_accounts() {
        let (namespace, name) = (account.namespace.clone(), account.name.clone());
        let through = provider.as_ref().filter(|_| !account.pod_identity);
        let role = want_account_role(
            planner,
            &format!("{namespace}/{name}"),
            (&namespace, &name),
            through,
            &account.iam,
            account.presets.iter().copied(),
        );
        if account.pod_identity {
            let association = PodIdentity { namespace, service_account: name, role };
            planner.want(Want::new(association.name(), association));
        }
    }
    provider
}

pub fn want_entry(planner: &mut Planner, entry: AccessEntry) -> Ref {
    planner.want(Want::new(AccessEntry::name(planner.owner(), &entry.principal), entry))
}

/// Only a cluster that Drover did not make may lack access entries.
pub fn want_authentication(planner: &mut Planner) -> Option<Ref> {
    let spec = planner.inputs.spec;
    let gate = if spec.control_plane.enable_access_entries {
        Gate::Open
    } else {
        Gate::Blocked("it needs `enableAccessEntries`".into())
    };
    let live = planner.world.find::<Authentication>(spec.name());
    let gate = if live.is_some_and(|live| live.state.access_entries) { Gate::Open } else { gate };
    live.map(|_| planner.want(Want::new(spec.name(), Authentication { access_entries: true }).gate(gate)))
}

/// `reconcile` applies arbitrary objects, so it is an administrator. The others get only what they call.
pub fn want_function_access(planner: &mut Planner, authentication: Option<&Ref>) {
    let want_entry = |planner: &mut Planner, entry: AccessEntry| {
        planner.want(Want::new(AccessEntry::name(planner.owner(), &entry.principal), entry).after(authentication))
    };
    let mut reachable = true;
    for (function, role) in AccessEntry::functions(planner.owner()) {
        let Some(rules) = planner.inputs.function_rights.get(function) else {
            want_entry(planner, AccessEntry::admin(role));
            continue;
        };
        let group = FunctionRights::group(function);
        let entry = want_entry(planner, AccessEntry { groups: [group.clone()].into(), ..AccessEntry::standard(role) });
        let rights = planner.want(Want::new(function, FunctionRights { rules: rules.clone(), groups: vec![group] }));
        reachable &= entry.usable && rights.usable;
    }
    planner.plan.reachable = reachable;
}

/// A role for one service account, trusted through the OIDC `provider` or, without one, through Pod Identity.
pub fn want_account_role(
    planner: &mut Planner,
    role_name: &str,
    (namespace, name): (&str, &str),
    provider: Option<&Ref>,
    policies: &Policies,
    presets: impl IntoIterator<Item = Preset>,
) -> String {
    let owner = planner.owner();
    let trust = match provider {
        Some(provider) => Policy::trusting_service_account(&provider.id, namespace, name),
        None => Policy::trusting_pod_identity(&owner.cluster_arn(), namespace, name),
    };
    let mut role = Role::new(owner, trust, policies);
    for preset in presets {
        role.grant(preset, owner, planner.inputs.spec.control_plane.ip_family);
    }
    let role = planner.want(Want::new(role_name, role).after(provider)).id;
    planner.output(format!("roles.{role_name}"), &role);
    role
}
