"""The Auto Scaling API."""

import time

from .. import iam, load_balancers
from ..api import AwsError, operation_of, page, passes
from ..ec2 import catalog, network, templates
from ..world import Json
from .group import Action, Group, Member, group_of, groups, template_reference

_PROCESSES = [
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "Launch",
    "ReplaceUnhealthy",
    "ScheduledActions",
    "Terminate",
]
_DEFAULTS = {"DefaultCooldown": 300, "HealthCheckType": "EC2", "TerminationPolicies": ["Default"]}
_NOT_SETTINGS = ("DesiredCapacity", "LifecycleHookSpecificationList", "Tags")

operation = operation_of("autoscaling")


def _invalid(message: str) -> AwsError:
    return AwsError("ValidationError", message)


def _group(request: Json, key: str = "AutoScalingGroupName") -> Group:
    if request[key] not in groups:
        raise _invalid(f"AutoScalingGroup name not found - AutoScalingGroup '{request[key]}' not found")
    return groups[request[key]]


def _member(instance_id: str) -> tuple[Group, Member]:
    if not (group := group_of(instance_id)):
        raise _invalid(f"Instance Id not found - No managed instance found for instance ID: {instance_id}")
    return group, group.members[instance_id]


def _check_size(settings: Json, desired: int) -> None:
    low, high = settings["MinSize"], settings["MaxSize"]
    if not low <= desired <= high:
        raise _invalid(f"Desired capacity:{desired} must be between the specified min size:{low} and max size:{high}")


def _check_template(settings: Json) -> None:
    reference = template_reference(settings) or {}
    try:
        template, version = templates.resolve(reference)
    except AwsError as error:
        raise _invalid(f"You must use a valid fully-formed launch template. {error.message}") from None
    reference |= {"LaunchTemplateId": template.id, "LaunchTemplateName": template.name}
    data = template.versions[version]["LaunchTemplateData"]
    overrides = settings.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", [])
    types = [override.get("InstanceType", "") for override in overrides] or [data.get("InstanceType", "")]
    problems = {
        "The image id does not exist": not catalog.image(data.get("ImageId", "")),
        "Invalid IAM Instance Profile": "IamInstanceProfile" in data and not iam.profile(data["IamInstanceProfile"]),
        "The instance type is not valid": not all(map(catalog.instance_type, types)) or len(types) > 40,
        "The security group does not exist": not all(map(network.security_group, templates.security_groups(data))),
        "Security groups cannot be on both the instance and an interface": (
            "SecurityGroupIds" in data and "NetworkInterfaces" in data
        ),
        "A mixed instances policy cannot use a template that requests Spot": (
            "MixedInstancesPolicy" in settings and "InstanceMarketOptions" in data
        ),
    }
    for problem in (problem for problem, found in problems.items() if found):
        raise _invalid(f"You must use a valid fully-formed launch template. {problem}")


def _configure(group: Group, request: Json) -> None:
    settings = group.settings | {key: value for key, value in request.items() if key not in _NOT_SETTINGS}
    if template_reference(request):
        settings.pop("MixedInstancesPolicy" if "LaunchTemplate" in request else "LaunchTemplate", None)
        _check_template(settings)
    if not all(map(network.subnet, settings.get("VPCZoneIdentifier", "").replace(" ", "").split(","))):
        raise _invalid("The subnet ID does not exist")
    if 0 < settings.get("MaxInstanceLifetime", 0) < 86400:
        raise _invalid("maxInstanceLifetime must be equal to 0 or at least 86400 seconds")
    clamped: int = max(settings["MinSize"], min(group.desired, settings["MaxSize"]))
    desired = int(request.get("DesiredCapacity", clamped))
    _check_size(settings, desired)
    group.settings, group.desired = settings, desired


def _tag(group: Group, tag: Json) -> None:
    group.tags[tag["Key"]] = tag.get("Value", "")
    (group.propagated.add if tag.get("PropagateAtLaunch") else group.propagated.discard)(tag["Key"])


