"""What AWS publishes: Kubernetes versions, node images with their SSM parameters, instance types."""

import hashlib
import re
import time
from dataclasses import dataclass
from datetime import date, timedelta

from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS, INSTANCE_TYPES

from ..api import AwsError, operation_of, passes
from ..world import REGION, Json, iso

# When each version's standard support ends. Extended support lasts a year more.
KUBERNETES_VERSIONS = {
    "1.32": date(2026, 3, 23),
    "1.33": date(2026, 7, 29),
    "1.34": date(2026, 12, 2),
    "1.35": date(2027, 3, 27),
    "1.36": date(2027, 8, 2),
}

ec2_operation, ssm_operation = operation_of("ec2"), operation_of("ssm")


@dataclass(frozen=True)
class Image:
    # EKS's name for the kind of image, such as `AL2023_x86_64_STANDARD`.
    ami_type: str
    kubernetes: str
    serial: int

    @property
    def id(self) -> str:
        return "ami-0" + hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    @property
    def family(self) -> str:
        return self.ami_type.partition("_")[0]

    @property
    def architecture(self) -> str:
        return "arm64" if "ARM_64" in self.ami_type else "x86_64"

    @property
    def owner(self) -> str:
        return "075585003325" if self.family == "FLATCAR" else "amazon"

    @property
    def day(self) -> date:
        return date(2026, 12, 1) + timedelta(days=self.serial)

    @property
    def release(self) -> str:
        return {
            "AL2023": f"{self.kubernetes}.{self.serial}-{self.day:%Y%m%d}",
            "BOTTLEROCKET": f"1.50.{self.serial}-{self.serial:08x}",
            "WINDOWS": f"{self.kubernetes}-{self.day:%Y.%m.%d}",
        }[self.family]

    def listing(self) -> tuple[str, dict[str, str]]:
        """The image's name, and the SSM parameters that lead to it."""
        version, cpu = self.kubernetes, self.architecture
        flavor = self.ami_type.partition("64")[2].lower().replace("_", "-")
        values = {"image_id": self.id}
        if self.family == "FLATCAR":
            return f"Flatcar-stable-4459.2.{self.serial}-hvm", {}
        if self.family == "AL2023":
            name = f"amazon-eks-node-al2023-{cpu}{flavor}-{version}-v{self.day:%Y%m%d}"
            root = f"/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/{cpu}/{flavor[1:]}"
            paths = [f"{root}/{name}", f"{root}/recommended"]
            values |= {"release_version": self.release, "image_name": name}
        elif self.family == "BOTTLEROCKET":
            name = f"bottlerocket-aws-k8s-{version}{flavor}-{cpu.replace('arm', 'aarch')}-v{self.release}"
            root = f"/aws/service/bottlerocket/aws-k8s-{version}{flavor}/{cpu}"
            paths = [f"{root}/{self.release}", f"{root}/{self.release.partition('-')[0]}", f"{root}/latest"]
            values["image_version"] = self.release
        else:
            _, edition, year = self.ami_type.split("_")[:3]
            stem = f"Windows_Server-{year}-English-{edition.title()}-EKS_Optimized-{version}"
            name, paths = f"{stem}-{self.day:%Y.%m.%d}", [f"/aws/service/ami-windows-latest/{stem}"]
        return name, {f"{path}/{key}": value for path in paths for key, value in values.items()}


_AMI_TYPES = [
    *(f"AL2023_{cpu}_{flavor}" for cpu in ("x86_64", "ARM_64") for flavor in ("STANDARD", "NVIDIA")),
    "AL2023_x86_64_NEURON",
    *(f"BOTTLEROCKET_{cpu}{flavor}" for cpu in ("x86_64", "ARM_64") for flavor in ("", "_NVIDIA", "_FIPS")),
    *(f"WINDOWS_{edition}_{year}_x86_64" for edition in ("CORE", "FULL") for year in (2019, 2022, 2025)),
]

images: dict[str, Image] = {}
_published: dict[int, float] = {}
_parameters: dict[str, str] = {}


def publish(at: float | None = None) -> None:
    """Releases a newer image of every kind."""
    serial = len(_published)
    _published[serial] = at or time.time()
    for image in (Image(kind, version, serial) for kind in _AMI_TYPES for version in KUBERNETES_VERSIONS):
        images[image.id] = image
        _parameters.update(image.listing()[1])
    flatcar = Image("FLATCAR_x86_64", max(KUBERNETES_VERSIONS), serial)
    images[flatcar.id] = flatcar


def seed() -> None:
    for days_ago in (14, 7):
        publish(time.time() - days_ago * 86400)


def find_image(ami_type: str, kubernetes: str, release: str | None) -> Image | None:
    """The named release, or the newest."""
    kind = [i for i in images.values() if (i.ami_type, i.kubernetes) == (ami_type, kubernetes)]
    return next((image for image in reversed(kind) if release in (None, image.release)), None)


def image(reference: str) -> Image | None:
    """The image that a launch template names, by id or through a parameter."""
    return images.get(_parameters.get(reference.removeprefix("resolve:ssm:"), reference))


def instance_type(name: str) -> Json | None:
    described: Json | None = INSTANCE_TYPES.get(name)
    return described


_OFFERED = {(o["InstanceType"], o["Location"]) for o in INSTANCE_TYPE_OFFERINGS["availability-zone"][REGION]}


def offered(name: str, zone: str) -> bool:
    return (name, zone) in _OFFERED


def _parameter(name: str) -> Json:
    arn = f"arn:aws:ssm:{REGION}::parameter{name}"
    return {"Name": name, "Type": "String", "Value": _parameters[name], "Version": len(_published), "ARN": arn}


@ssm_operation
def get_parameter(request: Json) -> Json | None:
    return {"Parameter": _parameter(request["Name"])} if request["Name"] in _parameters else None


@ssm_operation
def get_parameters(request: Json) -> Json | None:
    names = request["Names"]
    if not any(name in _parameters for name in names):
        return None
    missing = [name for name in names if name not in _parameters]
    return {"Parameters": [_parameter(n) for n in names if n in _parameters], "InvalidParameters": missing}


@ec2_operation
def describe_images(request: Json) -> Json:
    for wanted in request.get("ImageIds", []):
        if wanted not in images:
            well_formed = re.fullmatch(r"ami-[0-9a-f]{8,17}", wanted)
            code = "InvalidAMIID.NotFound" if well_formed else "InvalidAMIID.Malformed"
            raise AwsError(code, f"The image id '[{wanted}]' does not exist")
    described = []
    for found in (images[wanted] for wanted in request.get("ImageIds") or images):
        name, windows = found.listing()[0], found.family == "WINDOWS"
        fields = {"image-id": found.id, "name": name, "architecture": found.architecture, "state": "available"}
        if passes(request, fields, {}) and found.owner in request.get("Owners", [found.owner]):
            root = "/dev/sda1" if windows else "/dev/xvda"
            described.append(
                {
                    "ImageId": found.id,
                    "Name": name,
                    "Architecture": found.architecture,
                    "State": "available",
                    "CreationDate": iso(_published[found.serial]),
                    "ImageOwnerAlias": "amazon",
                    "Platform": "windows" if windows else None,
                    "RootDeviceName": root,
                    "BlockDeviceMappings": [{"DeviceName": root, "Ebs": {"VolumeSize": 20, "VolumeType": "gp3"}}],
                }
            )
    return {"Images": described}
