"""EKS add-ons: their versions, states and roles. They run no pods here."""

import time
from dataclasses import dataclass, field

import yaml

from .. import iam
from ..api import page, pick
from ..ec2.catalog import KUBERNETES_VERSIONS
from ..world import Json, arn, delays, later
from . import access
from .state import Cluster, Resource, child_of, cluster_of, in_use, invalid, minor, operation, running_cluster_of

# Oldest first. These suit every Kubernetes version.
_VERSIONS = {
    "aws-ebs-csi-driver": ["v1.51.1-eksbuild.1", "v1.52.1-eksbuild.1", "v1.53.0-eksbuild.1"],
    "aws-efs-csi-driver": ["v2.1.13-eksbuild.1", "v2.1.15-eksbuild.1"],
    "coredns": ["v1.12.3-eksbuild.1", "v1.12.4-eksbuild.1", "v1.13.1-eksbuild.1"],
    "eks-node-monitoring-agent": ["v1.4.1-eksbuild.1", "v1.4.2-eksbuild.1"],
    "eks-pod-identity-agent": ["v1.3.9-eksbuild.3", "v1.3.10-eksbuild.1"],
    "metrics-server": ["v0.8.0-eksbuild.3", "v0.8.0-eksbuild.5"],
    "snapshot-controller": ["v8.3.0-eksbuild.1", "v8.4.0-eksbuild.1"],
    "vpc-cni": ["v1.20.4-eksbuild.1", "v1.20.4-eksbuild.2", "v1.20.5-eksbuild.1", "v1.21.1-eksbuild.1"],
}
_NEED_NODES = {"aws-ebs-csi-driver", "aws-efs-csi-driver", "coredns", "metrics-server", "snapshot-controller"}
_INSTALLED_BY_DEFAULT = {"coredns", "kube-proxy", "vpc-cni"}
_SETTINGS = ("addonVersion", "serviceAccountRoleArn", "configurationValues")


@dataclass(eq=False)
class Addon(Resource):
    installed_at: float = field(default_factory=lambda: time.time() + delays.addon)

    def step(self, has_nodes: bool) -> None:
        if self.status in ("CREATING", "ACTIVE", "DEGRADED") and time.time() >= self.installed_at:
            starved = self.view["addonName"] in _NEED_NODES and not has_nodes
            issue = {"code": "InsufficientNumberOfReplicas", "message": "The add-on has too few replicas: no nodes."}
            self.view |= {"status": "DEGRADED" if starved else "ACTIVE", "health": {"issues": [issue] * starved}}


def _versions(name: str, kubernetes: str) -> list[str]:
    if name == "kube-proxy":
        minors = range(minor(kubernetes) - 2, minor(kubernetes) + 1)
        return [f"v1.{number}.{patch}-eksbuild.2" for number in minors for patch in (0, 1)]
    return _VERSIONS.get(name, [])


def _default(name: str, kubernetes: str) -> str:
    """As on AWS, the default is not the newest."""
    return _versions(name, kubernetes)[-2]


@operation
def describe_addon_versions(request: Json) -> Json:
    clusters = [v for v in KUBERNETES_VERSIONS if request.get("kubernetesVersion") in (None, v)]
    described = []
    for name in [request["addonName"]] if "addonName" in request else ["kube-proxy", *_VERSIONS]:
        suits: dict[str, list[Json]] = {}
        for kubernetes in reversed(clusters):
            for version in reversed(_versions(name, kubernetes)):
                default = version == _default(name, kubernetes)
                suits.setdefault(version, []).append({"clusterVersion": kubernetes, "defaultVersion": default})
        versions = [{"addonVersion": v, "architecture": ["amd64", "arm64"], "compatibilities": suits[v]} for v in suits]
        described += [{"addonName": name, "owner": "aws", "addonVersions": versions}] if versions else []
    return page(request, "addons", described, 100)


def _check(cluster: Cluster, request: Json) -> None:
    offered = _versions(request["addonName"], cluster.version)
    if not offered:
        raise invalid(
            f"Addon {request['addonName']} specified is not supported in {cluster.version} kubernetes version"
        )
    if request.get("addonVersion", offered[0]) not in offered:
        raise invalid("Addon version specified is not supported")
    try:
        if not isinstance(yaml.safe_load(request.get("configurationValues") or "{}"), dict):
            raise yaml.YAMLError
    except yaml.YAMLError:
        raise invalid("ConfigurationValue provided in request is not supported: not a JSON or YAML object") from None
    for association in request.get("podIdentityAssociations", []):
        access.check_pod_role(association["roleArn"])


