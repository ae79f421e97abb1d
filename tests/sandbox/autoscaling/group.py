"""A group's own behaviour: keeping its size, and walking each instance through the hooks."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from uuid import uuid4

from .. import events, faults, load_balancers
from ..api import AwsError, Tags
from ..ec2 import catalog, instances, network, templates
from ..ec2.instances import Instance
from ..world import Json, arn, delays, iso

LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING"
TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"


@dataclass
class Action:
    """A hook that holds an instance."""

    hook: Json
    token: str = field(default_factory=lambda: str(uuid4()))
    opened: float = field(default_factory=time.time)
    beat: float = field(default_factory=time.time)

    @property
    def expired(self) -> bool:
        limit = min(self.beat + self.hook["HeartbeatTimeout"], self.opened + self.hook["GlobalTimeout"])
        return bool(time.time() > limit)


@dataclass(eq=False)
class Member:
    instance: Instance
    template: Json
    activity: Json
    protected: bool
    state: str = "Pending"
    healthy: bool = True
    actions: dict[str, Action] = field(default_factory=dict)
    # When it will have drained from its load balancers.
    deregistered_at: float = 0
    # To be replaced by launching first, and when its replacement came into service.
    outdated: bool = False
    replaced_at: float | None = None

    @property
    def leaving(self) -> bool:
        return self.state.startswith("Terminating")


@dataclass
class Group:
    name: str
    # As DescribeAutoScalingGroups names them.
    settings: Json
    desired: int
    uid: str = field(default_factory=lambda: str(uuid4()))
    created: float = field(default_factory=time.time)
    tags: Tags = field(default_factory=dict)
    propagated: set[str] = field(default_factory=set)
    hooks: dict[str, Json] = field(default_factory=dict)
    suspended: set[str] = field(default_factory=set)
    members: dict[str, Member] = field(default_factory=dict)
    activities: list[Json] = field(default_factory=list)
    deleting: bool = False
    retry_at: float = 0

    @property
    def arn(self) -> str:
        return arn("autoscaling", f"autoScalingGroup:{self.uid}:autoScalingGroupName/{self.name}")

    @property
    def subnets(self) -> list[str]:
        return [subnet.strip() for subnet in self.settings["VPCZoneIdentifier"].split(",")]

    @property
    def cluster(self) -> str:
        prefix = "kubernetes.io/cluster/"
        return next((key.removeprefix(prefix) for key in self.tags if key.startswith(prefix)), "")

    @property
    def staying(self) -> list[Member]:
        return [member for member in self.members.values() if not member.leaving]

    def put_hook(self, request: Json) -> None:
        name = request["LifecycleHookName"]
        hook: Json = {"HeartbeatTimeout": 3600, "DefaultResult": "ABANDON"} | self.hooks.get(name, {}) | request
        seconds = hook["HeartbeatTimeout"]
        if not 30 <= seconds <= 7200 or hook.get("LifecycleTransition") not in (LAUNCHING, TERMINATING):
            raise AwsError("ValidationError", "The heartbeat timeout or the lifecycle transition is invalid")
        self.hooks[name] = hook | {"AutoScalingGroupName": self.name, "GlobalTimeout": min(172800, 100 * seconds)}

    def step(self) -> None:
        for member in list(self.members.values()):
            self._advance(member)
        rebalancing = self.settings.get("CapacityRebalance")
        going = [m for m in self.staying if m.outdated or (rebalancing and m.instance.at_risk)]
        counted = [member for member in self.staying if member not in going]
        if "Launch" not in self.suspended and time.time() >= self.retry_at:
            for _ in range(self.desired - len(counted)):
                self._launch()
        if "Terminate" not in self.suspended:
            self._scale_in(counted)
            self._retire(going, sum(member.state == "InService" for member in counted))
        if self.deleting and not self.members:
            del groups[self.name]

    def _scale_in(self, counted: list[Member]) -> None:
        """The default termination policy: the fullest zone, then the oldest template and instance."""
        counted = list(counted)
        while len(counted) > self.desired:
            zones = Counter(member.instance.zone for member in counted)
            candidates = [m for m in counted if m.state == "InService" and not m.protected]
            if not candidates:
                return
            victim = min(
                candidates, key=lambda m: (-zones[m.instance.zone], int(m.template["Version"]), m.instance.launched)
            )
            counted.remove(victim)
            self.terminate(victim, "a difference between desired and actual capacity")

    def _retire(self, going: list[Member], in_service: int) -> None:
        for member in going[: max(0, in_service + len(going) - self.desired)]:
            member.replaced_at = member.replaced_at or time.time()
            if member.outdated or time.time() >= member.replaced_at + delays.rebalance:
                self.terminate(member, "an EC2 instance rebalance recommendation")

    def _next_types(self, zone: str) -> tuple[list[str], bool]:
        """The instance types to try, and whether the next instance is spot."""
        mixed = self.settings.get("MixedInstancesPolicy")
        if not mixed:
            return [], False
        split, staying = mixed.get("InstancesDistribution", {}), self.staying
        base, share = split.get("OnDemandBaseCapacity", 0), split.get("OnDemandPercentageAboveBaseCapacity", 100)
        on_demand = min(self.desired, base) + math.ceil(max(0, self.desired - base) * share / 100)
        types = [override["InstanceType"] for override in mixed["LaunchTemplate"].get("Overrides", [])]
        types.sort(key=lambda name: not catalog.offered(name, zone))
        return types, sum(not m.instance.spot and not m.outdated for m in staying) >= on_demand

    def _launch(self) -> None:
        if time.time() < self.retry_at:
            return
        taken = Counter(member.instance.subnet.id for member in self.staying)
        subnet = min(self.subnets, key=lambda name: taken[name])
        activity = self._begin("Launching a new EC2 instance", "a difference between desired and actual capacity")
        try:
            if reason := faults.launch_failures.get(self.cluster):
                raise AwsError("InsufficientInstanceCapacity", reason)
            template, version = templates.resolve(template_reference(self.settings) or {})
            data = template.versions[version]["LaunchTemplateData"]
            types, spot = self._next_types(network.subnet(subnet).availability_zone)
            tags = {key: self.tags[key] for key in self.propagated} | {
                "aws:autoscaling:groupName": self.name,
                "aws:ec2launchtemplate:id": template.id,
                "aws:ec2launchtemplate:version": str(version),
            }
            spot = spot or "InstanceMarketOptions" in data
            instance = instances.launch(data, [*types, data.get("InstanceType", "")][0], subnet, spot, tags)
        except AwsError as error:
            self._end(activity, f"{error.message} Launching EC2 instance failed.")
            self.retry_at = time.time() + 2
            return
        activity["Description"] += f": {instance.id}"
        used = {"LaunchTemplateId": template.id, "LaunchTemplateName": template.name, "Version": str(version)}
        protected = self.settings.get("NewInstancesProtectedFromScaleIn", False)
        self.members[instance.id] = Member(instance, used, activity, protected)

    def terminate(self, member: Member, cause: str) -> Json:
        if member.activity["StatusCode"] == "InProgress":
            member.activity |= {"StatusCode": "Cancelled", "EndTime": time.time()}
        member.state, member.actions = "Terminating", {}
        member.activity = self._begin(f"Terminating EC2 instance: {member.instance.id}", cause)
        targets = self.settings.get("TargetGroupARNs", [])
        ends = [load_balancers.deregister(target, {"Id": member.instance.id}) for target in targets]
        member.deregistered_at = max(ends, default=0)
        return member.activity

    def complete(self, member: Member, hook: str, result: str) -> None:
        del member.actions[hook]
        if result == "ABANDON":
            member.actions.clear()
            if not member.leaving:
                self.terminate(member, "an abandoned launch lifecycle action")

    def _advance(self, member: Member) -> None:
        instance = member.instance
        for name, action in list(member.actions.items()):
            if name in member.actions and action.expired:
                self.complete(member, name, action.hook["DefaultResult"])
        member.healthy &= instance.alive
        if not member.healthy and not member.leaving and not self.suspended & {"ReplaceUnhealthy", "Terminate"}:
            self.terminate(member, "an EC2 health check indicating it has been terminated or stopped")
        if member.state == "Pending" and instance.state == "running":
            self._open_hooks(member, LAUNCHING, "Pending:Wait")
        if member.state == "Pending:Wait" and not member.actions:
            member.state = "InService"
            self._end(member.activity)
            self._emit("EC2 Instance Launch Successful", member)
            for target in filter(load_balancers.exists, self.settings.get("TargetGroupARNs", [])):
                load_balancers.register(target, {"Id": instance.id})
        if member.state == "Terminating" and time.time() >= member.deregistered_at:
            self._open_hooks(member, TERMINATING, "Terminating:Wait")
        if member.state == "Terminating:Wait" and not member.actions:
            member.state = "Terminating:Proceed"
            instance.terminate()
        if member.state == "Terminating:Proceed" and instance.state == "terminated":
            del self.members[instance.id]
            self._end(member.activity)
            self._emit("EC2 Instance Terminate Successful", member)

    def _open_hooks(self, member: Member, transition: str, state: str) -> None:
        member.state = state
        launching = transition == LAUNCHING
        places = ("EC2", "AutoScalingGroup") if launching else ("AutoScalingGroup", "EC2")
        for name, hook in self.hooks.items():
            if hook["LifecycleTransition"] == transition:
                member.actions[name] = Action(hook)
                detail = {"LifecycleActionToken": member.actions[name].token, "Origin": places[0]}
                detail |= {"LifecycleHookName": name, "LifecycleTransition": transition, "Destination": places[1]}
                if "NotificationMetadata" in hook:
                    detail["NotificationMetadata"] = hook["NotificationMetadata"]
                self._emit(f"EC2 Instance-{'launch' if launching else 'terminate'} Lifecycle Action", member, detail)

    def _emit(self, kind: str, member: Member, detail: Json | None = None) -> None:
        names = {"AutoScalingGroupName": self.name, "EC2InstanceId": member.instance.id}
        events.emit("aws.autoscaling", kind, names | (detail or {}), [self.arn])

    def _begin(self, description: str, cause: str) -> Json:
        activity = {
            "ActivityId": str(uuid4()),
            "AutoScalingGroupName": self.name,
            "Description": description,
            "Cause": f"At {iso(time.time())} in response to {cause}.",
            "StartTime": time.time(),
            "StatusCode": "InProgress",
        }
        self.activities.append(activity)
        return activity

    @staticmethod
    def _end(activity: Json, failure: str | None = None) -> None:
        status = "Failed" if failure else "Successful"
        activity |= {"StatusCode": status, "StatusMessage": failure, "EndTime": time.time(), "Progress": 100}


groups: dict[str, Group] = {}


def group_of(instance_id: str) -> Group | None:
    return next((group for group in groups.values() if instance_id in group.members), None)


def template_reference(settings: Json) -> Json | None:
    mixed = settings.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    reference: Json | None = settings.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    return reference


def step() -> None:
    for group in list(groups.values()):
        group.step()
