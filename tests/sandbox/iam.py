"""Roles as other services see them, and what MiniStack's IAM lacks."""

import json
import re
import time
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any

from ministack.core import iam_evaluator
from ministack.services import iam as store
from ministack.services import sts
from moto.iam.aws_managed_policies import aws_managed_policies_data

from .api import AwsError, operation_of, tag_list, tag_map
from .world import ACCOUNT, REGION, Json, arn, delays

ADMIN_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "ASIASANDBOXADMIN0000",
    "AWS_SECRET_ACCESS_KEY": "sandbox",
    "AWS_SESSION_TOKEN": "sandbox",
}

operation = operation_of("iam")
# The role of whoever made the request that is being answered.
calling_role: ContextVar[Json | None] = ContextVar("calling_role")
_born: dict[str, float] = {}


def seed() -> None:
    """Loads AWS's managed policies, and makes the role behind the sandbox's credentials."""
    for name, policy in json.loads(aws_managed_policies_data).items():
        record = store._make_aws_managed_record(policy["Path"][1:] + name, json.dumps(policy["Document"]))
        store._aws_managed_policies[record["Arn"]] = record
    trust = {"Effect": "Allow", "Principal": {"AWS": arn("iam", "root")}, "Action": "sts:AssumeRole"}
    document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    store._create_role({"RoleName": ["Admin"], "AssumeRolePolicyDocument": [document]})
    store.attach_managed_policy(store._roles["Admin"], "arn:aws:iam::aws:policy/AdministratorAccess")
    key, secret, token = ADMIN_CREDENTIALS.values()
    session = f"arn:aws:sts::{ACCOUNT}:assumed-role/Admin/you"
    sts.register_session(key, {"Arn": session, "UserId": "Admin:you", "SecretAccessKey": secret, "SessionToken": token})


def role_named(name: str) -> Json | None:
    role: Json | None = store._roles.get(name)
    return role


def session_role(access_key: str) -> Json | None:
    session = sts._sessions.get(access_key)
    return role_named(session["Arn"].split("/")[1]) if session else None


def caller(access_key: str) -> str:
    name = (session_role(access_key) or {}).get("RoleName", "anonymous")
    function = re.search(r"-([A-Za-z]+)Role-", name)
    return str(function[1].lower() if function else name)


def _visible(record: Json | None, name: str) -> Json | None:
    return record if time.time() >= _born.get(name, 0) + delays.iam_lag else None


def role(role_arn: str) -> Json | None:
    """The role with exactly this ARN, once other services can see it."""
    name = role_arn.rpartition("/")[2]
    found = _visible(role_named(name), name)
    return found if found and found["Arn"] == role_arn else None


def profile(reference: Json) -> Json | None:
    """The instance profile that a launch template names, once other services can see it."""
    name = reference.get("Name") or reference.get("Arn", "").rpartition("/")[2]
    return _visible(store._instance_profiles.get(name), name)


def profile_role(reference: Json) -> Json | None:
    names = (profile(reference) or {}).get("Roles")
    return role_named(names[0]) if names else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def trusts(role: Json, principal: str, *actions: str) -> bool:
    document = role["AssumeRolePolicyDocument"]
    statements = (json.loads(document) if isinstance(document, str) else document)["Statement"]
    granted = {
        action
        for statement in _as_list(statements)
        if statement["Effect"] == "Allow"
        and any(principal in _as_list(names) for names in statement["Principal"].values())
        for action in _as_list(statement["Action"])
    }
    return granted >= set(actions or ["sts:AssumeRole"])


def allows(role: Json, *actions: str, resource: str = "*", keys: Json | None = None) -> bool:
    """Whether the role's policies, within its boundary, allow every one of these, given these condition keys."""
    policies = iam_evaluator._gather_role_policies(role["RoleName"], ACCOUNT)
    boundary = iam_evaluator._permissions_boundary(store._roles, role["RoleName"], ACCOUNT)
    known = {f"aws:PrincipalTag/{key}": value for key, value in tag_map(role.get("Tags", [])).items()} | (keys or {})
    context = {key.lower(): value for key, value in known.items()}
    contexts = (
        iam_evaluator.EvalContext(
            role["Arn"],
            "AssumedRole",
            ACCOUNT,
            action,
            resource,
            REGION,
            principal_keys=context,
            service_context=context,
        )
        for action in actions
    )

    def filled(statement: Any) -> Any:
        """MiniStack knows no policy variables."""
        variable = re.compile(r"\$\{(.+?)\}")
        resources = [variable.sub(lambda found: known.get(found[1], found[0]), it) for it in statement.resources]
        return replace(statement, resources=resources)

    boundary = [[[filled(statement) for statement in policy] for policy in limit] for limit in boundary]
    return all(iam_evaluator.evaluate(c, policies, *boundary).decision == "Allow" for c in contexts)


