"""Access entries and their policies, which become real RBAC, and pod identity associations."""

import base64
import secrets
import time
from dataclasses import dataclass, field

from ministack.services import eks as ministack_eks

from .. import iam, world
from ..api import AwsError, page, pick
from ..world import ACCOUNT, Json, arn
from .endpoint import reachable
from .state import (
    Cluster,
    Resource,
    child_of,
    cluster_of,
    clusters,
    in_use,
    invalid,
    not_found,
    operation,
    running_cluster_of,
)

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_POLICY_PREFIX = "arn:aws:eks::aws:cluster-access-policy/"
_CLUSTER_ROLES = {
    "AmazonEKSClusterAdminPolicy": "cluster-admin",
    "AmazonEKSAdminPolicy": "admin",
    "AmazonEKSEditPolicy": "edit",
    "AmazonEKSViewPolicy": "view",
    "AmazonEKSAdminViewPolicy": "eks:admin-view",
}


@dataclass(eq=False)
class Entry(Resource):
    # An entry is bound to this role, not to a later one of the same name.
    role_id: str | None = None
    policies: dict[str, Json] = field(default_factory=dict)

    @property
    def group(self) -> str:
        return "eks:entry:" + self.arn.rpartition("/")[2]


class Association(Resource):
    pass


async def prepare(cluster: Cluster, admin: Json | None) -> None:
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    await cluster.plane.send("POST", f"{_RBAC}/clusterroles", {"metadata": {"name": "eks:admin-view"}, "rules": rules})
    linked = arn("iam", "role/aws-service-role/eks.amazonaws.com/AWSServiceRoleForAmazonEKS")
    add_entry(cluster, {"principalArn": linked})
    if admin:
        entry = add_entry(cluster, {"principalArn": admin["Arn"]})
        _associate(cluster, entry, _POLICY_PREFIX + "AmazonEKSClusterAdminPolicy", {"type": "cluster"})


def add_entry(cluster: Cluster, request: Json) -> Entry:
    principal, kind = request["principalArn"], request.get("type", "STANDARD")
    name = principal.rpartition("/")[2]
    view: Json = {"type": kind, "username": "system:node:{{EC2PrivateDNSName}}", "kubernetesGroups": ["system:nodes"]}
    if kind == "STANDARD":
        session = f"arn:aws:sts::{ACCOUNT}:assumed-role/{name}/{{{{SessionName}}}}"
        view |= {"username": session if ":role/" in principal else principal, "kubernetesGroups": []}
    view |= pick(request, "principalArn", "username", "tags") | {"clusterName": cluster.name}
    view["kubernetesGroups"] = request.get("kubernetesGroups") or view["kubernetesGroups"]
    view["accessEntryArn"] = cluster.child_arn("access-entry", f"role/{ACCOUNT}/{name}")
    entry = Entry(view["accessEntryArn"], view, role_id=(iam.role_named(name) or {}).get("RoleId"))
    cluster.children["access-entry"][principal] = entry
    return entry


def entry_for(cluster: Cluster, role: Json) -> Entry | None:
    entry = cluster.children["access-entry"].get(role["Arn"])
    return entry if isinstance(entry, Entry) and entry.role_id == role["RoleId"] else None


def _signer(token: str, cluster: str) -> str:
    """The access key that signed a valid token."""
    if credential := ministack_eks._verify_eks_token(token, cluster):
        return str(credential.access_key_id)
    # `aws eks get-token` presigns for AWS_ENDPOINT_URL, where EKS wants STS's own host. Only people are let off.
    url = base64.urlsafe_b64decode(token.removeprefix("k8s-aws-v1.") + "==").decode(errors="replace")
    admin = iam.ADMIN_CREDENTIALS["AWS_ACCESS_KEY_ID"]
    return admin if url.startswith(world.host.endpoint) and admin in url else ""


def review_token(name: str, review: Json) -> Json:
    """Answers the API server's TokenReview."""
    key = _signer(review["spec"]["token"], name)
    role = iam.session_role(key)
    status: Json = {"authenticated": False}
    if role and name in clusters and (entry := entry_for(clusters[name], role)) and reachable(clusters[name], role):
        user = entry.view["username"].replace("{{SessionName}}", iam.caller(key))
        groups = [*entry.view["kubernetesGroups"], entry.group]
        status = {"authenticated": True, "user": {"username": user, "groups": groups}}
    return {"apiVersion": review["apiVersion"], "kind": "TokenReview", "status": status}


def _cluster_with_entries(request: Json) -> Cluster:
    cluster = cluster_of(request)
    if cluster.view["accessConfig"]["authenticationMode"] == "CONFIG_MAP":
        message = "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP]"
        raise AwsError("InvalidRequestException", message)
    return cluster


def _entry(request: Json) -> Entry:
    _cluster_with_entries(request)
    return child_of(request, "principalArn", Entry)


def _check_names(request: Json, kind: str) -> None:
    groups, user = request.get("kubernetesGroups", []), request.get("username", "")
    if kind != "STANDARD" and (groups or user):
        raise invalid(f"Setting kubernetesGroups or username is not allowed when the type is {kind}")
    if any(group.startswith("system:") for group in groups):
        raise invalid("The kubernetes group name is invalid, it cannot start with system:")
    if user.startswith(("system:", "eks:", "aws:", "amazon:", "iam:")):
        raise invalid("The username is invalid: it starts with a reserved prefix")


