"""Clusters and what belongs to them, and the rules that EKS applies to them all."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import uuid4

from ..api import AwsError, Tags, operation_of, page
from ..world import Json, arn, delays, later
from .kubernetes import ControlPlane

# The request parameter that names each kind of child, and the kind as its ARN spells it.
CHILD_KINDS = {
    "nodegroupName": "nodegroup",
    "addonName": "addon",
    "principalArn": "access-entry",
    "associationId": "podidentityassociation",
}

operation = operation_of("eks")


def invalid(message: str) -> AwsError:
    return AwsError("InvalidParameterException", message)


def in_use(message: str) -> AwsError:
    return AwsError("ResourceInUseException", message, 409)


def not_found(message: str) -> AwsError:
    return AwsError("ResourceNotFoundException", message, 404)


@dataclass(eq=False)
class Resource:
    arn: str
    # As its Describe call returns it.
    view: Json
    updates: dict[str, Json] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.view = {"createdAt": time.time(), "tags": {}} | self.view
        check_tags(self.tags)

    @property
    def tags(self) -> Tags:
        tags: Tags = self.view["tags"]
        return tags

    @property
    def status(self) -> str:
        return str(self.view["status"])

    def require_idle(self) -> None:
        if busy := next((key for key, update in self.updates.items() if update["status"] == "InProgress"), None):
            raise in_use(f"Cannot update because {self.arn} currently has update {busy} in progress")
        if self.status not in ("ACTIVE", "DEGRADED"):
            raise in_use(f"{self.arn} cannot be updated as it is currently not in Active State")

    def begin_update(self, kind: str) -> Json:
        self.require_idle()
        update: Json = {"id": str(uuid4()), "status": "InProgress", "type": kind, "createdAt": time.time()}
        self.updates[update["id"]] = update | {"params": [], "errors": []}
        return self.updates[update["id"]]

    def end_update(self, update: Json, status: str = "Successful") -> None:
        update["status"] = status
        if self.status == "UPDATING":
            self.view["status"] = "ACTIVE"

    def update(self, kind: str, apply: Callable[[], object]) -> Json:
        """An update that takes time. The status follows it with a lag."""
        update = self.begin_update(kind)

        def show() -> None:
            if self.status != "DELETING":
                self.view["status"] = "UPDATING"

        def finish() -> None:
            apply()
            self.end_update(update)

        later(delays.update / 4, show)
        later(delays.update + 0.01, finish)
        return {"update": update}


_R = TypeVar("_R", bound=Resource)


@dataclass(eq=False)
class Cluster(Resource):
    children: defaultdict[str, dict[str, Resource]] = field(default_factory=lambda: defaultdict(dict))
    default_addons: bool = True
    interfaces: list[str] = field(default_factory=list)
    insights: list[Json] = field(default_factory=list)
    plane: ControlPlane = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.plane = ControlPlane(self.name)

    @property
    def name(self) -> str:
        return str(self.view["name"])

    @property
    def version(self) -> str:
        return str(self.view["version"])

    @property
    def security_group(self) -> str:
        return str(self.view["resourcesVpcConfig"]["clusterSecurityGroupId"])

    def all(self, kind: type[_R]) -> list[_R]:
        return [child for children in self.children.values() for child in children.values() if isinstance(child, kind)]

    def child_arn(self, kind: str, name: str) -> str:
        return arn("eks", f"{kind}/{self.name}/{name}/{uuid4()}")


clusters: dict[str, Cluster] = {}


def minor(version: str) -> int:
    return int(version.split(".")[1])


def check_tags(tags: Tags) -> None:
    if len(tags) > 50 or any(key.startswith("aws:") or len(key) > 128 or len(tags[key]) > 256 for key in tags):
        raise invalid("Tags must be at most 50, within the length limits, and not begin with aws:")


def cluster_of(request: Json) -> Cluster:
    name = request.get("clusterName") or request["name"]
    if name not in clusters:
        raise not_found(f"No cluster found for name: {name}.")
    return clusters[name]


def running_cluster_of(request: Json) -> Cluster:
    cluster = cluster_of(request)
    if cluster.status not in ("ACTIVE", "UPDATING"):
        raise AwsError("InvalidRequestException", f"Cluster '{cluster.name}' is not in ACTIVE status")
    return cluster


def child_of(request: Json, key: str, kind: type[_R]) -> _R:
    child = cluster_of(request).children[CHILD_KINDS[key]].get(request[key])
    if not isinstance(child, kind):
        raise not_found(f"No {CHILD_KINDS[key]} found for name: {request[key]}.")
    return child


def find(resource_arn: str) -> Resource | None:
    cluster = clusters.get([*resource_arn.split("/"), ""][1])
    return next((r for r in [cluster, *cluster.all(Resource)] if r.arn == resource_arn), None) if cluster else None


def _tagged(request: Json) -> Resource:
    if resource := find(request["resourceArn"]):
        return resource
    raise AwsError("NotFoundException", f"Resource {request['resourceArn']} was not found", 404)


@operation
def tag_resource(request: Json) -> Json:
    check_tags(_tagged(request).tags | request["tags"])
    _tagged(request).tags.update(request["tags"])
    return {}


@operation
def untag_resource(request: Json) -> Json:
    for key in request["tagKeys"]:
        _tagged(request).tags.pop(key, None)
    return {}


@operation
def list_tags_for_resource(request: Json) -> Json:
    return {"tags": _tagged(request).tags}


def _updates(request: Json) -> dict[str, Json]:
    key = next((key for key in CHILD_KINDS if key in request), None)
    return (child_of(request, key, Resource) if key else cluster_of(request)).updates


@operation
def list_updates(request: Json) -> Json:
    return page(request, "updateIds", list(_updates(request)), 100)


@operation
def describe_update(request: Json) -> Json:
    if update := _updates(request).get(request["updateId"]):
        return {"update": update}
    raise not_found(f"No update found for ID: {request['updateId']}")