def has_oidc_provider(provider_arn: str) -> bool:
    return provider_arn in store._oidc_providers


_parse_policy = iam_evaluator.parse_policy_document
_parse_policy_text = cache(_parse_policy)
iam_evaluator.parse_policy_document = lambda document: (
    _parse_policy_text(document) if isinstance(document, str) else _parse_policy(document)
)


_conditions_met = iam_evaluator._conditions_met


def _conditions_met_with_variables(conditions: Json, context: Any) -> bool:
    """MiniStack takes a policy variable for plain text, and a request without tags for one with an empty list."""

    def value(variable: re.Match[str]) -> str:
        return str(iam_evaluator._resolve_condition_key(variable[1], context))

    context.tag_keys = context.tag_keys or None
    return bool(_conditions_met(json.loads(re.sub(r"\$\{([^}]+)\}", value, json.dumps(conditions))), context))


iam_evaluator._conditions_met = _conditions_met_with_variables


def _check_size(document: str, limit: int, quota: str) -> None:
    if len(re.sub(r"\s", "", document)) > limit:
        raise AwsError("LimitExceeded", f"Cannot exceed quota for {quota}: {limit}", 409)


@operation
def create_role(request: Json) -> None:
    name = request["RoleName"]
    if not re.fullmatch(r"[\w+=,.@-]{1,64}", name):
        raise AwsError("ValidationError", f"Value '{name}' at 'roleName' failed to satisfy constraint")
    if name.lower() in (taken.lower() for taken in store._roles.keys()):  # noqa: SIM118
        raise AwsError("EntityAlreadyExists", f"Role with name {name} already exists.", 409)
    _check_size(request["AssumeRolePolicyDocument"], 2048, "ACLSizePerRole")
    _born[name] = time.time()


@operation
def create_instance_profile(request: Json) -> None:
    _born[request["InstanceProfileName"]] = time.time()


@operation
def put_role_policy(request: Json) -> None:
    _check_size(request["PolicyDocument"], 10240, "RolePolicySize")


@operation
def attach_role_policy(request: Json) -> None:
    policy = request["PolicyArn"]
    if not store._policy_exists(policy):
        raise AwsError("NoSuchEntity", f"Policy {policy} does not exist or is not attachable.", 404)
    if len({policy, *(role_named(request["RoleName"]) or {}).get("AttachedPolicies", [])}) > 10:
        raise AwsError("LimitExceeded", "Cannot exceed quota for PoliciesPerRole: 10", 409)


@operation
def list_roles(request: Json) -> Json:
    """Without tags or boundary, as on AWS."""
    keys = ("Path", "RoleName", "RoleId", "Arn")
    roles = [r for r in store._roles.values() if r.get("Path", "/").startswith(request.get("PathPrefix", "/"))]
    listed = [{key: r.get(key) for key in keys} | {"CreateDate": _born.get(r["RoleName"], 0)} for r in roles]
    return {"Roles": listed, "IsTruncated": False}


def _provider(request: Json) -> Json:
    provider: Json | None = store._oidc_providers.get(request["OpenIDConnectProviderArn"])
    if not provider:
        raise AwsError("NoSuchEntity", "OpenIDConnect Provider not found", 404)
    return provider


@operation
def get_open_id_connect_provider(request: Json) -> Json:
    provider = _provider(request)
    kept = {key: provider[key] for key in ("ClientIDList", "ThumbprintList", "Tags")}
    return kept | {"Url": provider["Url"].removeprefix("https://")}


@operation
def tag_open_id_connect_provider(request: Json) -> Json:
    provider = _provider(request)
    provider["Tags"] = tag_list(tag_map(provider["Tags"] + request["Tags"]))
    return {}


@operation
def untag_open_id_connect_provider(request: Json) -> Json:
    provider = _provider(request)
    provider["Tags"] = [tag for tag in provider["Tags"] if tag["Key"] not in request["TagKeys"]]
    return {}


@operation
def add_client_id_to_open_id_connect_provider(request: Json) -> Json:
    provider = _provider(request)
    provider["ClientIDList"] = sorted({*provider["ClientIDList"], request["ClientID"]})
    return {}
