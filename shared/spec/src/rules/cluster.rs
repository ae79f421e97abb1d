//! Rules for everything but the node groups.

use super::Findings;
use crate::{Endpoint, IpFamily, Network, Spec};

/// The retentions that CloudWatch Logs takes.
const RETENTION_DAYS: [u16; 22] =
    [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653];

pub fn check(spec: &Spec, findings: &mut Findings) {
    findings.tags("metadata.tags", &spec.metadata.tags);
    findings.refuse(spec.metadata.tags.len() > 30, "metadata.tags", "the limit is 30 tags");
    control_plane(spec, findings);
    network(&spec.network, findings);
    access(spec, findings);
    addons(spec, findings);
}

fn control_plane(spec: &Spec, findings: &mut Findings) {
    let plane = &spec.control_plane;
    let at = |key: &str| format!("controlPlane.{key}");
    let limited = !plane.public_access_cidrs.is_empty();
    findings.refuse(
        plane.endpoint == Endpoint::Private && limited,
        at("publicAccessCIDRs"),
        "the endpoint is not public",
    );
    let days = plane.logging.retention_days;
    let message = format!("CloudWatch keeps logs for one of {RETENTION_DAYS:?} days, not {days}");
    findings.refuse(days != 0 && !RETENTION_DAYS.contains(&days), at("logging.retentionDays"), message);
    let secrets = &plane.secrets_encryption;
    findings.refuse(
        secrets.create_key && secrets.key_arn.is_some(),
        at("secretsEncryption"),
        "give `createKey` or `keyARN`, not both",
    );
    if let Some(services) = plane.service_ipv4_cidr {
        let path = at("serviceIPv4CIDR");
        let private = services.network().is_private() && services.broadcast().is_private();
        let valid = private && (12..=24).contains(&services.prefix_len()) && services == services.trunc();
        findings.refuse(!valid, &path, format!("`{services}` is not a private network between /12 and /24"));
        findings.refuse(plane.ip_family == IpFamily::IPv6, &path, "Services in an IPv6 cluster have no IPv4 range");
        let overlaps = spec.network.cidr.is_some_and(|vpc| vpc.contains(&services) || services.contains(&vpc));
        findings.refuse(overlaps, &path, "it overlaps `network.cidr`");
    }
    let builds_vpc = spec.network.cidr.is_some();
    let message = "IPv6 needs an existing VPC with IPv6 subnets; the VPC that Drover builds has none";
    findings.refuse(builds_vpc && plane.ip_family == IpFamily::IPv6, at("ipFamily"), message);
    let message = "Drover's functions could not reach a private endpoint in a VPC that does not exist yet";
    findings.refuse(builds_vpc && plane.endpoint == Endpoint::Private, at("endpoint"), message);
    findings.refuse(
        builds_vpc && !plane.subnets.is_empty(),
        at("subnets"),
        "subnets can be named only in an existing VPC",
    );
    findings.refuse(
        plane.security_groups.attach_ids.len() > 3,
        at("securityGroups.attachIDs"),
        "the limit is 3 groups",
    );
    findings.security_groups(&at("securityGroups"), &plane.security_groups);
    findings.policies("controlPlane", &plane.iam, plane.role_arn.as_ref());
}