@operation
def create_auto_scaling_group(request: Json) -> Json:
    name = request["AutoScalingGroupName"]
    if name in groups:
        raise AwsError("AlreadyExists", f"AutoScalingGroup by this name already exists - {name}")
    if not template_reference(request):
        raise _invalid("Valid requests must contain either LaunchTemplate or MixedInstancesPolicy")
    group = Group(name, dict(_DEFAULTS), 0)
    _configure(group, request)
    for tag in request.get("Tags", []):
        _tag(group, {"PropagateAtLaunch": True} | tag)
    for hook in request.get("LifecycleHookSpecificationList", []):
        group.put_hook(hook)
    groups[name] = group
    return {}


@operation
def update_auto_scaling_group(request: Json) -> Json:
    _configure(_group(request), request)
    return {}


@operation
def set_desired_capacity(request: Json) -> Json:
    group, desired = _group(request), request["DesiredCapacity"]
    if desired > group.settings["MaxSize"]:
        limit = group.settings["MaxSize"]
        raise _invalid(f"New SetDesiredCapacity value {desired} is above max value {limit} for the AutoScalingGroup.")
    _check_size(group.settings, desired)
    group.desired = desired
    return {}


@operation
def delete_auto_scaling_group(request: Json) -> Json:
    group = _group(request)
    if group.members and not request.get("ForceDelete"):
        raise AwsError("ResourceInUse", "You cannot delete an AutoScalingGroup while there are instances in the group.")
    group.deleting, group.desired = True, 0
    group.settings |= {"MinSize": 0, "MaxSize": 0}
    group.hooks.clear()
    for member in group.members.values():
        group.terminate(member, "a user request to delete the group")
    return {}


@operation
def terminate_instance_in_auto_scaling_group(request: Json) -> Json:
    group, member = _member(request["InstanceId"])
    # The call has no idempotency token, so a repeat takes the size down again.
    if request["ShouldDecrementDesiredCapacity"]:
        if group.desired <= group.settings["MinSize"]:
            raise _invalid(
                f"Currently, desiredSize equals minSize ({group.desired}). Terminating instance without replacement "
                "will violate group's min size constraint. Either set shouldDecrementDesiredCapacity flag to false "
                "or lower group's min size."
            )
        group.desired -= 1
    return {"Activity": member.activity if member.leaving else group.terminate(member, "a user request")}


@operation
def set_instance_protection(request: Json) -> Json:
    for _, member in [_member(wanted) for wanted in request["InstanceIds"]]:
        member.protected = request["ProtectedFromScaleIn"]
    return {}


@operation
def set_instance_health(request: Json) -> Json:
    _member(request["InstanceId"])[1].healthy = request["HealthStatus"] == "Healthy"
    return {}


def _describe_member(member: Member) -> Json:
    return {
        "InstanceId": member.instance.id,
        "InstanceType": member.instance.type,
        "AvailabilityZone": member.instance.zone,
        "LifecycleState": member.state,
        "HealthStatus": "Healthy" if member.healthy else "Unhealthy",
        "LaunchTemplate": member.template,
        "ProtectedFromScaleIn": member.protected,
    }


def _describe_tags(group: Group) -> list[Json]:
    owner = {"ResourceId": group.name, "ResourceType": "auto-scaling-group"}
    return [owner | {"Key": k, "Value": v, "PropagateAtLaunch": k in group.propagated} for k, v in group.tags.items()]


def _describe(group: Group) -> Json:
    return group.settings | {
        "AutoScalingGroupARN": group.arn,
        "DesiredCapacity": group.desired,
        "CreatedTime": group.created,
        "AvailabilityZones": sorted({s.availability_zone for s in map(network.subnet, group.subnets) if s}),
        "Instances": [_describe_member(member) for member in group.members.values()],
        "SuspendedProcesses": [{"ProcessName": name} for name in sorted(group.suspended)],
        "Status": "Delete in progress" if group.deleting else None,
        "Tags": _describe_tags(group),
    }


@operation
def describe_auto_scaling_groups(request: Json) -> Json:
    names = request.get("AutoScalingGroupNames") or groups
    found = [group for group in groups.values() if group.name in names and passes(request, {}, group.tags)]
    return page(request, "AutoScalingGroups", [_describe(group) for group in found], 50)


