"""Events that AWS itself puts on the default bus."""

import json
import time
from datetime import datetime
from typing import Any
from uuid import uuid4

from ministack.services import eventbridge, s3

from .world import ACCOUNT, REGION, Json


def _record(source: str, kind: str, detail: Json, resources: list[str], at: str | None) -> Json:
    return {
        "EventId": str(uuid4()),
        "Source": source,
        "DetailType": kind,
        "Detail": json.dumps(detail),
        "EventBusName": "default",
        "Time": int(datetime.fromisoformat(at).timestamp() if at else time.time()),
        "Resources": resources,
        "Account": ACCOUNT,
        "Region": REGION,
    }


def emit(source: str, kind: str, detail: Json, resources: list[str], at: str | None = None) -> None:
    eventbridge._dispatch_event(_record(source, kind, detail, resources, at))


def fire_schedules() -> None:
    for key, rule in eventbridge._rules.items():
        if rule.get("ScheduleExpression") and rule["State"] == "ENABLED":
            event = _record("aws.events", "Scheduled Event", {}, [rule["Arn"]], None)
            for target in eventbridge._targets.get(key, []):
                eventbridge._invoke_target(target, event, rule)


def _object_event(
    bucket: str, key: str, name: str, size: int = 0, etag: str = "", deletion: str | None = None, **more: Any
) -> None:
    """In place of MiniStack's, which leaves out the version."""
    if "EventBridgeConfiguration" not in s3._bucket_notifications.get(bucket, ""):
        return
    kind, reason = s3._s3_event_to_eventbridge(name)
    described = {"key": key, "size": size, "etag": etag.strip('"'), "sequencer": more.get("sequencer")}
    if more.get("version_id"):
        described["version-id"] = more["version_id"]
    detail: Json = {"version": "0", "bucket": {"name": bucket}, "object": described, "reason": reason}
    detail |= {"request-id": uuid4().hex[:16].upper(), "requester": ACCOUNT, "source-ip-address": "127.0.0.1"}
    if kind == "Object Deleted":
        detail["deletion-type"] = deletion or "Permanently Deleted"
    emit("aws.s3", kind, detail, [f"arn:aws:s3:::{bucket}"])


s3._fire_s3_event = _object_event
