"""Where MiniStack's CloudFormation differs from AWS's: list parameters, and a function's VPC."""

from collections.abc import Callable
from typing import Any

from ministack.services import cloudformation, lambda_svc
from ministack.services.cloudformation import changesets, engine, handlers, provisioners, stacks

from .world import Json

_rule_value, _conditions = engine._rule_param_value, engine._evaluate_conditions


def outputs(stack: str) -> dict[str, str]:
    return {output["OutputKey"]: output["OutputValue"] for output in cloudformation._stacks[stack]["Outputs"]}


def _empty_list_has_one_member(name: str, definition: Json, parameters: Json) -> Any:
    value = _rule_value(name, definition, parameters)
    return [""] if value == [] else value


def _conditions_with_joins(template: Json, parameters: Json) -> Any:
    def joined(node: Any) -> Any:
        if isinstance(node, dict) and "Fn::Join" in node:
            return engine._resolve_refs(node, {}, parameters, {}, {}, "", "")
        if isinstance(node, dict):
            return {key: joined(value) for key, value in node.items()}
        return [joined(item) for item in node] if isinstance(node, list) else node

    return _conditions({"Conditions": joined(template.get("Conditions", {}))}, parameters)


def _keeping_vpc(provision: Callable[..., Any], position: int) -> Callable[..., Any]:
    """`position` is that of the function's new properties among the arguments."""

    def provision_in_vpc(*arguments: Any) -> Any:
        name, attributes = provision(*arguments)
        lambda_svc._functions[name]["config"]["VpcConfig"] = arguments[position].get("VpcConfig", {})
        return name, attributes

    return provision_in_vpc


_function = provisioners._RESOURCE_HANDLERS["AWS::Lambda::Function"]
_function.update(create=_keeping_vpc(_function["create"], 1), update=_keeping_vpc(_function["update"], 2))
engine._rule_param_value = _empty_list_has_one_member
for module in (changesets, engine, handlers, stacks):
    module._evaluate_conditions = _conditions_with_joins
