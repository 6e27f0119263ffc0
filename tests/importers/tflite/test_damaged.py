"""A damaged .tflite file compiles, or gets an IntoneError.

For a longer run: INTONE_FUZZ_SEEDS=0:200 pytest tests/importers/tflite/test_damaged.py
"""

import contextlib
import os

import numpy as np
import pytest

pytest.importorskip("tflite_micro")

import intone
from intone import IntoneError

from support.tflite import schema
from support.tflite_models import STEPS, random_operator

SEEDS = range(*map(int, os.environ.get("INTONE_FUZZ_SEEDS", "0:1").split(":")))
INTEGERS = [0, 1, 1, 2, 3, 4, 7, -1, -2, 255, 70_000, 2**24, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.0, 1e-45, 1e-30, 1e-9, 1e-3, 1.0, 300.0, 1e9, 3e38, np.inf, np.nan]


def changed(m, numbers):
    """One entry replaced, dropped or added."""
    numbers, at = list(numbers), m.between(0, len(numbers))
    numbers[at : at + m.pick([1, 1, 1, 0])] = [m.pick(INTEGERS)] * m.pick([1, 1, 1, 0])
    return numbers


def damage_tensor(m):
    tensor = m.pick(m.graph.tensors)
    buffer = m.model.buffers[tensor.buffer]
    match m.between(0, 6):
        case 0:
            tensor.shape = changed(m, tensor.shape)
        case 1:
            tensor.type = m.pick([0, 2, 3, 4, 6, 7, 9, m.between(0, 20)])
        case 2:
            tensor.quantization, tensor.isVariable = m.pick([(None, False), (tensor.quantization, True)])
        case 3 | 4 if tensor.quantization:
            tensor.quantization.scale = np.full(len(tensor.quantization.scale), m.pick(REALS), np.float32)
        case 5 if tensor.quantization:
            tensor.quantization.zeroPoint = [m.pick(INTEGERS)]
        case _ if tensor.buffer and tensor.type == schema.TensorType.INT32:
            numbers = buffer.data.view(np.int32).copy()
            numbers[m.between(0, len(numbers) - 1) % max(len(numbers), 1) :][:1] = m.pick(INTEGERS)
            buffer.data = numbers.view(np.uint8)
        case _:
            tensor.buffer = m.between(0, len(m.model.buffers) - 1)


def damage_operator(m):
    operator, tensors = m.pick(m.graph.operators), range(-1, len(m.graph.tensors))
    options = vars(operator.builtinOptions) if operator.builtinOptions else {}
    match m.between(0, 6):
        case 0:
            at = m.between(0, len(operator.inputs))
            operator.inputs[at : at + 1] = [m.pick(tensors)] * m.pick([1, 1, 0])
        case 1:
            operator.outputs = m.pick([[], [*operator.outputs, m.tensor([1], m.dtype, 1.0)]])
        case 2:
            operator.builtinOptions, operator.builtinOptionsType = None, 0
        case 3:
            code = m.model.operatorCodes[operator.opcodeIndex]
            code.builtinCode = getattr(schema.BuiltinOperator, m.pick(list(STEPS)))
            code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        case _ if options:
            name = m.pick(list(options))
            if isinstance(options[name], float):
                options[name] = m.pick(REALS)
            elif isinstance(options[name], int):
                is_wide = any(part in name for part in ("stride", "Factor", "filter", "Mask", "axis", "Size"))
                options[name] = m.pick(INTEGERS) if is_wide else m.between(0, 1 + 4 * ("fused" in name))


def compiles(path, content):
    path.write_bytes(content)
    with contextlib.suppress(IntoneError):
        return bool(intone.quantize(path))
    return False


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", SEEDS)
def test_changed_records(seed, tmp_path):
    outcomes = set()
    for index, name in enumerate(list(STEPS) * 12):
        model, outputs = random_operator(
            name, STEPS[name][1][index // len(STEPS) % 2 - 1], 1000 * seed + index
        )
        for _ in range(model.pick([1, 1, 2])):
            model.pick([damage_tensor, damage_operator])(model)
        outcomes.add(compiles(tmp_path / "model.tflite", model.content(outputs)))
    assert outcomes == {False, True}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", SEEDS)
def test_changed_bytes(seed, tmp_path):
    outcomes = set()
    for name in STEPS:
        model, outputs = random_operator(name, "int8", seed)
        content = np.frombuffer(model.content(outputs), np.uint8)
        for _ in range(12):
            damaged, at = content.copy(), model.rng.integers(len(content), size=model.between(1, 3))
            damaged[at] = model.pick([0, 255, 128, damaged[at] ^ 1, model.between(0, 255)])
            outcomes.add(compiles(tmp_path / "model.tflite", damaged.tobytes()))
    assert outcomes == {False, True}


def test_a_file_cut_short_is_refused(tmp_path):
    model, outputs = random_operator("CONV_2D", "int8", 0)
    content = model.content(outputs)
    for kept in range(0, len(content) - 8, 5):  # the last bytes are a name's end and padding
        (tmp_path / "model.tflite").write_bytes(content[:kept])
        with pytest.raises(IntoneError, match=r"not a valid \.tflite file"):
            intone.quantize(tmp_path / "model.tflite")