@operation
def describe_auto_scaling_instances(request: Json) -> Json:
    ids = request.get("InstanceIds", [])
    if len(ids) > 50:
        raise _invalid("The number of instance ids that may be passed in is limited to 50")
    found = [
        _describe_member(member) | {"AutoScalingGroupName": group.name}
        for group in groups.values()
        for wanted, member in group.members.items()
        if not ids or wanted in ids
    ]
    return page(request, "AutoScalingInstances", [m | {"HealthStatus": m["HealthStatus"].upper()} for m in found], 50)


@operation
def describe_scaling_activities(request: Json) -> Json:
    return page(request, "Activities", _group(request).activities[::-1], 100)


@operation
def create_or_update_tags(request: Json) -> Json:
    for tag in request["Tags"]:
        if "PropagateAtLaunch" not in tag:
            raise _invalid("Incomplete tags information for these tags: PropagateAtLaunch is required")
        _tag(_group(tag, "ResourceId"), tag)
    return {}


@operation
def delete_tags(request: Json) -> Json:
    for tag in request["Tags"]:
        group = _group(tag, "ResourceId")
        group.tags.pop(tag["Key"], None)
        group.propagated.discard(tag["Key"])
    return {}


@operation
def suspend_processes(request: Json) -> Json:
    names = request.get("ScalingProcesses") or _PROCESSES
    if not set(names) <= set(_PROCESSES):
        raise _invalid(f"Invalid process type. Valid types are {_PROCESSES}")
    _group(request).suspended.update(names)
    return {}


@operation
def resume_processes(request: Json) -> Json:
    _group(request).suspended.difference_update(request.get("ScalingProcesses") or _PROCESSES)
    return {}


@operation
def attach_load_balancer_target_groups(request: Json) -> Json:
    group, targets = _group(request), request["TargetGroupARNs"]
    if not all(map(load_balancers.exists, targets)):
        raise _invalid("Provided Target Groups may not be valid. Please ensure they exist and try again.")
    group.settings["TargetGroupARNs"] = sorted({*group.settings.get("TargetGroupARNs", []), *targets})
    for target in targets:
        for member in group.staying:
            load_balancers.register(target, {"Id": member.instance.id})
    return {}


@operation
def detach_load_balancer_target_groups(request: Json) -> Json:
    group, targets = _group(request), request["TargetGroupARNs"]
    group.settings["TargetGroupARNs"] = sorted({*group.settings.get("TargetGroupARNs", [])} - {*targets})
    for target in targets:
        for instance_id in group.members:
            load_balancers.deregister(target, {"Id": instance_id})
    return {}


@operation
def put_lifecycle_hook(request: Json) -> Json:
    _group(request).put_hook(request)
    return {}


@operation
def delete_lifecycle_hook(request: Json) -> Json:
    group, name = _group(request), request["LifecycleHookName"]
    if not group.hooks.pop(name, None):
        raise _invalid(f"No Lifecycle Hook found with name '{name}' for group '{group.name}'")
    for member in group.members.values():
        if name in member.actions:
            group.complete(member, name, "CONTINUE" if member.leaving else "ABANDON")
    return {}


@operation
def describe_lifecycle_hooks(request: Json) -> Json:
    hooks = _group(request).hooks
    return {"LifecycleHooks": [hooks[name] for name in request.get("LifecycleHookNames") or hooks if name in hooks]}


def _open_action(request: Json) -> tuple[Member, Action]:
    token, wanted = request.get("LifecycleActionToken"), request.get("InstanceId")
    for member in _group(request).members.values():
        action = member.actions.get(request["LifecycleHookName"])
        if action and (action.token == token if token else member.instance.id == wanted):
            return member, action
    raise _invalid(f"No active Lifecycle Action found with {f'token {token}' if token else f'instance ID {wanted}'}")


@operation
def complete_lifecycle_action(request: Json) -> Json:
    member, _ = _open_action(request)
    _group(request).complete(member, request["LifecycleHookName"], request["LifecycleActionResult"])
    return {}


@operation
def record_lifecycle_action_heartbeat(request: Json) -> Json:
    _open_action(request)[1].beat = time.time()
    return {}
