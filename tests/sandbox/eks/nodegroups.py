"""The EKS API for managed node groups."""

import re

from .. import iam
from ..api import AwsError, page, pick
from ..ec2 import catalog, network, templates
from ..world import Json, delays, later
from . import user_data
from .managed_group import EFFECTS, Nodegroup
from .state import Cluster, child_of, cluster_of, in_use, invalid, minor, operation, running_cluster_of

_BARRED_IN_TEMPLATES = (
    "IamInstanceProfile",
    "InstanceMarketOptions",
    "HibernationOptions",
    "InstanceInitiatedShutdownBehavior",
)


def _nodegroup(request: Json) -> Nodegroup:
    return child_of(request, "nodegroupName", Nodegroup)


def _check_sizes(sizes: Json) -> None:
    if len(sizes) != 3 or not 1 <= sizes["maxSize"] <= 450:
        raise invalid("scalingConfig needs minSize, desiredSize and a maxSize from 1 to 450")
    if sizes["minSize"] > sizes["desiredSize"]:
        raise invalid(f"Minimum capacity {sizes['minSize']} can't be greater than desired size {sizes['desiredSize']}")
    if sizes["desiredSize"] > sizes["maxSize"]:
        raise invalid(f"Desired capacity {sizes['desiredSize']} can't be greater than max size {sizes['maxSize']}")


def _check_marks(labels: Json, taints: list[Json]) -> None:
    for key, value in labels.items():
        if key.startswith(("kubernetes.io/", "k8s.io/", "eks.amazonaws.com/")):
            raise invalid("Label cannot start with reserved prefixes [kubernetes.io/, k8s.io/, eks.amazonaws.com/]")
        if not (1 <= len(key) <= 63 and 1 <= len(value) <= 63):
            raise invalid("Label keys and values must have 1 to 63 characters")
    if len(taints) > 50 or any(taint.get("effect") not in EFFECTS or len(taint["key"]) > 63 for taint in taints):
        raise invalid(f"A taint's effect must be one of {list(EFFECTS)}, and its key at most 63 characters")


def _check_role(role_arn: str) -> None:
    if not (role := iam.role(role_arn)):
        raise invalid(f"The role with name {role_arn.rpartition('/')[2]} cannot be found: it does not exist.")
    if not iam.trusts(role, "ec2.amazonaws.com"):
        raise invalid(
            "Following required service principals [ec2.amazonaws.com] were not found in the trust relationships"
        )


def _template(reference: Json) -> tuple[Json, Json]:
    """The template's data, and the reference as EKS shows it."""
    if ("id" in reference) == ("name" in reference):
        raise invalid("Either provide launch template ID or launch template name in the request.")
    try:
        template, version = templates.resolve(templates.reference(reference))
    except AwsError as error:
        raise invalid(f"Launch template could not be found: {error.message}") from None
    data = template.versions[version]["LaunchTemplateData"]
    if pick(data, *_BARRED_IN_TEMPLATES) or any("SubnetId" in card for card in data.get("NetworkInterfaces", [])):
        raise invalid(f"The launch template must not specify a subnet or any of {_BARRED_IN_TEMPLATES}")
    if "SecurityGroupIds" in data and "NetworkInterfaces" in data:
        raise invalid("Security groups may be on the instance or on a network interface, not both")
    return data, {"id": template.id, "name": template.name, "version": str(version)}


def _image(request: Json, data: Json, ami_type: str, version: str) -> catalog.Image:
    if "ImageId" in data:
        if request.get("amiType", "CUSTOM") != "CUSTOM" or pick(request, "version", "releaseVersion"):
            raise invalid("You cannot specify amiType, version or releaseVersion with an image in the launch template")
        image = catalog.image(data["ImageId"])
    else:
        image = catalog.find_image(ami_type, version, request.get("releaseVersion"))
    if not image:
        raise invalid(f"The requested image, AMI type or release version is not valid for kubernetes version {version}")
    return image


def _check_placement(cluster: Cluster, request: Json, data: Json, image: catalog.Image) -> None:
    subnets = [network.subnet(subnet) for subnet in request["subnets"]]
    if not subnets or any(not s or s.vpc_id != cluster.view["resourcesVpcConfig"]["vpcId"] for s in subnets):
        raise invalid("Subnets specified must exist and belong to the cluster's VPC")
    types = request.get("instanceTypes", [])
    if len(types) > 20 or (types and "InstanceType" in data):
        raise invalid("Give up to 20 instance types on the node group, or one in the launch template, not both")
    for name in types:
        described = catalog.instance_type(name)
        if not described or image.architecture not in described["ProcessorInfo"]["SupportedArchitectures"]:
            raise invalid(f"[{name}] is not a valid instance type for requested amiType {image.ami_type}")
    if "launchTemplate" in request and pick(request, "diskSize", "remoteAccess"):
        raise invalid("Disk size and remote access must be specified within the launch template.")


