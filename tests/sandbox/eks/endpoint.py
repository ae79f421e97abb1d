"""Whether a function's packets would reach a cluster's endpoint. On loopback they all do, so its token is refused."""

from ipaddress import ip_address, ip_network

from ministack.services import lambda_svc

from ..ec2 import network
from ..world import Json
from .state import Cluster


def reachable(cluster: Cluster, role: Json) -> bool:
    configs = (function["config"] for function in lambda_svc._functions.values())
    function = next((config for config in configs if config["Role"] == role["Arn"]), None)
    if not function:
        return True
    endpoint, attached = cluster.view["resourcesVpcConfig"], function.get("VpcConfig") or {}
    subnets = [network.subnet(subnet) for subnet in attached.get("SubnetIds", [])]
    allowed = endpoint["publicAccessCidrs"] if endpoint["endpointPublicAccess"] else []
    if not subnets:
        return "0.0.0.0/0" in allowed
    # Inside the VPC, the endpoint's name resolves to its private addresses.
    if endpoint["endpointPrivateAccess"] and subnets[0].vpc_id == endpoint["vpcId"]:
        control_plane = [cluster.security_group, *endpoint["securityGroupIds"]]
        return all(network.admits(control_plane, 443, attached["SecurityGroupIds"], str(s.cidr[4])) for s in subnets)
    addresses = [network.nat_address(subnet.id) for subnet in subnets]
    return all(a and any(ip_address(a) in ip_network(cidr) for cidr in allowed) for a in addresses)
