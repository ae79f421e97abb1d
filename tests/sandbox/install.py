"""Installs the sandbox's pinned tools into `.sandbox`. Needs only Python; does nothing twice."""

import fcntl
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path

TOOLS = (Path(__file__).parents[2] / ".sandbox").resolve()

KUBERNETES = [
    "etcd==3.4.16",
    "kubernetes-server==1.34.3",
    "kubernetes-client==1.34.3",
    "kubernetes-helm==4.2.0",
]

# Large, and only a benchmark needs it: `install.py terraform` adds it.
TERRAFORM = ["terraform==1.15.5", "terraform-provider-aws==6.46.0"]

# Separate environments, because SAM and the AWS CLI each pin their own botocore.
ENVIRONMENTS = {
    "emulator": [
        "ministack==1.5.33",
        "moto==5.2.7",
        "aws-sam-translator==1.115.0",
        "flask",
        "flask-cors",
        "mypy==2.5.0",
        "ruff==0.17.8",
    ],
    "sam": ["aws-sam-cli==1.170.0"],
    "aws": ["awscli==1.46.3"],
}

CONDA_INSTALL = """
import asyncio, sys, rattler
async def main(prefix, *specs):
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)
asyncio.run(main(*sys.argv[1:]))
"""


def pip_install(prefix: Path, pins: list[str]) -> None:
    venv.create(prefix, with_pip=True, symlinks=True)
    subprocess.run([prefix / "bin/pip", "install", "--quiet", *pins], check=True)


def conda_install(prefix: Path, pins: list[str]) -> None:
    ensure("rattler", ["py-rattler==0.30.0"], pip_install)
    python = TOOLS / "rattler/bin/python"
    subprocess.run([python, "-c", CONDA_INSTALL, prefix, *pins], check=True)


def ensure(name: str, pins: list[str], install: Callable[[Path, list[str]], None]) -> None:
    """Installs afresh unless an earlier run finished with these very pins."""
    prefix = TOOLS / name
    stamp = prefix / "pins.txt"
    wanted = "\n".join(pins)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {', '.join(pins)}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    install(prefix, pins)
    stamp.write_text(wanted)


def main() -> None:
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ensure("k8s", KUBERNETES, conda_install)
        ensure("deny", ["cargo-deny==0.19.0"], conda_install)
        for name, pins in ENVIRONMENTS.items():
            ensure(name, pins, pip_install)
        if "terraform" in sys.argv[1:]:
            ensure("terraform", TERRAFORM, conda_install)


if __name__ == "__main__":
    main()
