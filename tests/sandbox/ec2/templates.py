"""Launch templates and their versions."""

import base64
import binascii
import re
import time
from dataclasses import dataclass, field

from ..api import AwsError, operation_of, page, passes, tag_list
from ..world import Json, new_id
from . import tags

operation = operation_of("ec2")


@dataclass
class Template:
    name: str
    id: str = field(default_factory=lambda: new_id("lt"))
    created: float = field(default_factory=time.time)
    versions: dict[int, Json] = field(default_factory=dict)
    default: int = 1
    latest: int = 0
    # The version that each client token made.
    tokens: dict[str, int] = field(default_factory=dict)

    def add(self, data: Json, description: str | None = None) -> int:
        self.latest += 1
        self.versions[self.latest] = {
            "LaunchTemplateId": self.id,
            "LaunchTemplateName": self.name,
            "VersionNumber": self.latest,
            "VersionDescription": description,
            "CreateTime": time.time(),
            "LaunchTemplateData": data,
        }
        return self.latest

    def number(self, version: str) -> int:
        number = {"$Latest": max(self.versions), "$Default": self.default}.get(version) or int(version)
        if number not in self.versions:
            raise AwsError(
                "InvalidLaunchTemplateId.VersionNotFound",
                f"Could not find launch template version {version} for template {self.id}",
            )
        return number

    def describe(self) -> Json:
        return {
            "LaunchTemplateId": self.id,
            "LaunchTemplateName": self.name,
            "CreateTime": self.created,
            "DefaultVersionNumber": self.default,
            "LatestVersionNumber": max(self.versions),
            "Tags": tag_list(tags.of(self.id)),
        }

    def describe_version(self, number: int) -> Json:
        return self.versions[number] | {"DefaultVersion": number == self.default}


templates: dict[str, Template] = {}


def named(name: str) -> Template | None:
    return next((template for template in templates.values() if template.name == name), None)


def find(reference: Json) -> Template:
    name, wanted = reference.get("LaunchTemplateName"), reference.get("LaunchTemplateId")
    if template := templates.get(wanted) if wanted else named(name or ""):
        return template
    code = "InvalidLaunchTemplateId.NotFound" if wanted else "InvalidLaunchTemplateName.NotFoundException"
    raise AwsError(code, f"The specified launch template, {wanted or name}, does not exist.")


def resolve(reference: Json) -> tuple[Template, int]:
    template = find(reference)
    return template, template.number(reference.get("Version") or "$Default")


def reference(eks: Json) -> Json:
    """EKS's way to name a template, as EC2's."""
    return {"LaunchTemplateId": eks.get("id"), "LaunchTemplateName": eks.get("name"), "Version": eks.get("version")}


def user_data(data: Json) -> str:
    return base64.b64decode(data.get("UserData", ""), validate=True).decode(errors="replace")


def security_groups(data: Json) -> list[str]:
    on_interfaces = [group for card in data.get("NetworkInterfaces", []) for group in card.get("Groups", [])]
    return [*data.get("SecurityGroupIds", []), *on_interfaces]


def _checked(data: Json) -> Json:
    try:
        size = len(user_data(data).encode())
    except binascii.Error:
        raise AwsError("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.") from None
    if size > 16384:
        raise AwsError("InvalidUserData.Malformed", "User data is limited to 16384 bytes.")
    return data


def _check_description(request: Json) -> None:
    if len(request.get("VersionDescription", "")) > 255 or len(request.get("ClientToken", "")) > 128:
        raise AwsError("InvalidParameterValue", "The version description or the client token is too long.")


@operation
def create_launch_template(request: Json) -> Json:
    name, token = request["LaunchTemplateName"], request.get("ClientToken", "")
    if not re.fullmatch(r"[A-Za-z0-9()./_-]{3,128}", name):
        raise AwsError("InvalidLaunchTemplateName.MalformedException", f"The name {name} is invalid.")
    if template := named(name):
        if token and template.tokens.get(token) == 1:
            return {"LaunchTemplate": template.describe()}
        raise AwsError("InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use.")
    _check_description(request)
    template = Template(name)
    template.tokens[token] = template.add(_checked(request["LaunchTemplateData"]), request.get("VersionDescription"))
    templates[template.id] = template
    tags.of(template.id).update(tags.specified(request, "launch-template"))
    return {"LaunchTemplate": template.describe()}


@operation
def create_launch_template_version(request: Json) -> Json:
    template, token = find(request), request.get("ClientToken", "")
    _check_description(request)
    if not token or token not in template.tokens:
        data = _checked(request["LaunchTemplateData"])
        if source := request.get("SourceVersion"):
            data = template.versions[template.number(source)]["LaunchTemplateData"] | data
        template.tokens[token] = template.add(data, request.get("VersionDescription"))
    return {"LaunchTemplateVersion": template.describe_version(template.tokens[token])}


@operation
def modify_launch_template(request: Json) -> Json:
    template = find(request)
    template.default = template.number(request["DefaultVersion"])
    return {"LaunchTemplate": template.describe()}


@operation
def delete_launch_template(request: Json) -> Json:
    template = templates.pop(find(request).id)
    described = template.describe()
    tags.of(template.id).clear()
    return {"LaunchTemplate": described}


@operation
def delete_launch_template_versions(request: Json) -> Json:
    template = find(request)
    numbers = [n for n in map(int, request["Versions"]) if n != template.default and n in template.versions]
    for number in numbers:
        del template.versions[number]
    return {"SuccessfullyDeletedLaunchTemplateVersions": [{"VersionNumber": number} for number in numbers]}


@operation
def describe_launch_templates(request: Json) -> Json:
    asked = [find({key: v}) for key in ("LaunchTemplateId", "LaunchTemplateName") for v in request.get(key + "s", [])]
    found = [t for t in asked or templates.values() if passes(request, {"launch-template-name": t.name}, tags.of(t.id))]
    return page(request, "LaunchTemplates", [template.describe() for template in found], 200)


@operation
def describe_launch_template_versions(request: Json) -> Json:
    template = find(request)
    numbers = [template.number(v) for v in request.get("Versions", [])] or sorted(template.versions, reverse=True)
    return page(request, "LaunchTemplateVersions", [template.describe_version(n) for n in numbers], 200)
