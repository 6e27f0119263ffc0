"""The inputs and the output of a language model's program. One run reads a piece of a text."""

from typing import NamedTuple

from intone.core import dims
from intone.model.summary import Summary

INPUTS = (
    "ids",  # [tokens]
    "positions",  # [tokens], of those in the text
    "wanted",  # [outputs], the tokens of the piece that get logits
)
OUTPUT = "logits"  # [outputs, vocabulary]
LOGIT_BITS = 16  # of fraction


class Signature(NamedTuple):
    vocabulary: int
    context: int
    piece: int  # the most tokens of a run

    @staticmethod
    def of(summary: Summary) -> "Signature":
        ids, positions, _ = summary.inputs.values()
        return Signature(ids.most + 1, positions.most + 1, dims.most(ids.shape[0]))


def fits_signature(summary: Summary) -> bool:
    if tuple(summary.inputs) != INPUTS or tuple(summary.outputs) != (OUTPUT,):
        return False
    (vocabulary, _, piece), logits = Signature.of(summary), summary.outputs[OUTPUT]
    tokens, outputs = dims.symbol("tokens", piece), dims.symbol("outputs", piece)
    inputs = list(summary.inputs.values())
    return (
        [x.shape for x in (*inputs, logits)] == [(tokens,), (tokens,), (outputs,), (outputs, vocabulary)]
        and not any(x.least for x in inputs)
        and inputs[2].most == piece - 1
        and logits.dtype == "int32"
        and not summary.guards
    )
