"""One error for all the nodes that cannot be compiled."""

import dataclasses
from collections.abc import Sequence

from intone.core import system
from intone.errors import IntoneError
from intone.importers.onnx.cut import cut_before
from intone.importers.onnx.model import OnnxModel
from intone.importers.onnx.node import STATED_NAME, STATED_OPERATOR, UNTRANSLATED
from intone.importers.onnx.walk import OWN_LAYOUT, Refusal

_MOST_NAMES_LISTED = 8


def as_stated(model: OnnxModel, refusals: Sequence[Refusal]) -> list[Refusal]:
    """Of a .tflite file, by its own operators and names, and one for each."""
    if not model.tflite:
        return list(refusals)
    notes, found = {node.name: node.metadata_props for node in model.model.graph}, dict[str, Refusal]()
    for x in refusals:
        name = notes.get(x.node, {}).get(STATED_NAME, x.node)
        operator = notes.get(x.node, {}).get(STATED_OPERATOR, x.operator)
        found.setdefault(name, dataclasses.replace(x, node=name, operator=operator))
    return list(found.values())


def explained(model: OnnxModel, refusals: Sequence[Refusal]) -> IntoneError:
    kinds: dict[tuple[str, str], list[str]] = {}
    for refusal in as_stated(model, refusals):
        if refusal.reason == OWN_LAYOUT:
            return IntoneError(
                f"{model.path} was saved by ONNX Runtime for one kind of processor ({refusal.operator}). "
                "Give the model that it came from, or save that again with graph_optimization_level = "
                "ORT_ENABLE_EXTENDED."
            )
        kinds.setdefault((refusal.operator, refusal.reason), []).append(f'"{refusal.node}"')
    lines = [f"{model.path} has nodes that cannot run in integers:"]
    for (operator, reason), names in kinds.items():
        more = f" and {len(names) - _MOST_NAMES_LISTED} more" if len(names) > _MOST_NAMES_LISTED else ""
        lines.append(f"  {operator}: {reason} ({', '.join(names[:_MOST_NAMES_LISTED])}{more})")
    advice = "Export the model without them."
    if cut := cut_before(model, {refusal.node for refusal in refusals}):
        tail = "" if UNTRANSLATED in model.model.opset_imports else " --tail tail.onnx"
        advice = f"Quantize up to them with --cut {system.quoted(','.join(cut))}{tail}, or export "
        advice += "the model without them."
    return IntoneError("\n".join([*lines, advice]))
