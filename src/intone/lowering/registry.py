"""The table of rules, and how a rule gets at its node's inputs."""

from collections.abc import Callable, Sequence

from intone.graph import AnyNode
from intone.graph.ops import Op
from intone.lowering.builder import Builder, Quantized

Rule = Callable[..., Quantized]
RULES: dict[type, Rule] = {}


def lowers(*operators: type[Op]) -> Callable[[Rule], Rule]:
    """A rule takes the builder, the node and the node's variable inputs."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


def rule_for(op: Op) -> Rule:
    """Its own, or that of the nearest kind of which it is one."""
    return next(RULES[kind] for kind in type(op).__mro__ if kind in RULES)


def by_position(node: AnyNode, variables: Sequence[Quantized]) -> list[Quantized | None]:
    """One entry for each of a node's inputs, and None for a constant."""
    remaining = iter(variables)
    return [next(remaining) if x.data is None else None for x in node.inputs]


def operands(build: Builder, node: AnyNode, variables: Sequence[Quantized]) -> list[Quantized]:
    """All of a node's inputs, its constants quantized."""
    pairs = zip(by_position(node, variables), node.inputs, strict=True)
    return [given or build.constant(x) for given, x in pairs]
