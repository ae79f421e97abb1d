"""The path of every AWS call: faults, IAM, the answer, the journal."""

import asyncio
import logging
from typing import Any

from ministack import app
from moto.core.request import Request as MotoRequest
from moto.ec2.responses import EC2Response
from moto.elbv2.responses import ELBV2Response

from . import faults, iam, journal, permissions, wire
from .api import AwsError, find_operation
from .wire import Reply, Request

_ministack = app._dispatch_service_request
_MOTO: dict[str, Any] = {"ec2": EC2Response, "elasticloadbalancing": ELBV2Response}
_OWNED_OUTRIGHT = {"autoscaling", "eks"}


async def dispatch(
    method: str, path: str, headers: dict[str, str], body: bytes, query: dict[str, list[str]], request_id: str
) -> Reply:
    request = Request(method, path, headers, body, query)
    iam.calling_role.set(iam.session_role(request.access_key))
    needs = permissions.needs(request)
    call = journal.begin(request, needs)
    fault = faults.strike(call)
    try:
        if fault and fault.effect == "hang":
            await asyncio.sleep(fault.seconds)
        elif fault and fault.effect != "lose":
            raise fault.error(request.service)
        permissions.enforce(request, needs)
        reply = await _answer(request, request_id, authorized=bool(needs))
    except AwsError as error:
        reply = wire.failure(request, error)
    except Exception as error:
        logging.exception("%s:%s failed", request.service, request.action)
        reply = wire.failure(request, AwsError("SandboxError", repr(error)))
    call.error = wire.error_in(reply)
    return wire.failure(request, fault.error(request.service)) if fault and fault.effect == "lose" else reply


async def _answer(request: Request, request_id: str, authorized: bool) -> Reply:
    operation = find_operation(request.service, request.action)
    if operation and (result := operation(request.params)) is not None:
        return wire.success(request, result)
    if request.service in _OWNED_OUTRIGHT:
        raise AwsError("SandboxError", f"The sandbox lacks {request.service}:{request.action}")
    if moto := _MOTO.get(request.service):
        url = f"http://{request.service}.us-east-1.amazonaws.com/"
        status, _, text = moto.dispatch(MotoRequest.from_primitives("POST", url, request.headers, request.body))
        return status, {"Content-Type": "text/xml"}, text.encode() if isinstance(text, str) else text
    message = (request.method, request.path, request.headers, request.body, request.query)
    reply: Reply = await (
        app.SERVICE_HANDLERS[request.service](*message) if authorized else _ministack(*message, request_id)
    )
    return reply
