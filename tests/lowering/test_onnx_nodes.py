"""The node tests of the `onnx` package, for every operator that has a reader.

The inputs that intone needs as constants become initializers. Each case is quantized in 16 bits.
"""

import fnmatch
import tomllib
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import intone
import intone.importers.onnx.operators  # registers them
from intone.importers.onnx.node import IMPORTERS
from intone.importers.onnx.runtime import float_session

LISTS = tomllib.loads(Path(__file__).with_name("left_out.toml").read_text())
LEFT_OUT = LISTS["cases"]
OPERATORS = sorted(
    op for domain, op in IMPORTERS if not domain and onnx.defs.has(op) and "Sequence" not in op
)
OPERATORS.remove("Scatter")  # ONNX's evaluator lacks this old name of ScatterElements
TYPES = ("float16", "float32", "float64", "bool", "uint8", "int8", "uint16", "int16", "int32", "int64")
# Of these, every input is a variable. Of the others only the first is, unless VARIABLES says otherwise.
ALL_VARIABLE = """Add Sub Mul Div Mod Sum Mean Max Min And Or Xor Equal Less Greater LessOrEqual
GreaterOrEqual Where Concat MatMul Gather GatherElements GatherND Attention Scan""".split()  # noqa: SIM905
VARIABLES = {"NonMaxSuppression": (0, 1), "Loop": (2,), "LSTM": (0, 5, 6), "GRU": (0, 5), "RNN": (0, 5)}
VARIABLES |= dict.fromkeys(("ScatterND", "ScatterElements", "TensorScatter", "DeformConv"), (0, 1, 2))
VARIABLES |= dict.fromkeys(
    ("GridSample", "RoiAlign", "MaxUnpool", "ReverseSequence", "SwiGLU", "GeGLU"), (0, 1)
)
# Of the largest result. Inside a program the coarsest encoding has 15 bits.
TOLERANCE = 2.0**-11


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in load_model_tests(kind="node") if len(case.model.graph.node) == 1]


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def has_codes(case):
    """Whether its variables and results are tensors of a type that a port takes, not empty, and finite."""
    feed, _, expected = split(case)
    return all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.name in TYPES and x.size and np.isfinite(x).all()
        for x in (*feed.values(), *expected)
    )


def split(case):
    """The variables, the constants and the results."""
    (node,), (inputs, outputs) = case.model.graph.node, map(arrays, case.data_sets[0])
    given = dict(zip((x.name for x in case.model.graph.input), inputs, strict=True))
    positions = range(len(node.input)) if node.op_type in ALL_VARIABLE else VARIABLES.get(node.op_type, (0,))
    names = {name for position, name in enumerate(node.input) if position in positions}
    return (
        {k: x for k, x in given.items() if k in names},
        {k: x for k, x in given.items() if k not in names},
        outputs,
    )


def quantized(case, path):
    (feed, constants, _), proto = split(case), onnx.ModelProto()
    proto.CopyFrom(case.model)
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()
    )
    for opset in proto.opset_import:  # a case has the oldest opset that defines its operator so
        opset.version = max(opset.version, 7)
    onnx.save(proto, path)
    return intone.quantize(path, [feed], weight_bits=16, activation_bits=16)


def check(case, path):
    """A result may err by what encoding the inputs causes, and by the tolerance."""
    (feed, constants, expected), model = split(case), quantized(case, path)
    codes = model.encode(feed)
    seen = {
        x.name: x.encoding.decode(codes[x.name]).astype(x.dtype).reshape(np.shape(feed[x.name]))
        for x in model.inputs
        if x.is_real
    }
    with np.errstate(all="ignore"):
        ideal = ReferenceEvaluator(case.model).run(None, constants | feed | seen) if seen else expected
    if case.name.removeprefix("test_") in LISTS["disputed"]:
        session = float_session(path, case.name, 1)
        expected, ideal = session.run(None, feed), session.run(None, feed | seen)
    results = intone.Session(model, backend="reference").run(feed).values()
    for port, got, want, near in zip(model.outputs[: len(results)], results, expected, ideal, strict=True):
        want = want if np.shape(near) == want.shape else near  # encoding tipped a box over a threshold
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        error, allowed = (np.abs(np.asarray(x, float) - want) for x in (got, near))
        if port.is_real:
            relative = TOLERANCE + 2 * float(np.finfo(np.result_type(want.dtype).type).eps) + 2**-22
            allowed = allowed + relative * float(np.abs(want).max())
        assert (error <= allowed).all(), f"errs by {error.max():.3g}, where {np.max(allowed):.3g} is allowed"


def is_left_out(case):
    return any(fnmatch.fnmatch(case.name, f"test_{name}") for own in LEFT_OUT for name in own["names"])


@pytest.mark.parametrize("operator", OPERATORS)
def test_operator(operator, cases, tmp_path):
    own = [case for case in cases if case.model.graph.node[0].op_type == operator]
    failures = []
    for case in filter(has_codes, own):
        try:
            if is_left_out(case):
                with pytest.raises(intone.IntoneError):
                    quantized(case, tmp_path / "model.onnx")
            else:
                check(case, tmp_path / "model.onnx")
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{case.name}: {type(error).__name__} {error}")
    assert own
    assert not failures, "\n".join(failures)


def test_each_name_that_is_left_out_is_a_case(cases):
    names = [case.name for case in cases]
    assert not [x for own in LEFT_OUT for x in own["names"] if not fnmatch.filter(names, f"test_{x}")]