fn network(network: &Network, findings: &mut Findings) {
    findings.security_groups("network.nodeSecurityGroups", &network.node_security_groups);
    match (&network.vpc_id, network.cidr) {
        (Some(_), None) => {
            let subnets = network.private_subnets.len().max(network.public_subnets.len());
            findings.refuse(subnets < 2, "network.privateSubnets", "EKS needs subnets in at least two zones");
            let message = "it applies only to a VPC that Drover builds from `cidr`";
            findings.refuse(!network.availability_zones.is_empty(), "network.availabilityZones", message);
            findings.refuse(network.single_nat_gateway, "network.singleNatGateway", message);
            for subnet in network.private_subnets.intersection(&network.public_subnets) {
                findings.refuse(true, "network.publicSubnets", format!("`{subnet}` is also listed as private"));
            }
        }
        (None, Some(cidr)) => {
            let valid = (16..=20).contains(&cidr.prefix_len()) && cidr == cidr.trunc();
            findings.refuse(!valid, "network.cidr", format!("`{cidr}` is not a network between /16 and /20"));
            let zones = &network.availability_zones;
            findings.refuse(
                !(2..=6).contains(&zones.len()),
                "network.availabilityZones",
                "a new VPC needs two to six `availabilityZones`",
            );
            findings.unique("network.availabilityZones", zones.iter().enumerate());
            let message = "it applies only to an existing VPC";
            findings.refuse(!network.private_subnets.is_empty(), "network.privateSubnets", message);
            findings.refuse(!network.public_subnets.is_empty(), "network.publicSubnets", message);
            findings.refuse(network.tag_subnets, "network.tagSubnets", message);
        }
        _ => findings.refuse(true, "network", "give either `vpcId`, to use a VPC, or `cidr`, to build one"),
    }
}

fn access(spec: &Spec, findings: &mut Findings) {
    let entries = &spec.access.entries;
    findings.unique("access.entries", entries.iter().map(|entry| &entry.principal_arn).enumerate());
    for (index, entry) in entries.iter().enumerate() {
        let path = format!("access.entries[{index}]");
        findings.refuse(
            spec.access.admins.contains(&entry.principal_arn),
            &path,
            "this principal is already in `admins`",
        );
        for group in entry.kubernetes_groups.iter().filter(|group| group.starts_with("system:")) {
            let message = format!("EKS refuses the group `{group}`; for full rights, list the principal in `admins`");
            findings.refuse(true, format!("{path}.kubernetesGroups"), message);
        }
        let reserved =
            |name: &String| ["system:", "eks:", "aws:", "amazon:", "iam:"].iter().any(|start| name.starts_with(start));
        findings.refuse(
            entry.kubernetes_username.as_ref().is_some_and(reserved),
            format!("{path}.kubernetesUsername"),
            "EKS reserves this prefix",
        );
        findings.unique(
            &format!("{path}.accessPolicies"),
            entry.access_policies.iter().map(|policy| &policy.name).enumerate(),
        );
    }
    for arn in spec.access.admins.iter().chain(entries.iter().map(|entry| &entry.principal_arn)) {
        findings.refuse(
            arn.contains(":role/aws-service-role/"),
            "access",
            format!("EKS refuses the service-linked role `{arn}`"),
        );
    }
    let accounts = &spec.iam.service_accounts;
    let needs_oidc = spec.all_service_accounts().iter().any(|account| !account.pod_identity)
        || spec
            .all_addons()
            .iter()
            .any(|addon| addon.service_account().is_some() || addon.service_account_role_arn.is_some())
        || !spec.iam.oidc_audiences.is_empty();
    findings.refuse(
        needs_oidc && !spec.iam.with_oidc,
        "iam.withOIDC",
        "the roles of service accounts and add-ons need the provider",
    );
    let names = accounts.iter().map(|account| format!("{}/{}", account.namespace, account.name));
    findings.unique("iam.serviceAccounts", names.enumerate());
    for (index, account) in accounts.iter().enumerate() {
        findings.policies(&format!("iam.serviceAccounts[{index}]"), &account.iam, None);
    }
}

fn addons(spec: &Spec, findings: &mut Findings) {
    findings.unique("addons", spec.addons.iter().map(|addon| &addon.name).enumerate());
    for (index, addon) in spec.addons.iter().enumerate() {
        let path = format!("addons[{index}]");
        findings.refuse(
            addon.without_role && addon.service_account_role_arn.is_some(),
            &path,
            "give `withoutRole` or `serviceAccountRoleARN`, not both",
        );
        findings.policies(&path, &addon.iam, addon.service_account_role_arn.as_ref());
        let message = "Drover makes no role for this add-on; list its service account in `iam.serviceAccounts` with `podIdentity`";
        findings.refuse(addon.service_account().is_none() && !addon.iam.is_empty(), format!("{path}.iam"), message);
    }
}
