"""One cluster's real control plane, and its administrator's client."""

import asyncio
import base64
import http.client
import json
import logging
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

from .. import world
from ..world import Json


class ControlPlane:
    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        # `endpoint`, `ca` and `token`, once it is ready.
        self.access: Json = {}
        self.stopped = False
        self._process: asyncio.subprocess.Process | None = None
        self._connection: http.client.HTTPSConnection | None = None
        # One thread, so that requests take effect in the order in which they were made.
        self._thread = ThreadPoolExecutor(1)

    async def start(self) -> None:
        folder = world.host.scratch / f"cluster-{self.cluster}-{uuid4().hex[:6]}"
        folder.mkdir()
        self._process = await asyncio.create_subprocess_exec(
            world.host.control_plane,
            *("--tools", world.host.tools, "--dir", folder, "--token-webhook", self._webhook_file(folder)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        assert self._process.stdout
        self.access = json.loads(await self._process.stdout.readline() or "{}")
        if self.stopped or not self.access:
            await self.stop()

    async def stop(self) -> None:
        self.stopped = True
        if self._process and self._process.stdin:
            self._process.stdin.close()
            if not self.access and self._process.returncode is None:
                self._process.terminate()
            await self._process.wait()

    def _webhook_file(self, folder: Path) -> Path:
        server = f"{world.host.endpoint}/_sandbox/token-review/{self.cluster}"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "eks",
            "clusters": [{"name": "eks", "cluster": {"server": server}}],
            "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
        }
        (folder / "webhook.json").write_text(json.dumps(config))
        return folder / "webhook.json"

    def send(self, method: str, path: str, body: Json | None = None) -> asyncio.Future[Json]:
        """Queues a request. Awaiting it gives the object, or a Status."""
        return asyncio.get_running_loop().run_in_executor(self._thread, self._send, method, path, body)

    def _send(self, method: str, path: str, body: Json | None) -> Json:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        # The server closes a connection that has been idle, so a second attempt opens another.
        for _ in range(2):
            if self.stopped:
                break
            if not self._connection:
                trust = ssl.create_default_context(cadata=base64.b64decode(self.access["ca"]).decode())
                self._connection = http.client.HTTPSConnection(urlsplit(self.access["endpoint"]).netloc, context=trust)
            headers = {"Authorization": f"Bearer {self.access['token']}", "Content-Type": kind}
            try:
                self._connection.request(method, path, json.dumps(body).encode() if body else None, headers)
                reply: Json = json.load(self._connection.getresponse())
            except (OSError, http.client.HTTPException):
                self._connection = None
                continue
            if reply.get("code") in (400, 422):
                logging.warning("%s %s: %s", method, path, reply["message"])
            return reply
        return {"kind": "Status", "code": 503}
