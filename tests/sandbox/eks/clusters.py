"""The EKS API for clusters."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable
from datetime import date
from ipaddress import IPv4Network

from ministack.services import cloudwatch_logs, kms

from .. import iam
from ..api import AwsError, page, pick
from ..ec2 import network
from ..ec2.catalog import KUBERNETES_VERSIONS
from ..world import REGION, Json, arn, background, delays, later
from . import access
from .state import Cluster, cluster_of, clusters, in_use, invalid, minor, operation

_CREATOR = "bootstrapClusterCreatorAdminPermissions"
_DEFAULT_VERSION = "1.35"
_LOG_TYPES = ["api", "audit", "authenticator", "controllerManager", "scheduler"]
_MODES = ["CONFIG_MAP", "API_AND_CONFIG_MAP", "API"]
_ENDPOINT_KEYS = ("endpointPublicAccess", "endpointPrivateAccess", "publicAccessCidrs")
_PLAIN_UPDATES = {
    "accessConfig": "AccessConfigUpdate",
    "deletionProtection": "DeletionProtectionUpdate",
    "upgradePolicy": "UpgradePolicyUpdate",
    "zonalShiftConfig": "ZonalShiftConfigUpdate",
}


def _check_role(role_arn: str) -> None:
    role = iam.role(role_arn)
    if not role:
        raise invalid(f"Role with arn: {role_arn}, could not be assumed because it does not exist")
    if not iam.trusts(role, "eks.amazonaws.com"):
        raise invalid("Role could not be assumed because the trusted entity is not correct")
    if not iam.allows(role, "ec2:DescribeSubnets", "ec2:DescribeInstances"):
        raise invalid("The provided role doesn't have the Amazon EKS Managed Policies associated with it.")


def _zones(config: Json) -> set[str]:
    return {network.subnet(subnet).availability_zone for subnet in config["subnetIds"]}


def _checked_network(config: Json) -> Json:
    for wanted in config.get("subnetIds", []):
        if not (subnet := network.subnet(wanted)):
            raise invalid(f"The subnet ID '{wanted}' does not exist (Service: AmazonEC2; InvalidSubnetID.NotFound)")
        if subnet.availability_zone_id == "use1-az3":
            message = f"EKS does not support creating control plane instances in {subnet.availability_zone}"
            raise AwsError("UnsupportedAvailabilityZoneException", message)
    vpcs = {network.subnet(subnet).vpc_id for subnet in config.get("subnetIds", [])}
    if len(vpcs) != 1 or len(_zones(config)) < 2:
        raise invalid("Subnets specified must be in one VPC and in at least two different AZs")
    if len(config["securityGroupIds"]) > 5 or not all(map(network.security_group, config["securityGroupIds"])):
        raise invalid("The security groups are too many, or one does not exist")
    if not config["endpointPublicAccess"] and not config["endpointPrivateAccess"]:
        raise invalid("Private and public endpoint access cannot be false")
    cidrs = config["publicAccessCidrs"]
    if len(cidrs) > 40 or any(cidr.startswith(("10.", "192.168.")) for cidr in cidrs):
        raise invalid("The following CIDRs are not allowed in publicAccessCidrs")
    return config | {"vpcId": vpcs.pop()}


def _service_network(config: Json, vpc_id: str) -> Json:
    if config.get("ipFamily") == "ipv6":
        return {"ipFamily": "ipv6", "serviceIpv6Cidr": "fd12:3456:789a::/108"}
    vpc = IPv4Network(network.backend.get_vpc(vpc_id).cidr_block)
    default = "172.20.0.0/16" if str(vpc).startswith("10.") else "10.100.0.0/16"
    cidr = IPv4Network(config.get("serviceIpv4Cidr", default))
    if not cidr.is_private or not 12 <= cidr.prefixlen <= 24 or cidr.overlaps(vpc):
        raise invalid("serviceIpv4Cidr must be a private block of /12 to /24 that does not overlap the VPC")
    return {"ipFamily": "ipv4", "serviceIpv4Cidr": str(cidr)}


def _logging(current: Json, changes: Json) -> Json:
    setups = current.get("clusterLogging", []) + changes.get("clusterLogging", [])
    state = {kind: setup.get("enabled", False) for setup in setups for kind in setup.get("types", [])}
    split = [{"types": [k for k in _LOG_TYPES if state.get(k, False) == on], "enabled": on} for on in (True, False)]
    return {"clusterLogging": [setup for setup in split if setup["types"]]}


def _checked_encryption(configs: list[Json], role_arn: str) -> list[Json]:
    for config in configs:
        key = kms._resolve_key(config["provider"]["keyArn"])
        if not key or key["KeyState"] != "Enabled":
            raise invalid("The KMS key in encryptionConfig does not exist or is not enabled")
        role = iam.role(role_arn)
        if not role or not iam.allows(role, "kms:Decrypt", "kms:Encrypt", "kms:ListGrants", resource=key["Arn"]):
            raise AwsError("InvalidRequestException", "Access denied to KMS key for the cluster's role")
    return configs


@operation
def create_cluster(request: Json) -> Json:
    name, version = request["name"], request.get("version", _DEFAULT_VERSION)
    if not re.fullmatch(r"[0-9A-Za-z][A-Za-z0-9_-]{0,99}", name):
        raise invalid("The cluster name contains invalid characters or is too long")
    if name in clusters:
        raise in_use(f"Cluster already exists with name: {name}")
    if version not in KUBERNETES_VERSIONS:
        raise invalid(f"unsupported Kubernetes version {version}")
    _check_role(request["roleArn"])
    defaults = {"endpointPublicAccess": True, "endpointPrivateAccess": False, "securityGroupIds": []}
    vpc = _checked_network(defaults | {"publicAccessCidrs": ["0.0.0.0/0"]} | request["resourcesVpcConfig"])
    login = request.get("accessConfig", {})
    mode, creator_is_admin = login.get("authenticationMode", _MODES[0]), login.get(_CREATOR, True)
    if mode == "CONFIG_MAP" and not creator_is_admin:
        raise invalid(f"{_CREATOR} must be true if cluster authentication mode is set to CONFIG_MAP")
    view: Json = {"upgradePolicy": {"supportType": "EXTENDED"}, "deletionProtection": False, "health": {"issues": []}}
    view |= pick(request, "name", "roleArn", "tags", "upgradePolicy", "zonalShiftConfig", "deletionProtection")
    view |= {
        "arn": arn("eks", f"cluster/{name}"),
        "version": version,
        "platformVersion": "eks.1",
        "status": "CREATING",
        "resourcesVpcConfig": vpc,
        "kubernetesNetworkConfig": _service_network(request.get("kubernetesNetworkConfig", {}), vpc["vpcId"]),
        "logging": _logging({}, request.get("logging", {})),
        "encryptionConfig": _checked_encryption(request.get("encryptionConfig", []), request["roleArn"]) or None,
        "accessConfig": {"authenticationMode": mode},
        "certificateAuthority": {},
    }
    cluster = clusters[name] = Cluster(
        view["arn"], view, default_addons=request.get("bootstrapSelfManagedAddons", True)
    )
    background(_come_up(cluster, iam.calling_role.get() if creator_is_admin else None))
    return {"cluster": cluster.view}


async def _come_up(cluster: Cluster, admin: Json | None) -> None:
    await asyncio.gather(cluster.plane.start(), asyncio.sleep(delays.cluster))
    if cluster.plane.stopped:
        cluster.view["status"] = "FAILED"
        return
    name, vpc = cluster.name, cluster.view["resourcesVpcConfig"]
    label = f"eks-cluster-sg-{name}-{secrets.randbelow(10**9)}"
    tags = {"Name": label, f"kubernetes.io/cluster/{name}": "owned", "aws:eks:cluster-name": name}
    vpc["clusterSecurityGroupId"] = network.create_cluster_security_group(label, vpc["vpcId"], tags)
    for subnet in vpc["subnetIds"][:2]:
        groups = [cluster.security_group, *vpc["securityGroupIds"]]
        made = network.backend.create_network_interface(
            network.subnet(subnet), None, None, groups, f"Amazon EKS {name}"
        )
        cluster.interfaces.append(made.id)
    if cluster.view["logging"]["clusterLogging"][0]["enabled"]:
        cloudwatch_logs._create_log_group({"logGroupName": f"/aws/eks/{name}/cluster"})
    await access.prepare(cluster, admin)
    cluster.view |= {
        "status": "ACTIVE",
        "endpoint": cluster.plane.access["endpoint"],
        "certificateAuthority": {"data": cluster.plane.access["ca"]},
        "identity": {"oidc": {"issuer": f"https://oidc.eks.{REGION}.amazonaws.com/id/{secrets.token_hex(16).upper()}"}},
    }


@operation
def describe_cluster(request: Json) -> Json:
    return {"cluster": cluster_of(request).view}


@operation
def list_clusters(request: Json) -> Json:
    return page(request, "clusters", sorted(clusters), 100)


def _network_change(cluster: Cluster, asked: Json) -> tuple[str, Json]:
    current = cluster.view["resourcesVpcConfig"]
    if pick(asked, *_ENDPOINT_KEYS) and pick(asked, "subnetIds", "securityGroupIds"):
        raise invalid("Only one type of update can be allowed.")
    wanted = _checked_network(current | asked)
    if wanted["vpcId"] != current["vpcId"] or _zones(wanted) != _zones(current):
        raise invalid("Provided subnets must be in the cluster's VPC and in the exact set of its AZs")
    return "EndpointAccessUpdate" if pick(asked, *_ENDPOINT_KEYS) else "VpcConfigUpdate", wanted


@operation
def update_cluster_config(request: Json) -> Json:
    cluster = cluster_of(request)
    changes = {key: value for key, value in request.items() if key not in ("name", "clientRequestToken")}
    if len(changes) != 1:
        raise invalid("Only one type of update can be allowed.")
    cluster.require_idle()
    ((key, wanted),) = changes.items()
    current = cluster.view.get(key)
    if key == "resourcesVpcConfig":
        kind, wanted = _network_change(cluster, wanted)
    elif key == "logging":
        kind, wanted = "LoggingUpdate", _logging(cluster.view[key], wanted)
        if wanted == current:
            raise invalid("No changes needed for the logging config provided")
    else:
        kind = _PLAIN_UPDATES[key]
    if key == "accessConfig":
        old, new = cluster.view[key]["authenticationMode"], wanted["authenticationMode"]
        if _MODES.index(new) != _MODES.index(old) + 1:
            raise invalid(f"Unsupported authentication mode update from {old} to {new}")
    if wanted == current:
        raise invalid("Cluster is already at the desired configuration")
    return cluster.update(kind, _setter(cluster, key, wanted))


def _setter(cluster: Cluster, key: str, value: object) -> Callable[[], None]:
    return lambda: cluster.view.update({key: value})


@operation
def associate_encryption_config(request: Json) -> Json:
    cluster = cluster_of(request)
    if cluster.view["encryptionConfig"]:
        raise invalid("Encryption is already enabled for this cluster")
    wanted = _checked_encryption(request["encryptionConfig"], cluster.view["roleArn"])
    return cluster.update("AssociateEncryptionConfig", _setter(cluster, "encryptionConfig", wanted))


@operation
def update_cluster_version(request: Json) -> Json:
    cluster, version = cluster_of(request), request["version"]
    cluster.require_idle()
    if version not in KUBERNETES_VERSIONS or minor(version) != minor(cluster.version) + 1:
        raise invalid(f"Unsupported Kubernetes minor version update from {cluster.version} to {version}")
    if behind := [n for n, group in cluster.children["nodegroup"].items() if group.view["version"] != cluster.version]:
        raise invalid(f"Nodegroups {behind} must be updated to match cluster version {cluster.version} first")
    if any(i["insightStatus"]["status"] == "ERROR" for i in cluster.insights) and not request.get("force"):
        raise AwsError("InvalidStateException", "The upgrade is blocked by upgrade readiness insights")
    return cluster.update("VersionUpdate", _setter(cluster, "version", version))


@operation
def list_insights(request: Json) -> Json:
    return page(request, "insights", cluster_of(request).insights, 100)


@operation
def describe_cluster_versions(request: Json) -> Json:
    described = []
    for version, standard_end in reversed(KUBERNETES_VERSIONS.items()):
        if version in request.get("clusterVersions", [version]):
            standard = date.today() < standard_end
            end = time.mktime(standard_end.timetuple())
            described.append(
                {
                    "clusterVersion": version,
                    "clusterType": "eks",
                    "defaultVersion": version == _DEFAULT_VERSION,
                    "kubernetesPatchVersion": f"{version}.1",
                    "endOfStandardSupportDate": end,
                    "endOfExtendedSupportDate": end + 365 * 86400,
                    "versionStatus": "STANDARD_SUPPORT" if standard else "EXTENDED_SUPPORT",
                }
            )
    return {"clusterVersions": [v for v in described if v["defaultVersion"] or not request.get("defaultOnly")]}


@operation
def delete_cluster(request: Json) -> Json:
    cluster = cluster_of(request)
    if cluster.view["deletionProtection"]:
        raise AwsError("InvalidRequestException", "The cluster has deletion protection enabled")
    if cluster.children["nodegroup"]:
        raise in_use("Cluster has nodegroups attached")
    if cluster.status != "DELETING":
        if cluster.status != "FAILED":
            cluster.require_idle()
        cluster.view["status"] = "DELETING"
        background(cluster.plane.stop())
        later(delays.cluster, lambda: _remove(cluster))
    return {"cluster": cluster.view}


def _remove(cluster: Cluster) -> None:
    clusters.pop(cluster.name, None)
    for interface in cluster.interfaces:
        network.backend.enis.pop(interface, None)
    vpc = cluster.view["resourcesVpcConfig"]
    network.backend.groups[vpc["vpcId"]].pop(vpc.get("clusterSecurityGroupId"), None)
