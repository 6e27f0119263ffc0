"""The inputs and the output of a language model's program. One run reads a piece of a text."""

from typing import NamedTuple

from intone.core import dims
from intone.ir import Program
from intone.ir.value import require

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
    def of(program: Program) -> "Signature":
        ids, positions, _ = program.inputs.values()
        return Signature(ids.range.most + 1, positions.range.most + 1, dims.most(ids.shape[0]))


def check_signature(program: Program) -> None:
    problem = "its program is not that of a language model"
    require(tuple(program.inputs) == INPUTS and tuple(program.outputs) == (OUTPUT,), problem)
    (vocabulary, _, piece), logits = Signature.of(program), program.outputs[OUTPUT]
    tokens, outputs = dims.symbol("tokens", piece), dims.symbol("outputs", piece)
    shapes = [x.shape for x in (*program.inputs.values(), logits)]
    require(shapes == [(tokens,), (tokens,), (outputs,), (outputs, vocabulary)], problem)
    ranges = [x.range for x in program.inputs.values()]
    require(not any(x.least for x in ranges) and ranges[2].most == piece - 1, problem)
    require(logits.dtype == "int32" and not program.guards, problem)
