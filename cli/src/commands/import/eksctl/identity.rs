//! The parts of an eksctl file that grant rights: access, service accounts and add-ons.

use serde_json::{Value, json};

use super::{
    TODO,
    ledger::{Keys, items, or, switch},
};

pub const PASSABLE: &str = "the role must be among the stack's `PassableRoles`";
pub const OWN_ROLES: &str = "`vpc-cni` and `aws-ebs-csi-driver` always get roles of their own";
pub const BOUNDARY: &str = "every role gets the stack's `PermissionsBoundary`";
pub const CAPPED: &str = "the stack's permissions boundary caps what it grants";
const NAMED: &str = "Drover names the role, and `drover outputs` prints it";
const PRESETS: [(&str, &str); 5] = [
    ("autoScaler", "cluster-autoscaler"),
    ("awsLoadBalancerController", "load-balancer-controller"),
    ("certManager", "cert-manager"),
    ("ebsCSIController", "ebs-csi"),
    ("externalDNS", "external-dns"),
];

pub fn access(root: &mut Keys, given: &[String]) -> Value {
    let mut config = root.section("accessConfig");
    config.change("authenticationMode", "rights come from access entries, not from `aws-auth`");
    config.change("bootstrapClusterCreatorAdminPermissions", "full rights go to `access.admins`");
    let mut admins: Vec<Value> = given.iter().map(|arn| arn.as_str().into()).collect();
    let mut entries = Vec::new();
    for mut entry in config.list("accessEntries") {
        if entry.peek("type").as_str().is_some_and(|kind| kind != "STANDARD") {
            entry.abandon("Drover makes entries for its own nodes, and for no others");
            continue;
        }
        entry.carry("type");
        let policies: Value = entry.list("accessPolicies").into_iter().map(access_policy).collect();
        let mut converted = json!({ "accessPolicies": policies });
        entry.copy("principalARN kubernetesGroups kubernetesUsername", &mut converted);
        let is_admin = converted["accessPolicies"]
            == json!([{ "name": "AmazonEKSClusterAdminPolicy", "namespaces": null }])
            && converted["kubernetesUsername"].is_null()
            && converted["kubernetesGroups"].is_null();
        if is_admin { admins.push(converted["principalARN"].take()) } else { entries.push(converted) }
    }
    for mut mapping in root.list("iamIdentityMappings") {
        let groups = items(mapping.peek("groups").clone());
        if mapping.peek("arn").is_null() || groups.contains(&"system:nodes".into()) {
            mapping.abandon("only a mapping of one person's role or user becomes an access entry");
            continue;
        }
        let arn = mapping.change("arn", "it becomes an access entry, which needs the role's path in the ARN");
        mapping.carry("noDuplicateARNs");
        if groups.contains(&"system:masters".into()) {
            mapping.change("groups", "`system:masters` becomes `access.admins`");
            mapping.change("username", "EKS derives an admin's name from the ARN");
            admins.push(arn);
        } else {
            let (name, groups) = (mapping.carry("username"), mapping.carry("groups"));
            entries.push(json!({ "principalARN": arn, "kubernetesUsername": name, "kubernetesGroups": groups }));
        }
    }
    json!({ "admins": if admins.is_empty() { json!([TODO]) } else { admins.into() }, "entries": entries })
}

fn access_policy(mut policy: Keys) -> Value {
    let (arn, mut scope) = (policy.carry("policyARN"), policy.section("accessScope"));
    // With no namespaces, a policy would apply to the whole cluster.
    let limited = scope.carry("type").as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("namespace"));
    let namespaces = match scope.carry("namespaces") {
        none if limited && items(none.clone()).is_empty() => TODO.into(),
        namespaces => namespaces,
    };
    json!({ "name": arn.as_str().and_then(|arn| arn.rsplit('/').next()), "namespaces": namespaces })
}

