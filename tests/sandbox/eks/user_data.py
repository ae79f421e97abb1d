"""Reads user data as each image's bootstrap would, with parsers that the product does not share."""

import email
import re
import tomllib
from dataclasses import dataclass, field
from functools import cache

import yaml

from ..api import Tags
from ..world import Json

_RESERVED_LABEL = re.compile(r"(.+\.)?(kubernetes|k8s)\.io/")
_ALLOWED_LABEL = re.compile(
    r"(.+\.)?(node|kubelet)\.kubernetes\.io/|(topology\.)?kubernetes\.io/(arch|os|zone|region)$"
)


class BootstrapError(Exception):
    pass


@dataclass
class Bootstrap:
    # `name`, `endpoint`, `ca` and `cidr`, as far as they are given.
    cluster: Json = field(default_factory=dict)
    labels: Tags = field(default_factory=dict)
    taints: list[Json] = field(default_factory=list)
    max_pods: int | None = None

    def take_flags(self, text: str) -> None:
        for flag, value in re.findall(r"--(node-labels|register-with-taints|max-pods)=[\"']?([^\s\"']+)", text):
            if flag == "max-pods":
                self.max_pods = int(value)
            elif flag == "node-labels":
                self.labels |= {key: rest for key, _, rest in (item.partition("=") for item in value.split(","))}
            else:
                for key, _, rest in (
                    item.partition("=") if "=" in item else ("", "", item) for item in value.split(",")
                ):
                    name, _, effect = rest.rpartition(":")
                    self.taints.append({"key": key or name, "value": name if key else "", "effect": effect})


@cache
def read(family: str, text: str) -> Bootstrap:
    try:
        bootstrap = {"AL2023": _nodeadm, "BOTTLEROCKET": _bottlerocket, "WINDOWS": _powershell}[family](text)
    except (yaml.YAMLError, tomllib.TOMLDecodeError) as error:
        raise BootstrapError(f"the user data does not parse: {error}") from None
    for key in bootstrap.labels:
        if _RESERVED_LABEL.match(key) and not _ALLOWED_LABEL.match(key):
            raise BootstrapError(f"a kubelet may not give itself the label {key}")
    return bootstrap


def is_multipart(text: str) -> bool:
    message = email.message_from_string(text)
    return message.is_multipart() and not message.defects


def _nodeadm(text: str) -> Bootstrap:
    documents = [text] if text else []
    if is_multipart(text):
        parts = email.message_from_string(text).walk()
        payloads = [p.get_payload(decode=True) for p in parts if p.get_content_type() == "application/node.eks.aws"]
        documents = [payload.decode() for payload in payloads if isinstance(payload, bytes)]
    bootstrap = Bootstrap()
    names = {"name": "name", "apiServerEndpoint": "endpoint", "certificateAuthority": "ca", "cidr": "cidr"}
    for config in map(yaml.safe_load, documents):
        kind = (config.get("apiVersion"), config.get("kind")) if isinstance(config, dict) else None
        if kind != ("node.eks.aws/v1alpha1", "NodeConfig"):
            raise BootstrapError("the user data is not a NodeConfig")
        cluster, kubelet = (config.get("spec", {}).get(key, {}) for key in ("cluster", "kubelet"))
        bootstrap.cluster |= {ours: cluster[theirs] for theirs, ours in names.items() if theirs in cluster}
        bootstrap.take_flags(" ".join(kubelet.get("flags", [])))
        bootstrap.taints += kubelet.get("config", {}).get("registerWithTaints", [])
        bootstrap.max_pods = kubelet.get("config", {}).get("maxPods", bootstrap.max_pods)
    return bootstrap


def _bottlerocket(text: str) -> Bootstrap:
    settings = tomllib.loads(text).get("settings", {}).get("kubernetes", {})
    names = {"cluster-name": "name", "api-server": "endpoint", "cluster-certificate": "ca"}
    cluster = {ours: settings[theirs] for theirs, ours in names.items() if theirs in settings}
    bootstrap = Bootstrap(cluster, settings.get("node-labels", {}), max_pods=settings.get("max-pods"))
    for key, values in settings.get("node-taints", {}).items():
        for value in [values] if isinstance(values, str) else values:
            bootstrap.take_flags(f"--register-with-taints={key}={value}")
    return bootstrap


def _powershell(text: str) -> Bootstrap:
    bootstrap = Bootstrap()
    if "<powershell>" in text and "Start-EKSBootstrap.ps1" in text:
        for theirs, ours in {
            "EKSClusterName": "name",
            "APIServerEndpoint": "endpoint",
            "Base64ClusterCA": "ca",
        }.items():
            if found := re.search(rf"-{theirs} [\"']?([^\s\"']+)", text):
                bootstrap.cluster[ours] = found[1]
        bootstrap.take_flags(text)
    return bootstrap
