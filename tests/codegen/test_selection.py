"""The kernels of top_k and nms, on inputs full of ties."""

import numpy as np
import pytest

from intone import Session
from intone.core.dims import symbol
from intone.ir import Value, interpret, ops

from support.programs import model_of, samples, variable


@pytest.mark.parametrize("target", [None, "portable"])
def test_ties_fall_as_in_the_reference(target):
    x, scores = variable("x", [symbol("n", 40), 300], -3, 3), variable("scores", [2, 3, 60], -4, 4)
    outputs = [Value(ops.TopK(count), x) for count in (1, 17, 300)]
    for index, limit in enumerate((3, 2**19)):
        boxes = variable(f"boxes{index}", [2, 60, 4], -limit, limit)
        outputs += [
            Value(ops.Nms(*numbers), boxes, scores) for numbers in ((60, -9, 2**19), (5, 2, 0), (9, 0, 2**20))
        ]
    model = model_of(*outputs)
    session = Session(model, 2, target=target)
    for codes in samples(model.program, 0):
        np.testing.assert_equal(session.run_integer(codes), interpret(model.program, codes))
