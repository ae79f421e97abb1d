"""What EKS does by itself for a managed node group: its Auto Scaling group, hooks and drains."""

import asyncio
import time
from dataclasses import dataclass
from uuid import uuid4

from ministack.services import iam as iam_store

from ..api import tag_list
from ..autoscaling import operations as scaling
from ..autoscaling.group import LAUNCHING, TERMINATING, Group, Member, groups
from ..ec2 import catalog, tags, templates
from ..world import Json, background, delays
from . import access, nodes
from .state import Cluster, Resource

_LAUNCH_HOOK, _TERMINATE_HOOK = "Launch-LC-Hook", "Terminate-LC-Hook"
EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}


@dataclass(eq=False, kw_only=True)
class Nodegroup(Resource):
    cluster: Cluster
    # The data of the user's launch template, and the image, as new nodes get them.
    data: Json
    image: catalog.Image
    group: Group | None = None
    rolling: Json | None = None
    draining: bool = False

    @property
    def name(self) -> str:
        return str(self.view["nodegroupName"])

    def describe(self) -> Json:
        if group := self.group:
            sizes = {"minSize": group.settings["MinSize"], "maxSize": group.settings["MaxSize"]}
            self.view["scalingConfig"] = sizes | {"desiredSize": group.desired}
        return self.view

    def fail(self, status: str, code: str, message: str) -> None:
        self.view |= {"status": status, "health": {"issues": [{"code": code, "message": message, "resourceIds": []}]}}

    def build(self) -> None:
        """Makes EKS's own instance profile, launch template and Auto Scaling group."""
        if self.status != "CREATING":
            return
        view, owner, own_name = self.view, self._owner_tags(), f"eks-{uuid4()}"
        iam_store._create_instance_profile({"InstanceProfileName": [own_name]})
        iam_store._instance_profiles[own_name]["Roles"].append(view["nodeRole"].rpartition("/")[2])
        if view["nodeRole"] not in self.cluster.children["access-entry"]:
            kind = "EC2_WINDOWS" if self.image.family == "WINDOWS" else "EC2_LINUX"
            access.add_entry(self.cluster, {"principalArn": view["nodeRole"], "type": kind})
        template = templates.Template(own_name)
        templates.templates[template.id] = template
        # AWS does not promise which of the group's tags its copy gets, so here it gets them all.
        tags.of(template.id).update(self.tags | owner)
        self._add_version(template)
        name, spot, sizes = f"eks-{self.name}-{uuid4()}", view["capacityType"] == "SPOT", view["scalingConfig"]
        owner |= {"k8s.io/cluster-autoscaler/enabled": "true"}
        owner |= {
            f"{prefix}/{self.cluster.name}": "owned"
            for prefix in ("k8s.io/cluster-autoscaler", "kubernetes.io/cluster")
        }
        hook = {"HeartbeatTimeout": 1800, "DefaultResult": "CONTINUE"}
        scaling.create_auto_scaling_group(
            {
                "AutoScalingGroupName": name,
                "MinSize": sizes["minSize"],
                "MaxSize": sizes["maxSize"],
                "DesiredCapacity": sizes["desiredSize"],
                "VPCZoneIdentifier": ",".join(view["subnets"]),
                "CapacityRebalance": spot,
                "MixedInstancesPolicy": {
                    "LaunchTemplate": {
                        "LaunchTemplateSpecification": {"LaunchTemplateId": template.id, "Version": "1"},
                        "Overrides": [
                            {"InstanceType": t} for t in view["instanceTypes"] or [self.data["InstanceType"]]
                        ],
                    },
                    "InstancesDistribution": {"OnDemandPercentageAboveBaseCapacity": 0 if spot else 100},
                },
                "Tags": tag_list(owner),
                "LifecycleHookSpecificationList": [
                    hook | {"LifecycleHookName": _LAUNCH_HOOK, "LifecycleTransition": LAUNCHING},
                    hook | {"LifecycleHookName": _TERMINATE_HOOK, "LifecycleTransition": TERMINATING},
                ],
            }
        )
        self.group = groups[name]
        view["resources"] = {"autoScalingGroups": [{"name": name}]}
        self.publish()

    def _owner_tags(self) -> dict[str, str]:
        return {"eks:cluster-name": self.cluster.name, "eks:nodegroup-name": self.name}

    def _add_version(self, template: templates.Template) -> int:
        data = self.data | {"ImageId": self.image.id, "IamInstanceProfile": {"Name": template.name}}
        if not templates.security_groups(data):
            data |= {"NetworkInterfaces": [{"DeviceIndex": 0, "Groups": [self.cluster.security_group]}]}
        return template.add(data)

    def _own_template(self) -> Json:
        assert self.group
        reference: Json = self.group.settings["MixedInstancesPolicy"]["LaunchTemplate"]["LaunchTemplateSpecification"]
        return reference

    def publish(self) -> None:
        """Gives the group's labels and taints to its nodes, present and future."""
        assert self.group
        view, before = self.view, nodes.managed.get(self.group.name, nodes.Managed())
        own = {"nodegroup": self.name, "capacityType": view["capacityType"], "nodegroup-image": self.image.id}
        labels = view["labels"] | {f"eks.amazonaws.com/{key}": value for key, value in own.items()}
        taints = [taint | {"effect": EFFECTS[taint["effect"]]} for taint in view["taints"]]
        now = nodes.managed[self.group.name] = nodes.Managed(labels, taints, view["amiType"] != "CUSTOM")
        if before != now and not self.rolling:
            for member in self.group.members.values():
                if nodes.joined(member.instance):
                    background(self._relabel(nodes.path(member.instance), before, now))

    async def _relabel(self, path: str, before: nodes.Managed, now: nodes.Managed) -> None:
        while "spec" in (node := await self.cluster.plane.send("GET", path)):
            ours = {(taint["key"], taint["effect"]) for taint in before.taints + now.taints}
            taints = [t for t in node["spec"].get("taints", []) if (t["key"], t["effect"]) not in ours] + now.taints
            labels = dict.fromkeys(before.labels) | now.labels
            metadata = {"labels": labels, "resourceVersion": node["metadata"]["resourceVersion"]}
            reply = await self.cluster.plane.send("PATCH", path, {"metadata": metadata, "spec": {"taints": taints}})
            if reply.get("code") != 409:
                return

    def roll(self) -> Json:
        """EKS's own update: replaces the nodes one at a time, launching first."""
        self.rolling = self.begin_update("VersionUpdate")
        self.view["status"] = "UPDATING"
        reference = self._own_template()
        reference["Version"] = str(self._add_version(templates.find(reference)))
        self.publish()
        return self.rolling

    def step(self) -> None:
        group = self.group
        if self.status == "DELETING":
            self._take_down()
        if not group:
            return
        for member in group.members.values():
            if _LAUNCH_HOOK in member.actions and member.instance.booted:
                group.complete(member, _LAUNCH_HOOK, "CONTINUE")
        if not self.draining and any(_TERMINATE_HOOK in member.actions for member in group.members.values()):
            self.draining = True
            background(self._drain_all(group))
        if self.status == "CREATING":
            self._await_nodes(group)
        elif self.rolling and not any(member.outdated for member in group.members.values()):
            old = [m for m in group.staying if m.template["Version"] != self._own_template()["Version"]]
            if old:
                old[0].outdated = True
            else:
                self.end_update(self.rolling)
                self.rolling = None

    def _await_nodes(self, group: Group) -> None:
        if sum(nodes.joined(m.instance) and m.state == "InService" for m in group.staying) >= group.desired:
            self.view["status"] = "ACTIVE"
        elif time.time() > group.created + delays.join_limit:
            if failure := next(filter(None, (a.get("StatusMessage") for a in group.activities)), None):
                self.fail("CREATE_FAILED", "AsgInstanceLaunchFailures", failure)
            else:
                self.fail("CREATE_FAILED", "NodeCreationFailure", "Instances failed to join the kubernetes cluster")

    def _take_down(self) -> None:
        if group := self.group:
            group.deleting, group.desired, group.settings["MinSize"] = True, 0, 0
            for member in group.staying:
                group.terminate(member, "the deletion of its node group")
            if group.members:
                return
            own = templates.templates.pop(templates.find(self._own_template()).id)
            iam_store._instance_profiles.pop(own.name)
        del self.cluster.children["nodegroup"][self.name]
        role = self.view["nodeRole"]
        if self.group and all(other.view["nodeRole"] != role for other in self.cluster.all(Nodegroup)):
            self.cluster.children["access-entry"].pop(role, None)

    async def _drain_all(self, group: Group) -> None:
        while held := [member for member in group.members.values() if _TERMINATE_HOOK in member.actions]:
            for member in held:
                done = not member.instance.alive or await self._evict_from(member)
                action = member.actions.get(_TERMINATE_HOOK)
                if action and (done or time.time() > action.opened + delays.drain_limit):
                    group.complete(member, _TERMINATE_HOOK, "CONTINUE")
            await asyncio.sleep(1)
        self.draining = False

    async def _evict_from(self, member: Member) -> bool:
        """One round of a plain drain. Returns whether the node is empty."""
        send = self.cluster.plane.send
        await send("PATCH", nodes.path(member.instance), {"spec": {"unschedulable": True}})
        listed = await send("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={member.instance.name}")
        pods = [
            pod["metadata"]
            for pod in listed.get("items", [])
            if all(owner["kind"] != "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))
        ]
        for pod in (pod for pod in pods if "deletionTimestamp" not in pod):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["name"]}}
            await send("POST", f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}/eviction", eviction)
        return not pods
