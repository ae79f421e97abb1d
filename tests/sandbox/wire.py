"""AWS's protocols, read and written from botocore's models of the services."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import parse_qsl
from uuid import uuid4
from xml.sax.saxutils import escape

import botocore.session
from ministack.core.iam_actions import extract_iam_action
from moto.core.parse import EC2QueryParser, QueryParser
from moto.core.utils import get_service_model

from .api import AwsError
from .world import Json, iso

Reply = tuple[int, dict[str, str], bytes]

_MODEL_NAMES = {"elasticloadbalancing": "elbv2"}
_QUERY_SERVICES = {"autoscaling", "ec2", "elasticloadbalancing", "iam"}
_XML_SERVICES = _QUERY_SERVICES | {"cloudformation", "sts"}


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    query: dict[str, list[str]]
    service: str = ""
    access_key: str = ""
    action: str = ""
    params: Json = field(default_factory=dict)

    def __post_init__(self) -> None:
        credential = re.search(r"Credential=(\w+)/\d+/[^/]+/([^/]+)/", self.headers.get("authorization", ""))
        if not credential:
            return
        self.access_key, self.service = credential.groups()
        if self.service == "eks":
            self._read_rest()
        elif target := self.headers.get("x-amz-target"):
            self.action, self.params = target.rpartition(".")[2], json.loads(self.body or "{}")
        elif self.service in _XML_SERVICES:
            self._read_form()
        else:
            action = extract_iam_action(self.service, self.method, self.path, self.headers, self.body, self.query)
            self.action = (action or self.method).rpartition(":")[2]

    def _read_form(self) -> None:
        form = dict(parse_qsl(self.body.decode(), keep_blank_values=True))
        self.action = form.get("Action", "")
        if self.service in _QUERY_SERVICES:
            model: Any = get_service_model(_MODEL_NAMES.get(self.service, self.service))
            parser: Any = EC2QueryParser if self.service == "ec2" else QueryParser
            self.params = parser(model.operation_model(self.action)).parse({"values": form})

    def _read_rest(self) -> None:
        for method, pattern, operation in _routes(self.service):
            if method == self.method and (found := pattern.fullmatch(self.path)):
                self.action, self.params = operation.name, json.loads(self.body or "{}")
                for name, shape in operation.input_shape.members.items():
                    key = shape.serialization.get("name", name)
                    if key in found.groupdict():
                        self.params[name] = found[key]
                    elif values := self.query.get(key):
                        kinds = {"list": values, "boolean": values[0] == "true"}
                        self.params[name] = (
                            int(values[0]) if shape.type_name == "integer" else kinds.get(shape.type_name, values[0])
                        )
                return


@cache
def _model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(_MODEL_NAMES.get(service, service))


@cache
def _routes(service: str) -> list[tuple[str, re.Pattern[str], Any]]:
    def pattern(uri: str) -> re.Pattern[str]:
        # The path arrives decoded, so an ARN in it has slashes of its own.
        uri = re.sub(r"\{(\w+Arn)\}", r"(?P<\1>.+?)", uri.partition("?")[0])
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", uri))

    model = _model(service)
    operations = [model.operation_model(name) for name in model.operation_names]
    operations.sort(key=lambda operation: -operation.http["requestUri"].count("/"))
    return [(o.http["method"], pattern(o.http["requestUri"]), o) for o in operations]


def _xml(shape: Any, value: Any) -> str:
    def element(member: Any, default_name: str, inner: Any) -> str:
        name = member.serialization.get("name", default_name)
        return f"<{name}>{_xml(member, inner)}</{name}>"

    match shape.type_name:
        case "structure":
            return "".join(element(shape.members[k], k, v) for k, v in value.items() if v is not None)
        case "list":
            return "".join(element(shape.member, "member", item) for item in value)
        case "boolean":
            return str(value).lower()
        case "timestamp":
            return iso(value)
        case _:
            return escape(str(value))


def success(request: Request, result: Json) -> Reply:
    if request.service not in _XML_SERVICES:
        return 200, {"Content-Type": "application/json"}, json.dumps(result).encode()
    action = request.action
    body = _xml(_model(request.service).operation_model(action).output_shape, result) if result else ""
    if request.service != "ec2":
        body = f"<{action}Result>{body}</{action}Result>"
    return 200, {"Content-Type": "text/xml"}, f"<{action}Response>{body}</{action}Response>".encode()


def failure(request: Request, error: AwsError) -> Reply:
    xml = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    if request.service == "ec2":
        xml = f"<Response><Errors>{xml}</Errors><RequestID>{uuid4()}</RequestID></Response>"
    elif request.service in _XML_SERVICES:
        xml = f"<ErrorResponse>{xml}<RequestId>{uuid4()}</RequestId></ErrorResponse>"
    elif request.service != "s3":
        body = json.dumps({"__type": error.code, "message": error.message}).encode()
        return error.status, {"Content-Type": "application/json", "x-amzn-ErrorType": error.code}, body
    return error.status, {"Content-Type": "text/xml"}, xml.encode()


def error_in(reply: Reply) -> str | None:
    """The code and message of a reply that is an error, in any protocol."""
    status, _, body = reply
    if status < 400:
        return None
    text = body.decode(errors="replace") if isinstance(body, bytes) else str(body)
    code = re.search(r'(?:<Code>|"__type": ?")([^<"]+)', text)
    message = re.search(r'(?:<Message>|"[Mm]essage": ?")([^<"]+)', text)
    return f"{code[1] if code else status}: {message[1] if message else ''}"