@operation
def create_nodegroup(request: Json) -> Json:
    cluster, name = running_cluster_of(request), request["nodegroupName"]
    if not re.fullmatch(r"[0-9A-Za-z][A-Za-z0-9_-]{0,62}", name):
        raise invalid("The nodegroup name contains invalid characters or is longer than 63 characters")
    if name in cluster.children["nodegroup"]:
        raise in_use(f"NodeGroup already exists with name {name} and cluster name {cluster.name}")
    if len(cluster.children["nodegroup"]) >= 30:
        raise AwsError("ResourceLimitExceededException", "The cluster has reached its limit of 30 node groups")
    if request.get("version", cluster.version) != cluster.version:
        raise invalid(f"Nodegroup Kubernetes version should be equal to Cluster kubernetes version {cluster.version}")
    data, shown = _template(request["launchTemplate"]) if "launchTemplate" in request else ({}, None)
    view: Json = {
        "amiType": "CUSTOM" if "ImageId" in data else "AL2023_x86_64_STANDARD",
        "capacityType": "ON_DEMAND",
        "instanceTypes": None if "InstanceType" in data else ["t3.medium"],
        "scalingConfig": {"minSize": 1, "maxSize": 2, "desiredSize": 2},
        "updateConfig": {"maxUnavailable": 1},
        "labels": {},
        "taints": [],
    } | request
    image = _image(request, data, view["amiType"], cluster.version)
    _check_sizes(view["scalingConfig"])
    _check_marks(view["labels"], view["taints"])
    _check_role(request["nodeRole"])
    _check_placement(cluster, request, data, image)
    view |= {"nodegroupArn": cluster.child_arn("nodegroup", name), "status": "CREATING", "health": {"issues": []}}
    view |= {"launchTemplate": shown, "version": cluster.version, "releaseVersion": _release(view, image)}
    made = Nodegroup(view["nodegroupArn"], view, cluster=cluster, data=data, image=image)
    cluster.children["nodegroup"][name] = made
    later(delays.nodegroup, lambda: _build(made))
    return {"nodegroup": made.view}


def _release(view: Json, image: catalog.Image) -> str:
    return image.id if view["amiType"] == "CUSTOM" else image.release


def _build(nodegroup: Nodegroup) -> None:
    text = templates.user_data(nodegroup.data)
    try:
        if text and nodegroup.view["amiType"].startswith("AL2023") and not user_data.is_multipart(text):
            raise invalid("User data was not in the MIME multipart format.")
        nodegroup.build()
    except AwsError as error:
        nodegroup.fail("CREATE_FAILED", "Ec2LaunchTemplateInvalidConfiguration", error.message)


@operation
def describe_nodegroup(request: Json) -> Json:
    return {"nodegroup": _nodegroup(request).describe()}


@operation
def list_nodegroups(request: Json) -> Json:
    return page(request, "nodegroups", sorted(cluster_of(request).children["nodegroup"]), 100)


@operation
def update_nodegroup_config(request: Json) -> Json:
    nodegroup = _nodegroup(request)
    nodegroup.require_idle()
    view, asked_sizes = nodegroup.describe(), request.get("scalingConfig", {})
    _check_sizes(view["scalingConfig"] | asked_sizes)
    labels, taints = request.get("labels", {}), request.get("taints", {})
    added_labels, added_taints = labels.get("addOrUpdateLabels", {}), taints.get("addOrUpdateTaints", [])
    _check_marks(added_labels, added_taints)
    if not (
        asked_sizes or any(labels.values()) or any(taints.values()) or pick(request, "updateConfig", "nodeRepairConfig")
    ):
        raise invalid("No changes were provided for the node group")

    def apply() -> None:
        if nodegroup.status == "DELETING" or not (group := nodegroup.group):
            return
        sizes = nodegroup.describe()["scalingConfig"] | asked_sizes
        group.settings |= {"MinSize": sizes["minSize"], "MaxSize": sizes["maxSize"]}
        group.desired = max(sizes["minSize"], min(sizes["desiredSize"], sizes["maxSize"]))
        dropped = {(taint["key"], taint["effect"]) for taint in taints.get("removeTaints", []) + added_taints}
        view["taints"] = [t for t in view["taints"] if (t["key"], t["effect"]) not in dropped] + added_taints
        kept = {key: value for key, value in view["labels"].items() if key not in labels.get("removeLabels", [])}
        view.update(pick(request, "updateConfig", "nodeRepairConfig"), labels=kept | added_labels)
        nodegroup.publish()

    return nodegroup.update("ConfigUpdate", apply)


@operation
def update_nodegroup_version(request: Json) -> Json:
    cluster, nodegroup = cluster_of(request), _nodegroup(request)
    nodegroup.require_idle()
    view, version = nodegroup.view, request.get("version", cluster.version)
    data, shown = nodegroup.data, view["launchTemplate"]
    if "launchTemplate" in request:
        data, shown = _template(request["launchTemplate"])
        if shown["id"] != (view["launchTemplate"] or {}).get("id"):
            raise invalid("A node group cannot change which launch template it uses")
    if not minor(view["version"]) <= minor(version) <= minor(cluster.version):
        raise invalid("The node group's version can be neither lowered nor newer than the cluster's")
    nodegroup.data, nodegroup.image = data, _image(request, data, view["amiType"], version)
    view |= {"launchTemplate": shown, "version": version, "releaseVersion": _release(view, nodegroup.image)}
    return {"update": nodegroup.roll()}


@operation
def delete_nodegroup(request: Json) -> Json:
    nodegroup = _nodegroup(request)
    nodegroup.view["status"] = "DELETING"
    return {"nodegroup": nodegroup.describe()}
