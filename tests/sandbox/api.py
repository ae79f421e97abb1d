"""How a module answers AWS calls, and what the answers of many services have in common."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from .world import Json

# Takes a request's parameters and returns the reply, both as botocore names them. One that only
# checks the request returns None, which leaves the reply to MiniStack or moto.
Operation = Callable[[Json], Json | None]
Tags = dict[str, str]

_operations: dict[tuple[str, str], Operation] = {}
_O = TypeVar("_O", bound=Operation)


class AwsError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status


def operation_of(service: str) -> Callable[[_O], _O]:
    """A decorator that makes `describe_cluster` answer that service's `DescribeCluster`."""

    def register(function: _O) -> _O:
        _operations[service, function.__name__.replace("_", "")] = function
        return function

    return register


def find_operation(service: str, action: str) -> Operation | None:
    return _operations.get((service, action.lower()))


def pick(source: Mapping[str, Any], *keys: str) -> Json:
    return {key: source[key] for key in keys if key in source}


def tag_map(tags: Iterable[Json]) -> Tags:
    return {tag["Key"]: tag.get("Value", "") for tag in tags}


def tag_list(tags: Tags) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def page(request: Json, key: str, items: list[Any], size: int = 1000) -> Json:
    """One page of a list. EKS alone begins its names in lower case."""
    token = "nextToken" if key[0].islower() else "NextToken"
    start = int(request.get(token) or 0)
    asked = (request.get(name) for name in ("maxResults", "MaxResults", "MaxRecords"))
    end = start + next(filter(None, asked), size)
    return {key: items[start:end]} | ({token: str(end)} if end < len(items) else {})


def passes(request: Json, fields: Mapping[str, Any], tags: Tags) -> bool:
    """Whether a resource with these fields and tags passes the request's `Filters`."""

    def values(name: str) -> list[str]:
        if name.startswith("tag:"):
            return [tags[name[4:]]] if name[4:] in tags else []
        if name in ("tag-key", "tag-value"):
            return list(tags if name == "tag-key" else tags.values())
        if name not in fields:
            raise AwsError("InvalidParameterValue", f"The filter '{name}' is invalid")
        found = fields[name]
        return found if isinstance(found, list) else [found] if found else []

    def matches(value: str, patterns: list[str]) -> bool:
        return value in patterns or any(fnmatchcase(value, p) for p in patterns if {*p} & {*"*?"})

    return all(
        any(matches(value, test.get("Values", [])) for value in values(test["Name"]))
        for test in request.get("Filters", [])
    )
