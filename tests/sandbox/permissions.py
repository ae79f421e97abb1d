"""What IAM must allow for each call, after AWS's Service Authorization Reference.

MiniStack evaluates the policies. It also works out the needs of the services that are not here.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ministack.core import iam_evaluator
from ministack.services import iam as iam_store
from ministack.services import kms

from . import iam, load_balancers
from .api import AwsError, Tags, tag_map
from .autoscaling import group as scaling
from .ec2 import tags as ec2_tags
from .ec2 import templates
from .eks import state as eks
from .wire import Request
from .world import REGION, Json, arn


@dataclass
class Need:
    action: str
    resource: str = "*"
    # Condition keys and their values.
    keys: Json = field(default_factory=dict)


def _has(tags: Tags, *prefixes: str) -> Json:
    return {f"{p}:ResourceTag/{key}": value for p in ("aws", *prefixes) for key, value in tags.items()}


def _asks(tags: Tags) -> Json:
    keys: Json = {f"aws:RequestTag/{key}": value for key, value in tags.items()}
    return keys | ({"aws:TagKeys": list(tags)} if tags else {})


def _pass_role(role_arn: str, service: str) -> Need:
    return Need("iam:PassRole", role_arn, {"iam:PassedToService": f"{service}.amazonaws.com"})


def _launch(reference: Json) -> Iterator[Need]:
    """EKS and Auto Scaling check that their caller could launch the template itself."""
    try:
        template, version = templates.resolve(reference)
    except AwsError:
        return
    data, source = template.versions[version]["LaunchTemplateData"], arn("ec2", f"launch-template/{template.id}")
    yield Need("ec2:RunInstances", source, {"ec2:LaunchTemplate": source} | _has(ec2_tags.of(template.id), "ec2"))
    for kind in ("instance", "network-interface", "volume"):
        asked = _asks(ec2_tags.specified(data, kind))
        yield Need("ec2:RunInstances", arn("ec2", f"{kind}/*"), {"ec2:LaunchTemplate": source} | asked)
        if asked:
            yield Need("ec2:CreateTags", arn("ec2", f"{kind}/*"), {"ec2:CreateAction": "RunInstances"} | asked)
    if role := iam.profile_role(data.get("IamInstanceProfile", {})):
        yield _pass_role(role["Arn"], "ec2")


def _eks_target(action: str, request: Json) -> str:
    if "resourceArn" in request:
        return str(request["resourceArn"])
    name = request.get("clusterName") or request.get("name")
    if not name or action == "CreateCluster":
        return "*"
    cluster = eks.clusters.get(name)
    for key, kind in eks.CHILD_KINDS.items():
        if key in request and not action.startswith("Create"):
            child = cluster.children[kind].get(request[key]) if cluster else None
            return child.arn if child else arn("eks", f"{kind}/{name}/{request[key]}/*")
    return arn("eks", f"cluster/{name}")


def _eks(action: str, request: Json) -> Iterator[Need]:
    target = _eks_target(action, request)
    resource = eks.find(target)
    keys = _has(resource.tags if resource else {}) | _asks(request.get("tags", {}))
    keys |= {f"eks:{k}": request[k] for k in ("principalArn", "policyArn", "kubernetesGroups") if k in request}
    if "tagKeys" in request:
        keys["aws:TagKeys"] = request["tagKeys"]
    if "accessScope" in request:
        keys["eks:accessScope"] = request["accessScope"].get("type")
    if action == "CreateAccessEntry":
        keys["eks:accessEntryType"] = request.get("type", "STANDARD")
    yield Need(f"eks:{action}", target, keys)
    if action.startswith("Create") and request.get("tags"):
        yield Need("eks:TagResource", arn("eks", f"cluster/{request.get('clusterName') or request['name']}"), keys)
    for key in ("roleArn", "nodeRole", "serviceAccountRoleArn"):
        if request.get(key):
            yield _pass_role(request[key], "pods.eks" if "PodIdentity" in action else "eks")
    for association in request.get("podIdentityAssociations", []):
        yield Need("eks:CreatePodIdentityAssociation", arn("eks", f"cluster/{request['clusterName']}"), keys)
        yield _pass_role(association["roleArn"], "pods.eks")
    for encryption in request.get("encryptionConfig", []):
        for use in ("DescribeKey", "CreateGrant"):
            yield from _kms(use, {"KeyId": encryption["provider"]["keyArn"]})
    if action == "CreateNodegroup":
        yield Need("ec2:DescribeSubnets")
        for read in ("GetRole", "ListAttachedRolePolicies"):
            yield from _iam(read, {"RoleName": request["nodeRole"].rpartition("/")[2]})
        linked = "role/aws-service-role/eks-nodegroup.amazonaws.com/AWSServiceRoleForAmazonEKSNodegroup"
        yield Need("iam:GetRole", arn("iam", linked))
        if "launchTemplate" in request:
            yield from _launch(templates.reference(request["launchTemplate"]))


_EC2_CREATES = {"AllocateAddress": "elastic-ip", "CreateNatGateway": "natgateway"}


def _ec2(action: str, request: Json) -> Iterator[Need]:
    name = f"ec2:{action}"
    if action.startswith("Describe"):
        yield Need(name)
        return
    if "LaunchTemplateName" in request and (template := templates.named(request["LaunchTemplateName"])):
        request = request | {"LaunchTemplateId": template.id}
    if action in ("CreateRoute", "ReplaceRoute"):
        request = {"RouteTableId": request["RouteTableId"]}
    made = {s["ResourceType"]: tag_map(s.get("Tags", [])) for s in request.get("TagSpecifications", [])}
    if action in _EC2_CREATES:
        made.setdefault(_EC2_CREATES[action], {})
    elif action.startswith("Create") and action not in ("CreateTags", "CreateRoute", "CreateLaunchTemplateVersion"):
        made.setdefault(re.sub(r"(?<!^)(?=[A-Z])", "-", action.removeprefix("Create")).lower(), {})
    needs = []
    for kind, tags in made.items():
        needs.append(Need(name, arn("ec2", f"{kind}/*"), _asks(tags)))
        if tags:
            needs.append(Need("ec2:CreateTags", arn("ec2", f"{kind}/*"), _asks(tags) | {"ec2:CreateAction": action}))
    for value in request.values():
        for named in value if isinstance(value, list) else [value]:
            if isinstance(named, str) and (known := ec2_tags.kind(named)):
                keys = _has(ec2_tags.of(named), "ec2") | _asks(tag_map(request.get("Tags", [])))
                needs.append(Need(name, arn("ec2", f"{known}/{named}"), keys))
    yield from needs or [Need(name)]


def _autoscaling(action: str, request: Json) -> Iterator[Need]:
    if action.startswith("Describe"):
        yield Need(f"autoscaling:{action}")
        return
    tags = request.get("Tags", [])
    name = request.get("AutoScalingGroupName") or next((tag.get("ResourceId") for tag in tags), "")
    group = scaling.groups.get(name) or scaling.group_of(request.get("InstanceId", ""))
    target = group.arn if group else arn("autoscaling", f"autoScalingGroup:*:autoScalingGroupName/{name}")
    yield Need(f"autoscaling:{action}", target, _has(group.tags if group else {}, "autoscaling") | _asks(tag_map(tags)))
    if reference := scaling.template_reference(request):
        yield from _launch(reference)


_KNOW_THE_BOUNDARY = {
    "AttachRolePolicy",
    "DeleteRole",
    "DeleteRolePermissionsBoundary",
    "DeleteRolePolicy",
    "DetachRolePolicy",
    "GetRole",
    "PutRolePolicy",
    "UpdateAssumeRolePolicy",
    "UpdateRole",
    "UpdateRoleDescription",
}


def _iam(action: str, request: Json) -> Iterator[Need]:
    # What does not exist has no path, so a grant on a path does not cover looking for it.
    path, record = request.get("Path", "/"), None
    if name := request.get("InstanceProfileName"):
        kind, target = "InstanceProfile", arn("iam", f"instance-profile{path}{name}")
        record = iam_store._instance_profiles.get(name)
    elif name := request.get("RoleName"):
        kind, target, record = "Role", arn("iam", f"role{path}{name}"), iam.role_named(name)
    elif "OpenIDConnectProviderArn" in request or "Url" in request:
        made = arn("iam", "oidc-provider/" + request.get("Url", "").removeprefix("https://"))
        kind, target = "OpenIDConnectProvider", request.get("OpenIDConnectProviderArn", made)
        record = iam_store._oidc_providers.get(target)
    else:
        kind, target = "Policy", request.get("PolicyArn", "*")
    keys = _asks(tag_map(request.get("Tags", [])))
    if record and not action.startswith("Create"):
        target = record["Arn"]
        keys |= _has(tag_map(record.get("Tags", [])), "iam")
        if action in _KNOW_THE_BOUNDARY and record.get("PermissionsBoundary"):
            keys["iam:PermissionsBoundary"] = record["PermissionsBoundary"]
    keys |= {f"iam:{k}": request[k] for k in ("PermissionsBoundary", "PolicyArn", "AWSServiceName") if k in request}
    if "TagKeys" in request:
        keys["aws:TagKeys"] = request["TagKeys"]
    yield Need(f"iam:{action}", target, keys)
    if action.startswith("Create") and request.get("Tags"):
        yield Need(f"iam:Tag{kind}", target, {k: v for k, v in keys.items() if k.startswith("aws:")})
    if action == "AddRoleToInstanceProfile" and (role := iam.role_named(request["RoleName"])):
        yield _pass_role(role["Arn"], "ec2")


def _kms(action: str, request: Json) -> Iterator[Need]:
    asked = _asks({tag["TagKey"]: tag["TagValue"] for tag in request.get("Tags", [])})
    if alias := request.get("AliasName"):
        yield Need(f"kms:{action}", arn("kms", alias))
    if key := kms._resolve_key(request.get("KeyId") or request.get("TargetKeyId") or alias):
        yield Need(f"kms:{action}", key["Arn"], _has({t["TagKey"]: t["TagValue"] for t in key["Tags"]}) | asked)
    elif not alias:
        yield Need(f"kms:{action}", "*", asked)
        if action == "CreateKey" and asked:
            yield Need("kms:TagResource", "*", asked)


def _ssm(action: str, request: Json) -> Iterator[Need]:
    for name in request.get("Names") or [request.get("Name", "")]:
        if name.startswith("/aws/service/"):
            yield Need(f"ssm:{action}", f"arn:aws:ssm:{REGION}::parameter{name}")


def _events(action: str, request: Json) -> Iterator[Need]:
    for entry in request["Entries"] if action == "PutEvents" else []:
        bus = arn("events", f"event-bus/{entry.get('EventBusName', 'default')}")
        yield Need("events:PutEvents", bus, {"events:source": entry["Source"]})


def _load_balancing(action: str, request: Json) -> Iterator[Need]:
    if action.startswith("Describe"):
        yield Need(f"elasticloadbalancing:{action}")
        return
    named = [request[key] for key in ("TargetGroupArn", "LoadBalancerArn", "ListenerArn") if key in request]
    asked = _asks(tag_map(request.get("Tags", [])))
    for target in named or request.get("ResourceArns") or ["*"]:
        tags = load_balancers.backend.tagging_service.get_tag_dict_for_resource(target)
        yield Need(f"elasticloadbalancing:{action}", target, _has(tags, "elasticloadbalancing") | asked)
    if action.startswith("Create") and asked:
        yield Need("elasticloadbalancing:AddTags", "*", asked | {"elasticloadbalancing:CreateAction": action})


_SERVICES: dict[str, Callable[[str, Json], Iterator[Need]]] = {
    "autoscaling": _autoscaling,
    "ec2": _ec2,
    "eks": _eks,
    "elasticloadbalancing": _load_balancing,
    "events": _events,
    "iam": _iam,
    "kms": _kms,
    "ssm": _ssm,
}
_DENIAL_CODES = {
    "autoscaling": "AccessDenied",
    "ec2": "UnauthorizedOperation",
    "elasticloadbalancing": "AccessDenied",
    "iam": "AccessDenied",
}


def needs(request: Request) -> list[Need]:
    of_service = _SERVICES.get(request.service)
    return list(of_service(request.action, request.params)) if of_service else []


def enforce(request: Request, needs: list[Need]) -> None:
    for need in needs:
        service = need.action.partition(":")[0]
        denial = iam_evaluator.enforce(request.access_key, need.action, service, REGION, need.resource, need.keys)
        if isinstance(denial, iam_evaluator.AuthError):
            raise AwsError(denial.code, denial.message, 403)
        if denial:
            raise AwsError(
                _DENIAL_CODES.get(request.service, "AccessDeniedException"),
                f"User: {denial.principal_arn} is not authorized to perform: {need.action} "
                f"on resource: {need.resource}",
                403,
            )
