"""What every part of the sandbox shares: the account, the pace of time, and names."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

ACCOUNT = "111122223333"
REGION = "us-east-1"

Json = dict[str, Any]


@dataclass
class Host:
    """Where things are on this machine."""

    endpoint: str
    scratch: Path
    tools: Path
    control_plane: Path


host: Host


@dataclass
class Delays:
    """How many seconds things take."""

    cluster: float = 1
    update: float = 1
    nodegroup: float = 1
    addon: float = 1
    nat: float = 2
    boot: float = 2
    shutdown: float = 1
    # From a replacement being in service to Capacity Rebalancing terminating the instance at risk.
    rebalance: float = 30
    # How long EKS waits for a group's nodes to join, and for a node to drain.
    join_limit: float = 60
    drain_limit: float = 120
    # How long other services take to see a new role or instance profile.
    iam_lag: float = 0
    target_healthy: float = 1


delays = Delays()
_tasks: set[asyncio.Task[None]] = set()


def later(seconds: float, action: Callable[[], object]) -> None:
    asyncio.get_running_loop().call_later(seconds, action)


def background(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


def arn(service: str, resource: str) -> str:
    region = "" if service == "iam" else REGION
    return f"arn:aws:{service}:{region}:{ACCOUNT}:{resource}"


def new_id(prefix: str) -> str:
    return f"{prefix}-0{secrets.token_hex(8)}"


def iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3] + "Z"
