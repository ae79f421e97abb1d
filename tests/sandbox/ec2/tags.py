"""Tags of every EC2 resource. moto stores them all, also for what it does not otherwise know."""

import re

from ..api import AwsError, Tags, operation_of, tag_map
from ..world import Json
from .network import backend

_KINDS = {
    "eipalloc": "elastic-ip",
    "eni": "network-interface",
    "i": "instance",
    "igw": "internet-gateway",
    "lt": "launch-template",
    "nat": "natgateway",
    "rtb": "route-table",
    "sg": "security-group",
    "subnet": "subnet",
    "vol": "volume",
    "vpc": "vpc",
    "vpce": "vpc-endpoint",
}

operation = operation_of("ec2")


def kind(resource_id: str) -> str | None:
    found = re.fullmatch(r"([a-z]+)-[0-9a-f]{8,17}", resource_id)
    return _KINDS.get(found[1]) if found else None


def of(resource_id: str) -> Tags:
    """The resource's own tags: changing them changes the resource."""
    tags: Tags = backend.tags[resource_id]
    return tags


def specified(request: Json, resource_type: str) -> Tags:
    specifications = (s for s in request.get("TagSpecifications", []) if s["ResourceType"] == resource_type)
    return tag_map(tag for specification in specifications for tag in specification.get("Tags", []))


@operation
def create_tags(request: Json) -> Json | None:
    tags = tag_map(request["Tags"])
    if any(key.startswith("aws:") for key in tags):
        raise AwsError("InvalidParameterValue", "Tag keys starting with 'aws:' are reserved for internal use")
    if not all(kind(resource) in ("instance", "launch-template") for resource in request["Resources"]):
        return None
    for resource in request["Resources"]:
        of(resource).update(tags)
    return {}


@operation
def delete_tags(request: Json) -> Json:
    for tags in map(of, request["Resources"]):
        for tag in request.get("Tags", []):
            if tag["Key"] in tags and tag.get("Value") in (None, tags[tag["Key"]]):
                del tags[tag["Key"]]
    return {}
