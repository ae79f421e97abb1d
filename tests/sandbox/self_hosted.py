"""Clusters whose control plane is on EC2. No boot configuration is run: a test starts the API in its place.

An instance joins only if a real one could fetch its configuration and then reach a member through the load balancer.
"""

import json
import re
from typing import Any
from urllib.parse import parse_qs, urlsplit

from ministack.services import s3

from . import iam, load_balancers
from .ec2 import network, templates
from .ec2.instances import Instance, instances
from .eks.state import Cluster
from .eks.user_data import BootstrapError

# Kept apart from EKS's, which must not know of them.
clusters: dict[str, Cluster] = {}


def may_read(instance: Instance, bucket: str, key: str) -> bool:
    role = iam.profile_role(instance.data.get("IamInstanceProfile", {}))
    if not role or not iam.trusts(role, "ec2.amazonaws.com"):
        return False
    return iam.allows(role, "s3:GetObjectVersion", resource=f"arn:aws:s3:::{bucket}/{key}")


def pointer(instance: Instance) -> tuple[str, str, str]:
    """The bucket, key and version that its user data names."""
    text = templates.user_data(instance.data)
    if text.startswith("#cloud-boothook\n"):
        options = dict(re.findall(r"--([a-z-]+)='([^']*)'", text))
        return options["bucket"], options["key"], options["version-id"]
    try:
        source = urlsplit(json.loads(text)["ignition"]["config"]["replace"]["source"])
        return source.netloc, source.path[1:], parse_qs(source.query)["versionId"][0]
    except (ValueError, KeyError):
        raise BootstrapError("its user data points at no boot configuration") from None


def check(cluster: Cluster, instance: Instance) -> None:
    bucket, key, version = pointer(instance)
    if all(known["version_id"] != version for known in s3._object_versions.get((bucket, key), [])):
        raise BootstrapError("its boot configuration does not exist")
    if not may_read(instance, bucket, key):
        raise BootstrapError("its role may not read its boot configuration")
    if not network.reaches_aws(instance.subnet.id, instance.subnet.map_public_ip_on_launch):
        raise BootstrapError("its subnet has no way to S3")
    if not cluster.plane.access or not any(
        _serves(it, instance) for it in load_balancers.backend.load_balancers.values()
    ):
        raise BootstrapError("it reaches no healthy member through a load balancer")


def _serves(balancer: Any, client: Instance) -> bool:
    def reaches(target: str, port: int) -> bool:
        groups = instances[target].security_groups
        return network.admits(groups, port, balancer.security_groups, str(balancer.subnets[0].cidr[4]))

    return any(
        network.admits(balancer.security_groups, int(listener.port), client.security_groups, client.address)
        and any(
            reaches(*target) for target in load_balancers.healthy(listener.default_actions[0].data["TargetGroupArn"])
        )
        for listener in balancer.listeners.values()
    )
