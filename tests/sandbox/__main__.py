"""Serves the sandbox on a free loopback port, prints its address, and stops when stdin closes."""

import argparse
import asyncio
import logging
import os
import socket
from pathlib import Path

from . import world


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="scratch space, removed at exit")
    parser.add_argument("--tools", type=Path, required=True, help="etcd and Kubernetes binaries")
    parser.add_argument("--control-plane", type=Path, required=True, help="the program of that name")
    arguments = parser.parse_args()

    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    port = listener.getsockname()[1]
    world.host = world.Host(f"http://127.0.0.1:{port}", arguments.dir, arguments.tools, arguments.control_plane)

    # MiniStack and moto read these as they are imported. Functions inherit them, and nothing else.
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(
        AUTH="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL=world.host.endpoint,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        GATEWAY_PORT=str(port),
        LAMBDA_ACCOUNT_CONCURRENCY="1000",
        LOG_LEVEL="WARNING",
        MINISTACK_ACCOUNT_ID=world.ACCOUNT,
        MINISTACK_HOST="127.0.0.1",
        MINISTACK_REGION=world.REGION,
        MOTO_ACCOUNT_ID=world.ACCOUNT,
        MOTO_EC2_LOAD_DEFAULT_AMIS="false",
        PATH=path,
        TMPDIR=str(arguments.dir),
    )
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")

    from . import server  # noqa: PLC0415

    asyncio.run(server.serve(listener))


main()
