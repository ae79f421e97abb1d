"""moto's VPCs: the one that the examples use, and whether an instance can reach things."""

from ipaddress import ip_address, ip_network
from typing import Any
from unittest.mock import patch

from moto.ec2.models import ec2_backends
from moto.ec2.models.security_groups import SecurityGroupRule

from ..api import AwsError, Tags, operation_of
from ..world import ACCOUNT, REGION, Json

VPC = "vpc-0a1b2c3d4e5f60718"

backend: Any = ec2_backends[ACCOUNT][REGION]
operation = operation_of("ec2")
# moto reports a rule's description only if its peer is an address range.
SecurityGroupRule.description = property(lambda rule: (rule.ip_range or rule.source_group).get("Description"))


def seed() -> None:
    """Public and private subnets in three zones, behind one NAT gateway."""
    with patch("moto.ec2.models.vpcs.random_vpc_id", return_value=VPC):
        backend.create_vpc("10.0.0.0/16").enable_dns_hostnames = True
    public = _seed_tier("subnet-0a1b2c3d4e5f6072", 4, "kubernetes.io/role/elb")
    private = _seed_tier("subnet-0a1b2c3d4e5f6071", 0, "kubernetes.io/role/internal-elb")
    gateway = backend.create_internet_gateway()
    backend.attach_internet_gateway(gateway.id, VPC)
    backend.create_route(public, "0.0.0.0/0", gateway_id=gateway.id)
    address = backend.allocate_address("vpc", "203.0.113.10")
    nat = backend.create_nat_gateway("subnet-0a1b2c3d4e5f60721", address.allocation_id)
    backend.create_route(private, "0.0.0.0/0", nat_gateway_id=nat.id)
    with patch("moto.ec2.models.security_groups.random_security_group_id", return_value="sg-0a1b2c3d4e5f60731"):
        backend.create_security_group("functions", "For the stack parameter FunctionSecurityGroup", VPC)


def _seed_tier(prefix: str, first_block: int, role: str) -> str:
    table: str = backend.create_route_table(VPC).id
    for index, zone in enumerate("abc"):
        with patch("moto.ec2.models.subnets.random_subnet_id", return_value=f"{prefix}{index + 1}"):
            made = backend.create_subnet(VPC, f"10.0.{(first_block + index) * 16}.0/20", None, REGION + zone)
        made.map_public_ip_on_launch = first_block > 0
        made.add_tag(role, "1")
        backend.associate_route_table(table, subnet_id=made.id)
    return table


def subnet(subnet_id: str) -> Any:
    return next((zone[subnet_id] for zone in backend.subnets.values() if subnet_id in zone), None)


def security_group(group_id: str) -> Any:
    return backend.get_security_group_from_id(group_id)


def create_cluster_security_group(name: str, vpc: str, tags: Tags) -> str:
    group = backend.create_security_group(name, "EKS created security group", vpc, tags)
    backend.authorize_security_group_ingress(group.id, "-1", None, None, [], source_groups=[{"GroupId": group.id}])
    return str(group.id)


def default_route(subnet_id: str) -> Any:
    tables = backend.describe_route_tables(filters={"association.subnet-id": [subnet_id]})
    main = {"vpc-id": [subnet(subnet_id).vpc_id], "association.main": ["true"]}
    routes = (tables or backend.describe_route_tables(filters=main))[0].routes
    return next((route for route in routes if route.destination_cidr_block == "0.0.0.0/0"), None)


def nat_address(subnet_id: str) -> str | None:
    route = default_route(subnet_id)
    return route.nat_gateway.address_set[0]["publicIp"] if route and route.nat_gateway else None


def reaches_aws(subnet_id: str, public_address: bool) -> bool:
    """Whether an instance there can call EC2 and pull images."""
    route = default_route(subnet_id)
    if route and (route.nat_gateway.state == "available" if route.nat_gateway else public_address or not route.gateway):
        return True
    vpc = subnet(subnet_id).vpc_id
    services = {e.service_name.partition(f"{REGION}.")[2] for e in backend.vpc_end_points.values() if e.vpc_id == vpc}
    return services >= {"ec2", "ecr.api", "ecr.dkr", "s3"}


def _covers(rule: Any, port: int) -> bool:
    return bool(rule.ip_protocol == "-1" or (rule.ip_protocol == "tcp" and rule.from_port <= port <= rule.to_port))


def admits(targets: list[str], port: int, sources: list[str], address: str) -> bool:
    """Whether a member of the source groups, at this address, can open this port on the targets."""
    inward = [rule for group in filter(None, map(security_group, targets)) for rule in group.ingress_rules]
    outward = [rule for group in filter(None, map(security_group, sources)) for rule in group.egress_rules]
    return any(_covers(rule, port) for rule in outward) and any(
        rule.source_group.get("GroupId") in sources
        or ("CidrIp" in rule.ip_range and ip_address(address) in ip_network(rule.ip_range["CidrIp"], strict=False))
        for rule in inward
        if _covers(rule, port)
    )


@operation
def create_security_group(request: Json) -> None:
    allowed = "._-:/()#,@[]+=&;{}!$* "
    if not all(c.isascii() and (c.isalnum() or c in allowed) for c in request["Description"]):
        raise AwsError("InvalidParameterValue", "Invalid security group description.")


def _describe_rules(rules: list[Any], request: Json) -> Json:
    """moto changes a rule's description only if its peer is an address range."""
    for asked in request["IpPermissions"]:
        ports = (asked.get("FromPort"), asked.get("ToPort"))
        alike = (r for r in rules if r.ip_protocol == asked["IpProtocol"])
        peers = [r.ip_range or r.source_group for r in alike if ports in ((r.from_port, r.to_port), (None, None))]
        for wanted in (peer for key in ("IpRanges", "Ipv6Ranges", "UserIdGroupPairs") for peer in asked.get(key, [])):
            for peer in peers:
                if all(peer.get(key) == wanted.get(key) for key in ("CidrIp", "CidrIpv6", "GroupId")):
                    peer["Description"] = wanted.get("Description")
    return {"Return": True}


@operation
def update_security_group_rule_descriptions_ingress(request: Json) -> Json:
    return _describe_rules(security_group(request["GroupId"]).ingress_rules, request)


@operation
def update_security_group_rule_descriptions_egress(request: Json) -> Json:
    return _describe_rules(security_group(request["GroupId"]).egress_rules, request)
