"""What moto lacks for building a VPC: NAT gateways that take time, client tokens, and the order of a teardown."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from ..api import AwsError, operation_of, page, passes, tag_list
from ..world import Json, delays, later
from . import instances, tags
from .network import backend

operation = operation_of("ec2")
_replies: dict[str, Json] = {}
_created: dict[str, float] = {}


def _once(request: Json, create: Callable[[], Json]) -> Json:
    token = request.get("ClientToken")
    if not token:
        return create()
    if token not in _replies:
        _replies[token] = create()
    return _replies[token]


def _refuse_while(dependents: Iterable[Any], resource: str) -> None:
    if any(dependents):
        raise AwsError("DependencyViolation", f"The resource '{resource}' has dependencies and cannot be deleted.")


def _standing_gateways() -> list[Any]:
    return [gateway for gateway in backend.nat_gateways.values() if gateway.state not in ("deleted", "failed")]


def _has_internet(vpc: str) -> bool:
    return any(gateway.vpc and gateway.vpc.id == vpc for gateway in backend.internet_gateways.values())


def _end(gateway: Any, state: str) -> None:
    gateway.state = state
    for address in backend.addresses:
        if address.eni is gateway._eni:
            address.eni = address.association_id = None
    backend.enis.pop(gateway._eni.id, None)


def _describe(gateway: Any) -> Json:
    address = gateway.address_set[0]
    return {
        "NatGatewayId": gateway.id,
        "SubnetId": gateway.subnet_id,
        "VpcId": gateway.vpc_id,
        "State": gateway.state,
        "CreateTime": _created.get(gateway.id, 0),
        "FailureMessage": f"Network {gateway.vpc_id} has no Internet gateway attached" * (gateway.state == "failed")
        or None,
        "NatGatewayAddresses": [{"AllocationId": address["allocationId"], "PublicIp": address["publicIp"]}],
        "Tags": tag_list(tags.of(gateway.id)),
    }


@operation
def create_nat_gateway(request: Json) -> Json:
    def create() -> Json:
        asked = tags.specified(request, "natgateway")
        gateway = backend.create_nat_gateway(request["SubnetId"], request["AllocationId"], asked)
        gateway.state, _created[gateway.id] = "pending", time.time()
        if _has_internet(gateway.vpc_id):
            later(delays.nat, lambda: setattr(gateway, "state", "available"))
        else:
            later(delays.nat, lambda: _end(gateway, "failed"))
        return {"NatGateway": _describe(gateway)}

    return _once(request, create)


@operation
def describe_nat_gateways(request: Json) -> Json:
    def matches(gateway: Any) -> bool:
        fields = {"vpc-id": gateway.vpc_id, "subnet-id": gateway.subnet_id, "state": gateway.state}
        named = gateway.id in (request.get("NatGatewayIds") or [gateway.id])
        return named and passes({"Filters": request.get("Filter", [])}, fields, tags.of(gateway.id))

    return page(request, "NatGateways", [_describe(g) for g in backend.nat_gateways.values() if matches(g)])


@operation
def delete_nat_gateway(request: Json) -> Json:
    gateway = backend.nat_gateways.get(request["NatGatewayId"])
    if gateway not in _standing_gateways():
        raise AwsError("NatGatewayNotFound", f"NAT gateway {request['NatGatewayId']} was not found")
    gateway.state = "deleting"
    later(delays.nat, lambda: _end(gateway, "deleted"))
    return {"NatGatewayId": gateway.id}


@operation
def create_route_table(request: Json) -> Json:
    def create() -> Json:
        table = backend.create_route_table(request["VpcId"], tag_list(tags.specified(request, "route-table")))
        return {"RouteTable": {"RouteTableId": table.id, "VpcId": table.vpc_id}}

    return _once(request, create)


@operation
def associate_route_table(request: Json) -> None:
    for table in backend.describe_route_tables(filters={"association.subnet-id": [request.get("SubnetId")]}):
        if table.id != request["RouteTableId"]:
            raise AwsError("Resource.AlreadyAssociated", "The specified association conflicts with an existing one")


@operation
def release_address(request: Json) -> None:
    if any(a.allocation_id == request.get("AllocationId") and a.association_id for a in backend.addresses):
        raise AwsError("AuthFailure", "You do not have permission to access the specified resource.")


@operation
def detach_internet_gateway(request: Json) -> None:
    _refuse_while((g for g in _standing_gateways() if g.vpc_id == request["VpcId"]), request["InternetGatewayId"])


@operation
def delete_subnet(request: Json) -> None:
    subnet = request["SubnetId"]
    _refuse_while((eni for eni in backend.enis.values() if eni.subnet.id == subnet), subnet)
    _refuse_while(
        (i for i in instances.instances.values() if i.subnet.id == subnet and i.state != "terminated"), subnet
    )


@operation
def delete_vpc(request: Json) -> None:
    vpc = request["VpcId"]
    _refuse_while([_has_internet(vpc)], vpc)
    _refuse_while((e for e in backend.vpc_end_points.values() if e.vpc_id == vpc and e.state != "deleted"), vpc)
    _refuse_while((g for g in backend.groups.get(vpc, {}).values() if g.name != "default"), vpc)


@operation
def delete_vpc_endpoints(request: Json) -> Json:
    for endpoint in (backend.vpc_end_points[name] for name in request["VpcEndpointIds"]):
        endpoint.state = "deleted"
        for table in filter(None, map(backend.route_tables.get, endpoint.route_table_ids)):
            table._routes = {k: r for k, r in table._routes.items() if r.vpc_endpoint_id != endpoint.id}
    return {"Unsuccessful": []}
