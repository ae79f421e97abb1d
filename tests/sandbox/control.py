"""What tests can ask of the sandbox: `POST /_sandbox/<function name>` with its arguments as JSON."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar
from uuid import uuid4

from ministack.services import s3, stepfunctions

from . import events, faults, functions, iam, journal, load_balancers, self_hosted, stacks
from .autoscaling.group import group_of, groups
from .ec2 import catalog, instances
from .eks import nodes
from .eks.state import Cluster, clusters
from .world import Json, background, delays, later

commands: dict[str, Callable[..., Any]] = {}
_C = TypeVar("_C", bound=Callable[..., Any])


def command(function: _C) -> _C:
    commands[function.__name__] = function
    return function


@command
def calls(cluster: str | None = None, since: float = 0) -> list[Json]:
    found = (c for c in journal.calls if c.time >= since and (cluster is None or c.concerns(cluster)))
    return [vars(call) | {"context": None, "params": None} for call in found]


@command
def requests(cluster: str) -> list[Json]:
    """The cluster's writes, with their parameters as botocore names them."""
    own = ("events", "s3", "sqs", "states")
    found = (c for c in journal.calls if c.write and c.service not in own and c.concerns(cluster))
    return [{"action": call.action, "params": call.params, "error": call.error} for call in found]


@command
def logs(cluster: str | None = None) -> list[Json]:
    found = (entry for entry in functions.logs if cluster is None or journal.mentions(entry[2], cluster))
    return [{"time": at, "function": function, "line": line} for at, function, line in found]


@command
def loops(cluster: str) -> list[str]:
    """The state machines with a running execution for the cluster."""
    running = (e for e in list(stepfunctions._executions.values()) if e["status"] == "RUNNING")
    return [e["stateMachineArn"].rpartition("-")[2] for e in running if f'"{cluster}"' in e["input"]]


@command
def outputs(stack: str) -> dict[str, str]:
    return stacks.outputs(stack)


@command
def permits(role: str, questions: list[Json]) -> list[bool]:
    """MiniStack's verdict on each question: an `action`, its `resource` and its condition `keys`."""
    asking = iam.role_named(role)
    assert asking, f"there is no role {role}"
    return [iam.allows(asking, it["action"], resource=it["resource"], keys=it["keys"]) for it in questions]


@command
def access(cluster: str) -> Json | None:
    found = clusters.get(cluster) or self_hosted.clusters.get(cluster)
    return (found.plane.access or None) if found else None


@command
def host(cluster: str) -> None:
    """Starts the API that the members of a control plane on EC2 would run."""
    self_hosted.clusters[cluster] = Cluster("", {"name": cluster})
    background(self_hosted.clusters[cluster].plane.start())


@command
def readable_boot_files(instance: str) -> list[str]:
    found = instances.find(instance)
    bucket = self_hosted.pointer(found)[0]
    return [key for key in s3._buckets[bucket]["objects"] if self_hosted.may_read(found, bucket, key)]


@command
def fail_health_checks(ids: list[str]) -> None:
    load_balancers.failing.update(ids)


@command
def machines(cluster: str) -> list[Json]:
    """The cluster's instances, oldest first, the terminated included."""
    described = []
    for instance in instances.instances.values():
        if nodes.cluster_name(instance) == cluster:
            group = group_of(instance.id)
            described.append(
                {
                    "id": instance.id,
                    "node": instance.name,
                    "zone": instance.zone,
                    "spot": instance.spot,
                    "state": instance.state,
                    "tags": instance.tags,
                    "group": instance.tags.get("aws:autoscaling:groupName"),
                    "lifecycle": group.members[instance.id].state if group else None,
                    "joined": nodes.joined(instance),
                    "problem": nodes.nodes.get(instance.id, nodes.Node()).problem,
                }
            )
    return described


@command
def emit(event: Json) -> None:
    """Puts a whole EventBridge event on the default bus, keeping its `time` if it has one."""
    events.emit(event["source"], event["detail-type"], event["detail"], event.get("resources", []), event.get("time"))


@command
def interrupt(ids: list[str], seconds: float = 120) -> None:
    for instance in map(instances.find, ids):
        instance.interrupt(seconds)


@command
def advise_rebalance(instance: str) -> None:
    instances.find(instance).advise_rebalance()


@command
def age(instance: str, seconds: float) -> None:
    instances.find(instance).launched = time.time() - seconds


@command
def fire_schedule() -> None:
    events.fire_schedules()


@command
def publish_image() -> None:
    catalog.publish()


@command
def set_delays(wait_scale: float | None = None, **seconds: float) -> None:
    if wait_scale is not None:
        functions.scale_waits(wait_scale)
    vars(delays).update(asdict(type(delays)(**asdict(delays) | seconds)))


@command
def inject(**fault: Any) -> int:
    faults.active.append(faults.Fault(**fault))
    return len(faults.active) - 1


@command
def strikes_left(fault: int) -> int | None:
    return faults.active[fault].times


@command
def withdraw(fault: int) -> None:
    faults.active[fault].times = 0


@command
def fail_launches(cluster: str, reason: str | None) -> None:
    faults.launch_failures[cluster] = reason or ""


@command
def block_joins(cluster: str, blocked: bool) -> None:
    (faults.never_join.add if blocked else faults.never_join.discard)(cluster)


@command
def hidden_update(cluster: str, seconds: float) -> None:
    """An update of EKS's own, which blocks others while the cluster stays ACTIVE."""
    update = clusters[cluster].begin_update("ControlPlaneScalingConfigUpdate")
    later(seconds, lambda: update.update(status="Successful"))


@command
def force_upgrade(cluster: str, version: str) -> None:
    """As EKS does to a control plane whose support has ended."""
    clusters[cluster].view["version"] = version


@command
def set_insights(cluster: str, findings: list[Json]) -> None:
    """Each finding has a `name`, a `status` and a `reason`."""
    clusters[cluster].insights = [
        {
            "id": str(uuid4()),
            "name": finding["name"],
            "category": "UPGRADE_READINESS",
            "description": finding["reason"],
            "insightStatus": {"status": finding["status"], "reason": finding["reason"]},
        }
        for finding in findings
    ]


@command
def kill(function: str, cluster: str) -> int:
    return functions.kill(function, f'"{cluster}"')


@command
def cap_concurrency(limit: int) -> None:
    functions.cap_concurrency(limit)


@command
def peak_memory(function: str) -> int:
    return functions.peak_memory(function)


@command
def discard(cluster: str) -> None:
    """Makes a finished test's cluster vanish without an event, so that it costs other tests nothing."""

    def is_its(key: str) -> bool:
        return cluster in (part.partition(".")[0] for part in key.split("/"))

    for execution in list(stepfunctions._executions.values()):
        if execution["status"] == "RUNNING" and f'"{cluster}"' in execution["input"]:
            stepfunctions._stop_execution({"executionArn": execution["executionArn"]})
    for function in ("reconcile", "rotate", "drain"):
        kill(function, cluster)
    for name, bucket in s3._buckets.items():
        for key in {*bucket["objects"], *(key for owner, key in s3._object_versions.keys() if owner == name)}:  # noqa: SIM118
            if is_its(key):
                bucket["objects"].pop(key, None)
                s3._object_versions.pop((name, key), None)
    for group in [group for group in groups.values() if group.cluster == cluster]:
        del groups[group.name]
    for instance in [i for i in instances.instances.values() if nodes.cluster_name(i) == cluster]:
        instances.instances.pop(instance.id).state = "terminated"
    if found := clusters.pop(cluster, None) or self_hosted.clusters.pop(cluster, None):
        background(found.plane.stop())
