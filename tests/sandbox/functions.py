"""The Lambda functions: their processes, logs and memory, and throttling as AWS reports it."""

import json
import logging
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from ministack.core import lambda_runtime
from ministack.services import eventbridge, lambda_svc, stepfunctions

from .world import Json

# Each line with its time and function, as it is written.
logs: list[tuple[float, str, str]] = []
_peak_bytes: defaultdict[str, int] = defaultdict(int)
_Worker = lambda_runtime.ProvidedWorker


def _logical_name(worker: Any) -> str:
    """`drain`, from CloudFormation's `drover-Drain-1a2b3c`."""
    return str(worker.func_name.split("-")[-2].lower())


def _workers() -> Iterator[Any]:
    for pool in list(lambda_runtime._workers.values()):
        yield from (worker for worker in list(pool) if worker._proc and worker._proc.poll() is None)


def kill(function: str, matching: str) -> int:
    """Kills the function's invocations whose event holds this text, as a crash would."""
    doomed = [
        worker
        for worker in _workers()
        if worker.in_use and _logical_name(worker) == function and matching in getattr(worker, "event", "")
    ]
    for worker in doomed:
        worker._proc.kill()
    return len(doomed)


def stop_all() -> None:
    lambda_svc._acquire_execution_slot = lambda *_: (None, "account")
    for worker in _workers():
        worker._proc.kill()


def cap_concurrency(limit: int) -> None:
    lambda_svc._ACCOUNT_CONCURRENCY_CAP = limit


def peak_memory(function: str) -> int:
    """The most resident memory, in bytes, that one process of the function has had. Needs Linux."""
    for worker in _workers():
        _measure(worker)
    return _peak_bytes[function]


def _measure(worker: Any) -> None:
    try:
        status = Path(f"/proc/{worker._proc.pid}/status").read_text()
    except (AttributeError, OSError):
        return
    if peak := re.search(r"VmHWM:\s+(\d+)", status):
        name = _logical_name(worker)
        _peak_bytes[name] = max(_peak_bytes[name], int(peak[1]) * 1024)


_invoke, _pump_output = _Worker.invoke, _Worker._pump_output
_execute = lambda_svc._execute_function


def _invoke_and_measure(worker: Any, event: Any, *more: Any, **named: Any) -> Any:
    worker.event = json.dumps(event)
    result = _invoke(worker, event, *more, **named)
    _measure(worker)
    if result["status"] != "ok":
        logs.append((time.time(), _logical_name(worker), f"FAILED {worker.event[:300]}: {result['error']}"))
    return result


def _pump_and_keep(worker: Any, stream: IO[bytes], queue: Any) -> None:
    def readline() -> bytes:
        if line := stream.readline():
            logs.append((time.time(), _logical_name(worker), line.decode(errors="replace").rstrip()))
        return line

    _pump_output(worker, SimpleNamespace(readline=readline, close=stream.close), queue)


def _execute_and_name_errors(function: Json, event: Any) -> Json:
    """Gives Step Functions the error names that its retry rules match on AWS."""
    result: Json = _execute(function, event)
    if result.get("throttle"):
        result["body"]["errorType"] = "Lambda.TooManyRequestsException"
    return result


def _deliver(target: str, payload: str) -> None:
    """An asynchronous invocation: Lambda waits out throttling, and retries an error twice."""
    function, config, _ = lambda_svc._get_func_record_for_ref(target)
    record = lambda_svc._execution_record_for_config(function, config)

    def run() -> None:
        failures = 0
        while (result := lambda_svc._execute_function(record, json.loads(payload))).get("error"):
            failures += not result.get("throttle")
            if failures == 3:
                if letters := config.get("DeadLetterConfig", {}).get("TargetArn"):
                    lambda_svc._route_async_failure(letters, config["FunctionName"], json.loads(payload), result)
                return
            time.sleep(max(0.5, 60 * failures * stepfunctions._SFN_WAIT_SCALE))

    threading.Thread(target=run, daemon=True).start()


def scale_waits(scale: float) -> None:
    """Shortens the waits of state machines, as the sandbox shortens what they wait for."""
    stepfunctions._SFN_WAIT_SCALE = scale


_Worker.invoke, _Worker._pump_output = _invoke_and_measure, _pump_and_keep
# MiniStack would wait up to 50 ms after each invocation for more output.
_Worker._drain_stderr_bounded = lambda worker, **_: worker._drain_stderr()
lambda_svc._execute_function = _execute_and_name_errors
eventbridge._dispatch_to_lambda = _deliver
scale_waits(0.2)
# It warns of each failed invocation, which `logs` has too.
logging.getLogger("lambda_runtime").setLevel(logging.ERROR)