@operation
def create_access_entry(request: Json) -> Json:
    running_cluster_of(request)
    cluster, principal = _cluster_with_entries(request), request["principalArn"]
    if principal.startswith(arn("iam", "role/")):
        valid = iam.role(principal) is not None and "/aws-service-role/" not in principal
    else:
        # Users, and the roles of other accounts, are taken on trust.
        valid = principal.startswith("arn:aws:iam::") and (":user/" in principal or ":role/" in principal)
    if not valid:
        raise invalid("The specified principalArn is invalid: invalid principal.")
    if principal in cluster.children["access-entry"]:
        raise in_use("The specified access entry resource is already in use on this cluster.")
    _check_names(request, request.get("type", "STANDARD"))
    return {"accessEntry": add_entry(cluster, request).view}


@operation
def describe_access_entry(request: Json) -> Json:
    return {"accessEntry": _entry(request).view}


@operation
def list_access_entries(request: Json) -> Json:
    return page(request, "accessEntries", sorted(_cluster_with_entries(request).children["access-entry"]), 100)


@operation
def update_access_entry(request: Json) -> Json:
    entry = _entry(request)
    _check_names(request, entry.view["type"])
    entry.view |= pick(request, "kubernetesGroups", "username")
    return {"accessEntry": entry.view}


@operation
def delete_access_entry(request: Json) -> Json:
    cluster, entry = cluster_of(request), _entry(request)
    for policy in list(entry.policies):
        _disassociate(cluster, entry, policy)
    del cluster.children["access-entry"][request["principalArn"]]
    return {}


def _bindings(entry: Entry, policy: str) -> tuple[str, list[str]]:
    """The name of the policy's bindings, and the collections that hold them."""
    scoped = [f"{_RBAC}/namespaces/{n}/rolebindings" for n in entry.policies[policy]["accessScope"]["namespaces"]]
    return f"{entry.group}:{policy.removeprefix(_POLICY_PREFIX)}", scoped or [f"{_RBAC}/clusterrolebindings"]


def _associate(cluster: Cluster, entry: Entry, policy: str, scope: Json) -> None:
    if policy in entry.policies:
        _disassociate(cluster, entry, policy)
    entry.policies[policy] = {
        "policyArn": policy,
        "accessScope": {"namespaces": []} | scope,
        "associatedAt": time.time(),
    }
    name, collections = _bindings(entry, policy)
    role = {"kind": "ClusterRole", "name": _CLUSTER_ROLES[policy.removeprefix(_POLICY_PREFIX)]}
    binding = {"metadata": {"name": name}, "roleRef": role, "subjects": [{"kind": "Group", "name": entry.group}]}
    for collection in collections:
        cluster.plane.send("POST", collection, binding)


def _disassociate(cluster: Cluster, entry: Entry, policy: str) -> None:
    name, collections = _bindings(entry, policy)
    for collection in collections:
        cluster.plane.send("DELETE", f"{collection}/{name}")
    del entry.policies[policy]


@operation
def associate_access_policy(request: Json) -> Json:
    entry, policy, scope = _entry(request), request["policyArn"], request["accessScope"]
    if policy.removeprefix(_POLICY_PREFIX) not in _CLUSTER_ROLES:
        raise not_found("The specified policyArn could not be found.")
    if entry.view["type"] != "STANDARD":
        raise invalid("This operation can only be performed on Access Entries with a type of STANDARD")
    if (scope["type"] == "namespace") != bool(scope.get("namespaces")):
        raise invalid("Namespaces must be given exactly when the access scope is namespace")
    _associate(cluster_of(request), entry, policy, scope)
    return pick(request, "clusterName", "principalArn") | {"associatedAccessPolicy": entry.policies[policy]}


@operation
def disassociate_access_policy(request: Json) -> Json:
    if request["policyArn"] not in _entry(request).policies:
        raise not_found("The specified policyArn is not associated with this access entry.")
    _disassociate(cluster_of(request), _entry(request), request["policyArn"])
    return {}


@operation
def list_associated_access_policies(request: Json) -> Json:
    return page(request, "associatedAccessPolicies", list(_entry(request).policies.values()), 100)


def check_pod_role(role_arn: str) -> None:
    if not (role := iam.role(role_arn)):
        raise invalid("Role provided in the request does not exist.")
    if not iam.trusts(role, "pods.eks.amazonaws.com", "sts:AssumeRole", "sts:TagSession"):
        raise invalid("Trust policy of the role provided is invalid.")


def associations(cluster: Cluster, wanted: Json) -> list[Association]:
    return [a for a in cluster.all(Association) if all(a.view.get(key) == wanted[key] for key in wanted)]


@operation
def create_pod_identity_association(request: Json) -> Json:
    cluster, key = running_cluster_of(request), f"a-{secrets.token_hex(9)[:17]}"
    check_pod_role(request["roleArn"])
    if associations(cluster, pick(request, "namespace", "serviceAccount")):
        raise in_use("Association already exists")
    view = request | {
        "associationId": key,
        "associationArn": arn("eks", f"podidentityassociation/{cluster.name}/{key}"),
    }
    made = cluster.children["podidentityassociation"][key] = Association(view["associationArn"], view)
    return {"association": made.view}


@operation
def describe_pod_identity_association(request: Json) -> Json:
    return {"association": child_of(request, "associationId", Association).view}


@operation
def list_pod_identity_associations(request: Json) -> Json:
    found = associations(cluster_of(request), pick(request, "namespace", "serviceAccount"))
    keys = ("clusterName", "namespace", "serviceAccount", "associationArn", "associationId", "ownerArn")
    return page(request, "associations", [pick(association.view, *keys) for association in found], 100)


@operation
def update_pod_identity_association(request: Json) -> Json:
    association = child_of(request, "associationId", Association)
    check_pod_role((association.view | request)["roleArn"])
    association.view |= request
    return {"association": association.view}


@operation
def delete_pod_identity_association(request: Json) -> Json:
    described = describe_pod_identity_association(request)
    del cluster_of(request).children["podidentityassociation"][request["associationId"]]
    return described
