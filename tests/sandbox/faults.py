"""Trouble that a test asks for."""

import random
from dataclasses import dataclass
from typing import Literal

from .api import AwsError
from .journal import Call

_THROTTLES = {
    "autoscaling": ("Throttling", 400),
    "ec2": ("RequestLimitExceeded", 503),
    "eks": ("TooManyRequestsException", 429),
    "elasticloadbalancing": ("Throttling", 400),
    "iam": ("Throttling", 400),
    "s3": ("SlowDown", 503),
}


@dataclass
class Fault:
    """Strikes `share` of the calls that match every field given, `times` times or for ever."""

    # `hang` answers after `seconds`. `lose` acts, then answers with a server error.
    effect: Literal["throttle", "fail", "hang", "lose"]
    cluster: str | None = None
    caller: str | None = None
    service: str | None = None
    action: str | None = None
    resource: str | None = None
    writes_only: bool = False
    times: int | None = None
    share: float = 1
    seconds: float = 0
    code: str = "InternalFailure"
    message: str = "The sandbox was asked to fail this call"
    status: int = 500

    def matches(self, call: Call) -> bool:
        return (
            self.times != 0
            and (call.caller == self.caller if self.caller else call.caller != "Admin")
            and self.service in (None, call.service)
            and self.action in (None, call.action)
            and (self.resource or "") in call.resource
            and (call.write or not self.writes_only)
            and (self.cluster is None or call.concerns(self.cluster))
        )

    def error(self, service: str) -> AwsError:
        if self.effect == "throttle":
            code, status = _THROTTLES.get(service, ("ThrottlingException", 400))
            return AwsError(code, "Rate exceeded", status)
        return AwsError(self.code, self.message, self.status)


active: list[Fault] = []
# By cluster: why its new instances fail to launch, and the clusters that they fail to join.
launch_failures: dict[str, str] = {}
never_join: set[str] = set()

_dice = random.Random(0)


def strike(call: Call) -> Fault | None:
    for fault in active:
        if fault.matches(call) and _dice.random() < fault.share:
            if fault.times:
                fault.times -= 1
            return fault
    return None
