"""The one HTTP port, the clock that moves everything on, and a clean stop."""

import asyncio
import json
import logging
import os
import shutil
import signal
import socket
import sys
import threading
from typing import Any

from hypercorn.asyncio import serve as serve_http
from hypercorn.config import Config
from ministack import app
from ministack.services import eventbridge, s3

from . import control, functions, gateway, iam, self_hosted, world
from .autoscaling import group
from .ec2 import catalog, network
from .ec2 import vpcs as vpc_operations  # noqa: F401
from .eks import access, nodes
from .eks import clusters as cluster_operations  # noqa: F401 (answers its calls once imported)
from .eks import nodegroups as nodegroup_operations  # noqa: F401
from .eks.addons import Addon
from .eks.managed_group import Nodegroup
from .eks.state import clusters

_TICK_SECONDS = 0.2


async def _application(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] != "http":
        return
    if not scope["path"].startswith("/_sandbox/"):
        await app.app(scope, receive, send)
        return
    body = b""
    while True:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body"):
            break
    name, _, cluster = scope["path"].removeprefix("/_sandbox/").partition("/")
    status, reply = 200, None
    try:
        arguments = json.loads(body or "{}")
        reply = access.review_token(cluster, arguments) if cluster else control.commands[name](**arguments)
    except Exception as error:
        status, reply = 400, repr(error)
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": json.dumps(reply).encode()})


def _tick() -> None:
    world.later(_TICK_SECONDS, _tick)
    nodes.step()
    populated = {node.cluster for node in nodes.nodes.values() if not node.down}
    for cluster in clusters.values():
        for nodegroup in cluster.all(Nodegroup):
            nodegroup.step()
        for addon in cluster.all(Addon):
            addon.step(cluster in populated)
    group.step()


async def serve(listener: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    app._MAIN_LOOP, app._dispatch_service_request = loop, gateway.dispatch
    for part in (iam, network, catalog):
        part.seed()
    s3._create_bucket("artifacts", b"", {})
    eventbridge.start_scheduler()
    _tick()

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)
    threading.Thread(target=lambda: (sys.stdin.read(), loop.call_soon_threadsafe(stop.set)), daemon=True).start()

    config = Config()
    config.bind, config.backlog = [f"fd://{listener.detach()}"], 1024
    config.keep_alive_timeout, config.keep_alive_max_requests = 600, sys.maxsize
    config.errorlog = logging.getLogger("http")
    world.background(serve_http(_application, config, shutdown_trigger=asyncio.Event().wait))
    print(json.dumps({"endpoint": world.host.endpoint, "credentials": iam.ADMIN_CREDENTIALS}), flush=True)

    await stop.wait()
    functions.stop_all()
    await asyncio.gather(*(cluster.plane.stop() for cluster in (clusters | self_hosted.clusters).values()))
    shutil.rmtree(world.host.scratch, ignore_errors=True)
    # MiniStack's threads have no way to stop.
    os._exit(0)
