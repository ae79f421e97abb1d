"""The log of AWS calls."""

import copy
import re
import time
from dataclasses import dataclass

from . import iam
from .permissions import Need
from .wire import Request
from .world import Json


@dataclass
class Call:
    time: float
    # A function's logical name in lower case, or the role of any other caller.
    caller: str
    service: str
    action: str
    resource: str
    write: bool
    # Everything that could name a cluster: the request, and the tags of what it touches.
    context: str
    params: Json
    error: str | None = None

    def concerns(self, cluster: str) -> bool:
        return mentions(self.context, cluster)


calls: list[Call] = []


def mentions(text: str, cluster: str) -> bool:
    return re.search(rf"(?<![A-Za-z0-9]){re.escape(cluster)}(?![A-Za-z0-9])", text) is not None


def begin(request: Request, needs: list[Need]) -> Call:
    named = (request.params.get(key) for key in ("stateMachineArn", "logGroupName", "QueueUrl"))
    call = Call(
        time=time.time(),
        caller=iam.caller(request.access_key),
        service=request.service,
        action=request.action,
        resource=needs[0].resource if needs else next(filter(None, named), request.path),
        write=not request.action.startswith(("Describe", "Get", "Head", "List")),
        context=f"{request.path} {request.query} {request.params} {needs}",
        params=copy.deepcopy(request.params),
    )
    calls.append(call)
    return call
