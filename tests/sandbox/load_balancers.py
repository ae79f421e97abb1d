"""The health of load balancer targets, which takes time to come and to go. moto keeps the rest."""

import time
from collections import defaultdict
from dataclasses import dataclass

from moto.elbv2.models import elbv2_backends

from .api import AwsError, operation_of
from .world import ACCOUNT, REGION, Json, delays

operation = operation_of("elasticloadbalancing")
backend = elbv2_backends[ACCOUNT][REGION]
# The targets that a test has made fail their health checks.
failing: set[str] = set()


@dataclass
class _Target:
    healthy_at: float
    gone_at: float = float("inf")


_targets: defaultdict[str, dict[tuple[str, int], _Target]] = defaultdict(dict)


def exists(group: str) -> bool:
    return group in backend.target_groups


def _key(group: str, target: Json) -> tuple[str, int]:
    return target["Id"], target.get("Port") or int(backend.target_groups[group].port or 0)


def register(group: str, target: Json) -> None:
    if state(group, target) in ("unused", "draining"):
        _targets[group][_key(group, target)] = _Target(time.time() + delays.target_healthy)


def deregister(group: str, target: Json) -> float:
    """Returns when the target will have drained."""
    if not exists(group) or not (found := _targets[group].get(_key(group, target))):
        return 0
    attributes = backend.target_groups[group].attributes
    found.gone_at = min(found.gone_at, time.time() + float(attributes["deregistration_delay.timeout_seconds"]))
    return found.gone_at


def state(group: str, target: Json) -> str:
    found, now = _targets[group].get(_key(group, target)), time.time()
    if not found or now >= found.gone_at:
        return "unused"
    if found.gone_at != float("inf"):
        return "draining"
    if target["Id"] in failing:
        return "unhealthy"
    return "healthy" if now >= found.healthy_at else "initial"


def healthy(group: str) -> list[tuple[str, int]]:
    return [(name, port) for name, port in _targets[group] if state(group, {"Id": name, "Port": port}) == "healthy"]


def _group(request: Json) -> str:
    if not exists(request["TargetGroupArn"]):
        raise AwsError("TargetGroupNotFound", f"Target groups '{request['TargetGroupArn']}' not found")
    return str(request["TargetGroupArn"])


@operation
def register_targets(request: Json) -> Json:
    for target in request["Targets"]:
        register(_group(request), target)
    return {}


@operation
def deregister_targets(request: Json) -> Json:
    for target in request["Targets"]:
        deregister(_group(request), target)
    return {}


@operation
def describe_target_health(request: Json) -> Json:
    group = _group(request)
    known = [{"Id": name, "Port": port} for name, port in _targets[group]]
    targets = request.get("Targets") or [target for target in known if state(group, target) != "unused"]
    return {"TargetHealthDescriptions": [{"Target": t, "TargetHealth": {"State": state(group, t)}} for t in targets]}
