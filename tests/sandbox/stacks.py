"""Where MiniStack's CloudFormation reads a list parameter differently from AWS's."""

from typing import Any

from ministack.services import cloudformation
from ministack.services.cloudformation import changesets, engine, handlers, stacks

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


engine._rule_param_value = _empty_list_has_one_member
for module in (changesets, engine, handlers, stacks):
    module._evaluate_conditions = _conditions_with_joins