pub fn service_accounts(iam: &mut Keys) -> Vec<Value> {
    if switch(iam.peek("withOIDC")) == Some(false) {
        iam.change("withOIDC", "it is turned on, since add-ons get their roles through it");
    }
    iam.carry("withOIDC");
    iam.change("serviceRolePermissionsBoundary", BOUNDARY);
    let mut accounts = Vec::new();
    for (key, pod_identity) in [("serviceAccounts", false), ("podIdentityAssociations", true)] {
        for mut account in iam.list(key) {
            if ["attachRoleARN", "roleARN"].iter().any(|key| !account.peek(key).is_null()) {
                account.abandon("Drover binds service accounts only to roles that it makes");
                continue;
            }
            let (name, namespace, policies) = if pod_identity {
                account.expect("createServiceAccount", false, "make the service account with your workload");
                let policies = policies(&mut account, "permissionPolicyARNs", "permissionPolicy");
                (account.carry("serviceAccountName"), account.carry("namespace"), policies)
            } else {
                let mut metadata = account.section("metadata");
                let name = match switch(account.peek("roleOnly")) {
                    Some(true) => metadata.carry("name"),
                    _ => metadata.change(
                        "name",
                        "Drover makes the role; make the service account yourself, and Drover annotates it",
                    ),
                };
                account.carry("roleOnly");
                (name, metadata.carry("namespace"), policies(&mut account, "attachPolicyARNs", "attachPolicy"))
            };
            account.change("roleName", NAMED);
            account.change("permissionsBoundary", BOUNDARY);
            account.change("permissionsBoundaryARN", BOUNDARY);
            let mut known = account.section("wellKnownPolicies");
            let presets = PRESETS.iter().filter(|(key, _)| known.flag(key) == Some(true)).map(|(_, preset)| *preset);
            accounts.push(json!({
                "name": name,
                "namespace": or(namespace, "default"),
                "podIdentity": pod_identity,
                "presets": presets.collect::<Value>(),
                "iam": policies,
            }));
        }
    }
    accounts
}

pub fn policies(keys: &mut Keys, arns: &str, document: &str) -> Value {
    json!({ "attachPolicyARNs": keys.change(arns, CAPPED), "attachPolicy": keys.change(document, CAPPED) })
}

pub fn addon(mut addon: Keys) -> Value {
    let name = addon.carry("name");
    let gets_role = drover_spec::Addon { name: name.as_str().unwrap_or_default().into(), ..Default::default() }
        .service_account()
        .is_some();
    let mut converted =
        json!({ "name": name, "serviceAccountRoleARN": addon.change("serviceAccountRoleARN", PASSABLE) });
    addon.copy("resolveConflicts", &mut converted);
    match addon.peek("version").as_str() {
        Some("latest") => drop(addon.change("version", "left to EKS's default: in a spec, `latest` keeps updating")),
        Some(partial) if !partial.contains("-eksbuild") => {
            addon.change("version", &format!("left to EKS's default: `{partial}` is not a whole version"));
        }
        _ => converted["version"] = addon.carry("version"),
    }
    // eksctl takes JSON or YAML inside a string.
    let values = addon.carry("configurationValues");
    let parsed = values.as_str().and_then(|text| serde_saphyr::from_str::<Value>(text).ok());
    converted["configurationValues"] = parsed.unwrap_or(values);
    for key in ["wellKnownPolicies", "useDefaultPodIdentityAssociations", "podIdentityAssociations"] {
        if gets_role {
            addon.change(key, OWN_ROLES);
        }
    }
    if gets_role {
        converted["iam"] = policies(&mut addon, "attachPolicyARNs", "attachPolicy");
    }
    for key in ["attachPolicyARNs", "attachPolicy", "wellKnownPolicies", "podIdentityAssociations"] {
        addon.refuse(key, "list the add-on's service account in `iam.serviceAccounts`, with `podIdentity`");
    }
    converted
}