def _associate(cluster: Cluster, addon: Addon, wanted: list[Json]) -> None:
    for owned in access.associations(cluster, {"ownerArn": addon.arn}):
        access.delete_pod_identity_association(owned.view)
    place = {"clusterName": cluster.name, "namespace": "kube-system", "ownerArn": addon.arn}
    made = [access.create_pod_identity_association(association | place) for association in wanted]
    addon.view["podIdentityAssociations"] = [reply["association"]["associationArn"] for reply in made]


@operation
def create_addon(request: Json) -> Json:
    cluster, name = running_cluster_of(request), request["addonName"]
    if name in cluster.children["addon"]:
        raise in_use("Addon already exists.")
    _check(cluster, request)
    view: Json = {"addonVersion": _default(name, cluster.version), "status": "CREATING", "health": {"issues": []}}
    view |= pick(request, "addonName", "clusterName", "tags", *_SETTINGS) | {
        "addonArn": cluster.child_arn("addon", name)
    }
    addon = Addon(view["addonArn"], view)
    _associate(cluster, addon, request.get("podIdentityAssociations", []))
    cluster.children["addon"][name] = addon
    if cluster.default_addons and name in _INSTALLED_BY_DEFAULT and request.get("resolveConflicts") != "OVERWRITE":
        issue = {"code": "ConfigurationConflict", "message": "Conflicts found when trying to apply."}
        addon.view |= {"status": "CREATE_FAILED", "health": {"issues": [issue]}}
    return {"addon": addon.view}


@operation
def describe_addon(request: Json) -> Json:
    return {"addon": child_of(request, "addonName", Addon).view}


@operation
def list_addons(request: Json) -> Json:
    return page(request, "addons", sorted(cluster_of(request).children["addon"]), 100)


@operation
def update_addon(request: Json) -> Json:
    cluster, addon = cluster_of(request), child_of(request, "addonName", Addon)
    _check(cluster, request)
    before: str = addon.view["addonVersion"]
    after: str = request.get("addonVersion", before)
    if request["addonName"] == "vpc-cni" and abs(int(before.split(".")[1]) - int(after.split(".")[1])) > 1:
        raise invalid("Updating VPC-CNI can only go up or down 1 minor version at a time")

    def apply() -> None:
        addon.view |= pick(request, *_SETTINGS)
        if "podIdentityAssociations" in request:
            _associate(cluster, addon, request["podIdentityAssociations"])

    return addon.update("AddonUpdate", apply)


@operation
def delete_addon(request: Json) -> Json:
    cluster, addon = cluster_of(request), child_of(request, "addonName", Addon)
    addon.view["status"] = "DELETING"
    _associate(cluster, addon, [])
    later(delays.addon, lambda: cluster.children["addon"].pop(request["addonName"], None))
    return {"addon": addon.view}


def cni_problem(cluster: Cluster, node_role: Json) -> str | None:
    """Why the VPC CNI could not give a node's pods addresses, if it could not."""
    addons = cluster.children["addon"]
    if "vpc-cni" not in addons and not cluster.default_addons:
        return "the cluster has no CNI"
    role: Json | None = node_role
    if bound := access.associations(cluster, {"namespace": "kube-system", "serviceAccount": "aws-node"}):
        if "eks-pod-identity-agent" not in addons or not iam.allows(node_role, "eks-auth:AssumeRoleForPodIdentity"):
            return "the CNI uses pod identity, which needs the agent add-on and the node's right to use it"
        role = iam.role(bound[0].view["roleArn"])
    elif "vpc-cni" in addons and (role_arn := addons["vpc-cni"].view.get("serviceAccountRoleArn")):
        provider = arn("iam", "oidc-provider/" + cluster.view["identity"]["oidc"]["issuer"].removeprefix("https://"))
        role = iam.role(role_arn)
        if not (
            role
            and iam.has_oidc_provider(provider)
            and iam.trusts(role, provider, "sts:AssumeRoleWithWebIdentity")
            and "system:serviceaccount:kube-system:aws-node" in role["AssumeRolePolicyDocument"]
        ):
            return "the CNI cannot assume its role through the cluster's OIDC provider"
    family = "Ipv6" if cluster.view["kubernetesNetworkConfig"]["ipFamily"] == "ipv6" else "PrivateIp"
    if not role or not iam.allows(role, f"ec2:Assign{family}Addresses", "ec2:DescribeNetworkInterfaces"):
        return "the CNI's role may not assign addresses"
    return None
