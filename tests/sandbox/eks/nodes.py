"""Instances as Nodes. One joins only if a real one would, and its Node goes when it does."""

import time
from dataclasses import dataclass, field

from .. import faults, iam, self_hosted
from ..api import Tags
from ..ec2 import catalog, network, templates
from ..ec2.instances import Instance, instances
from ..world import REGION, Json
from . import access, addons, user_data
from .state import Cluster, clusters, minor
from .user_data import Bootstrap, BootstrapError


@dataclass
class Node:
    """What has become of one booted instance."""

    cluster: Cluster | None = None
    # Why it has not joined.
    problem: str | None = None
    retry_at: float = 0
    down: bool = False


@dataclass
class Managed:
    """What EKS adds to the user data of a managed group that uses a stock image."""

    labels: Tags = field(default_factory=dict)
    taints: list[Json] = field(default_factory=list)
    bootstraps: bool = True


nodes: dict[str, Node] = {}
# By the name of the Auto Scaling group.
managed: dict[str, Managed] = {}


def joined(instance: Instance) -> bool:
    return instance.id in nodes and nodes[instance.id].cluster is not None


def path(instance: Instance) -> str:
    return f"/api/v1/nodes/{instance.name}"


def cluster_name(instance: Instance) -> str | None:
    prefix = "kubernetes.io/cluster/"
    return next((key.removeprefix(prefix) for key in instance.tags if key.startswith(prefix)), None)


def step() -> None:
    for instance in instances.values():
        node = nodes.get(instance.id)
        if instance.booted and instance.alive:
            node = nodes.setdefault(instance.id, node or Node())
            if not node.cluster and time.time() >= node.retry_at:
                _try_to_join(instance, node)
        elif node and node.cluster and instance.state == "terminated":
            node.cluster.plane.send("DELETE", path(instance))
            del nodes[instance.id]
        elif node and node.cluster and not node.down:
            node.down = True
            down = {"metadata": {"annotations": {"sandbox.drover.dev/kubelet": "down"}}}
            node.cluster.plane.send("PATCH", path(instance), down)


def _try_to_join(instance: Instance, node: Node) -> None:
    eks = managed.get(instance.tags.get("aws:autoscaling:groupName", ""), Managed(bootstraps=False))
    try:
        if hosted := self_hosted.clusters.get(cluster_name(instance) or ""):
            self_hosted.check(hosted, instance)
            node.cluster, node.problem = hosted, None
            hosted.plane.send("POST", "/api/v1/nodes", _manifest(instance, Bootstrap(), eks))
            return
        cluster = clusters.get(cluster_name(instance) or "")
        if not cluster or cluster.status not in ("ACTIVE", "UPDATING"):
            raise BootstrapError("no kubernetes.io/cluster tag names a running cluster")
        bootstrap = user_data.read(instance.image.family, templates.user_data(instance.data))
        if not eks.bootstraps:
            _check_bootstrap(cluster, instance, bootstrap)
        _check_role(cluster, instance)
        _check_network(cluster, instance)
        if minor(instance.image.kubernetes) > minor(cluster.version):
            raise BootstrapError("its kubelet is newer than the control plane")
        if cluster.name in faults.never_join:
            raise BootstrapError("a test asked that it never join")
    except BootstrapError as error:
        node.problem, node.retry_at = str(error), time.time() + 1
        return
    node.cluster, node.problem = cluster, None
    cluster.plane.send("POST", "/api/v1/nodes", _manifest(instance, bootstrap, eks))


def _check_bootstrap(cluster: Cluster, instance: Instance, bootstrap: Bootstrap) -> None:
    wanted = {"name": cluster.name, "endpoint": cluster.view["endpoint"], "ca": cluster.plane.access["ca"]}
    if instance.image.family == "AL2023":
        services = cluster.view["kubernetesNetworkConfig"]
        wanted["cidr"] = services.get("serviceIpv4Cidr") or services["serviceIpv6Cidr"]
    if wrong := [key for key in wanted if bootstrap.cluster.get(key) != wanted[key]]:
        raise BootstrapError(f"its user data lacks the cluster's {', '.join(wrong)}")


def _check_role(cluster: Cluster, instance: Instance) -> None:
    role = iam.profile_role(instance.data.get("IamInstanceProfile", {}))
    if not role or not iam.trusts(role, "ec2.amazonaws.com"):
        raise BootstrapError("it has no role that EC2 can assume")
    if not iam.allows(role, "ec2:DescribeInstances", "ecr:GetAuthorizationToken", "ecr:BatchGetImage"):
        raise BootstrapError("its role may not describe instances and pull images")
    entry, kind = access.entry_for(cluster, role), "EC2_WINDOWS" if instance.image.family == "WINDOWS" else "EC2_LINUX"
    if not entry or entry.view["type"] != kind:
        raise BootstrapError(f"its role has no {kind} access entry")
    if instance.image.family != "WINDOWS" and (problem := addons.cni_problem(cluster, role)):
        raise BootstrapError(problem)


def _check_network(cluster: Cluster, instance: Instance) -> None:
    vpc = cluster.view["resourcesVpcConfig"]
    cards = instance.data.get("NetworkInterfaces") or [{}]
    public = cards[0].get("AssociatePublicIpAddress", instance.subnet.map_public_ip_on_launch)
    if instance.subnet.vpc_id != vpc["vpcId"] or not network.reaches_aws(instance.subnet.id, public):
        raise BootstrapError("its subnet is in another VPC, or has no way to EC2 and ECR")
    control_plane = [cluster.security_group, *vpc["securityGroupIds"]]
    if not network.admits(control_plane, 443, instance.security_groups, instance.address):
        raise BootstrapError("its security groups do not let it reach the control plane on port 443")


def _manifest(instance: Instance, bootstrap: Bootstrap, eks: Managed) -> Json:
    size = catalog.instance_type(instance.type) or {}
    cards, addresses = (size["NetworkInfo"][key] for key in ("MaximumNetworkInterfaces", "Ipv4AddressesPerInterface"))
    room = {
        "cpu": str(size["VCpuInfo"]["DefaultVCpus"]),
        "memory": f"{size['MemoryInfo']['SizeInMiB']}Mi",
        "ephemeral-storage": "80Gi",
        "pods": str(bootstrap.max_pods or min(110, cards * (addresses - 1) + 2)),
    }
    system = "windows" if instance.image.family == "WINDOWS" else "linux"
    cpu = instance.image.architecture.replace("x86_64", "amd64")
    labels = {
        "kubernetes.io/arch": cpu,
        "kubernetes.io/hostname": instance.name,
        "kubernetes.io/os": system,
        "node.kubernetes.io/instance-type": instance.type,
        "topology.kubernetes.io/region": REGION,
        "topology.kubernetes.io/zone": instance.zone,
    }
    taints = {(taint["key"], taint["effect"]): taint for taint in bootstrap.taints + eks.taints}
    kubelet = f"v{instance.image.kubernetes}.{instance.image.serial}-eks-0000000"
    return {
        "metadata": {"name": instance.name, "labels": labels | bootstrap.labels | eks.labels},
        "spec": {"providerID": f"aws:///{instance.zone}/{instance.id}", "taints": list(taints.values())},
        "status": {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": instance.address}],
            "nodeInfo": {"kubeletVersion": kubelet, "operatingSystem": system, "architecture": cpu},
        },
    }
