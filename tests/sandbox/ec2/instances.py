"""Instances: their states, their events, and spot interruptions."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ministack.services import kms

from .. import events
from ..api import AwsError, Tags, operation_of, page, passes, tag_list
from ..world import ACCOUNT, Json, arn, delays, later, new_id
from . import catalog, network, tags, templates

_STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48}

operation = operation_of("ec2")


@dataclass
class Instance:
    type: str
    subnet: Any
    spot: bool
    image: catalog.Image
    # The launch template's data, as it was at launch.
    data: Json
    address: str
    id: str = field(default_factory=lambda: new_id("i"))
    interface: str = field(default_factory=lambda: new_id("eni"))
    launched: float = field(default_factory=time.time)
    state: str = "pending"
    booted: bool = False
    # Warned of a spot interruption, or advised to rebalance.
    at_risk: bool = False
    reclaimed: bool = False

    @property
    def zone(self) -> str:
        return str(self.subnet.availability_zone)

    @property
    def name(self) -> str:
        return f"ip-{self.address.replace('.', '-')}.ec2.internal"

    @property
    def tags(self) -> Tags:
        return tags.of(self.id)

    @property
    def alive(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def security_groups(self) -> list[str]:
        return templates.security_groups(self.data)

    def emit(self, kind: str, **detail: str) -> None:
        events.emit("aws.ec2", kind, {"instance-id": self.id} | detail, [arn("ec2", f"instance/{self.id}")])

    def enter(self, state: str) -> None:
        if _STATE_CODES[state] > _STATE_CODES[self.state]:
            self.state = state
            self.emit("EC2 Instance State-change Notification", state=state)

    def terminate(self) -> None:
        self.enter("shutting-down")
        later(delays.shutdown, lambda: self.enter("terminated"))

    def interrupt(self, seconds: float) -> None:
        """Warns, then takes the instance back whatever anyone does."""

        def reclaim() -> None:
            self.reclaimed = self.alive
            self.terminate()

        self.at_risk = True
        detail = {"instance-id": self.id, "instance-action": "terminate"}
        resource = f"arn:aws:ec2:{self.zone}:instance/{self.id}"
        events.emit("aws.ec2", "EC2 Spot Instance Interruption Warning", detail, [resource])
        later(seconds, reclaim)

    def advise_rebalance(self) -> None:
        self.at_risk = True
        self.emit("EC2 Instance Rebalance Recommendation")

    def fields(self) -> Json:
        return {
            "availability-zone": self.zone,
            "image-id": self.image.id,
            "instance-id": self.id,
            "instance-lifecycle": "spot" if self.spot else None,
            "instance-state-name": self.state,
            "instance-type": self.type,
            "instance.group-id": self.security_groups,
            "private-dns-name": self.name,
            "private-ip-address": self.address,
            "subnet-id": self.subnet.id,
            "vpc-id": self.subnet.vpc_id,
        }

    def describe(self) -> Json:
        described = {
            "InstanceId": self.id,
            "InstanceType": self.type,
            "InstanceLifecycle": "spot" if self.spot else None,
            "ImageId": self.image.id,
            "Architecture": self.image.architecture,
            "LaunchTime": self.launched,
            "State": {"Code": _STATE_CODES[self.state], "Name": self.state},
            "Placement": {"AvailabilityZone": self.zone},
            "Tags": tag_list(self.tags),
        }
        if self.state == "terminated":
            code = "Server.SpotInstanceTermination" if self.reclaimed else "Client.UserInitiatedShutdown"
            return described | {"PrivateDnsName": "", "StateReason": {"Code": code, "Message": code}}
        groups = [{"GroupId": group} for group in self.security_groups]
        place = {
            "PrivateDnsName": self.name,
            "PrivateIpAddress": self.address,
            "SubnetId": self.subnet.id,
            "VpcId": self.subnet.vpc_id,
        }
        attachment = {"AttachTime": self.launched, "DeviceIndex": 0, "NetworkCardIndex": 0, "Status": "attached"}
        interface = place | {"NetworkInterfaceId": self.interface, "Groups": groups, "Attachment": attachment}
        return described | place | {"SecurityGroups": groups, "NetworkInterfaces": [interface]}


instances: dict[str, Instance] = {}
_next_host: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def _auto_scaling_may_use(key_id: str) -> bool:
    key = kms._resolve_key(key_id)
    return bool(key and key["KeyState"] == "Enabled" and "AWSServiceRoleForAutoScaling" in str(key.get("Policy")))


def launch(data: Json, instance_type: str, subnet_id: str, spot: bool, extra_tags: Tags) -> Instance:
    subnet, image = network.subnet(subnet_id), catalog.image(data.get("ImageId", ""))
    described = catalog.instance_type(instance_type)
    if not image or not subnet or not described:
        raise AwsError("InvalidParameterValue", "The image, subnet or instance type does not exist.")
    if image.architecture not in described["ProcessorInfo"]["SupportedArchitectures"]:
        message = "The architecture of the specified instance type does not match the architecture of the AMI."
        raise AwsError("InvalidParameterValue", message)
    if not catalog.offered(instance_type, subnet.availability_zone):
        raise AwsError("Unsupported", f"Your requested instance type ({instance_type}) is not supported in the zone.")
    if missing := [group for group in templates.security_groups(data) if not network.security_group(group)]:
        raise AwsError("InvalidGroup.NotFound", f"The security group '{missing[0]}' does not exist.")
    for disk in data.get("BlockDeviceMappings", []):
        if "KmsKeyId" in disk.get("Ebs", {}) and not _auto_scaling_may_use(disk["Ebs"]["KmsKeyId"]):
            raise AwsError("Client.InvalidKMSKey.InvalidState", "The KMS key provided is in an incorrect state.")
    address = subnet.cidr[4 + next(_next_host[subnet_id]) % (subnet.cidr.num_addresses - 5)]
    instance = Instance(instance_type, subnet, spot, image, data, str(address))
    instances[instance.id] = instance
    instance.tags.update(tags.specified(data, "instance") | extra_tags)
    later(delays.boot / 4, lambda: instance.enter("running"))
    later(delays.boot, lambda: setattr(instance, "booted", True))
    return instance


def find(instance_id: str) -> Instance:
    if instance_id not in instances:
        raise AwsError("InvalidInstanceID.NotFound", f"The instance ID '{instance_id}' does not exist")
    return instances[instance_id]


@operation
def describe_instances(request: Json) -> Json:
    ids = request.get("InstanceIds", [])
    if ids and "MaxResults" in request:
        raise AwsError("InvalidParameterCombination", "The parameter instancesSet cannot be used with maxResults")
    if sum(len(test.get("Values", [])) for test in request.get("Filters", [])) > 200:
        raise AwsError("FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
    found = [i for i in [*map(find, ids)] or instances.values() if passes(request, i.fields(), i.tags)]
    reservations = [{"ReservationId": f"r{i.id[1:]}", "OwnerId": ACCOUNT, "Instances": [i.describe()]} for i in found]
    return page(request, "Reservations", reservations)


@operation
def terminate_instances(request: Json) -> Json:
    found = [find(wanted) for wanted in request["InstanceIds"]]
    for instance in found:
        instance.terminate()
    return {"TerminatingInstances": [{"InstanceId": i.id, "CurrentState": i.describe()["State"]} for i in found]}


def _refuse_if(in_use: bool, resource: str) -> None:
    if in_use:
        raise AwsError("DependencyViolation", f"resource {resource} has a dependent object")


@operation
def delete_security_group(request: Json) -> None:
    group, backend = request.get("GroupId", ""), network.backend
    others = (other for vpc in backend.groups.values() for other in vpc.values() if other.id != group)
    _refuse_if(
        any(group in i.security_groups for i in instances.values() if i.state != "terminated")
        or any(held.id == group for interface in backend.enis.values() for held in interface.group_set)
        or any(r.source_group.get("GroupId") == group for g in others for r in g.ingress_rules + g.egress_rules),
        group,
    )


@operation
def delete_subnet(request: Json) -> None:
    subnet = request["SubnetId"]
    _refuse_if(
        any(i.subnet.id == subnet for i in instances.values() if i.state != "terminated")
        or any(interface.subnet.id == subnet for interface in network.backend.enis.values()),
        subnet,
    )
