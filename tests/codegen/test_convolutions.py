"""Each way to convolve, at every remainder and at the ends of what makes it exact."""

import numpy as np
import pytest

from intone.codegen import TARGETS, emit
from intone.core.dims import symbol
from intone.ir import Value, ops

from support.programs import model_of, variable, window
from support.targets import EMULATED, check, convolutions, every_target, with_emulated


def kinds(model, target="avx2"):
    return {call.kind.split()[1] for call in emit(model.program, TARGETS[target]).calls}


@every_target
@pytest.mark.parametrize("family", ["winograd", "line_buffer", "depthwise"])
@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
def test_every_kind_of_shape(family, is_open, target):
    check(convolutions(family, is_open), target, threads=3)


def test_those_shapes_take_the_kernels_that_they_are_meant_for():
    source = {
        name: emit(convolutions(name).program, TARGETS["avx2"]).source for name in ("winograd", "line_buffer")
    }
    assert kinds(convolutions("winograd")) == {"winograd2x2", "winograd2x4", "winograd4x2", "winograd4x4"}
    assert "_transform_weights(" in source["winograd"] and "= half ? upper_bytes" in source["winograd"]
    assert "_im2col(" not in source["line_buffer"] and "MAX(first - at, 0)" in source["line_buffer"]
    assert kinds(convolutions("depthwise")) == {"int16"}
    assert kinds(convolutions("depthwise"), "avx512-vnni") == {"int16", "int8"}


@with_emulated
@pytest.mark.parametrize("target", EMULATED)
@pytest.mark.parametrize(
    ("codes", "weight", "depth", "kind"),
    [
        ((0, 255), 127, 115, "winograd4x4"),  # the sums fit 26 bits
        ((0, 255), 127, 116, "winograd2x4"),
        ((-327, 327), 127, 64, "winograd4x4"),  # the transformed inputs fit 16
        ((-328, 328), 127, 64, "winograd2x4"),
        ((0, 255), -227, 32, "winograd4x4"),  # and so do the transformed weights
        ((0, 255), -228, 32, "winograd2x4"),
    ],
)
def test_winograd_never_wraps(target, codes, weight, depth, kind):
    x = variable("x", [1, 16, 16, depth], *codes)
    conv = ops.Conv(window([3, 3], pad=1), np.array([0]))
    model = model_of(Value(conv, x, ops.constant(np.full((32, 3, 3, depth), weight))))
    assert kinds(model) == {kind}
    # These signs follow a row of the inputs' transform, which then reaches its greatest value.
    signs = np.resize([1, 1, -1, -1], 16)
    worst = np.where(np.multiply.outer(signs, signs) > 0, *codes)[None, :, :, None].repeat(depth, 3)
    check(model, target, more=[{"x": np.roll(worst, shift, (1, 2))} for shift in range(2)])


@with_emulated
def test_an_odd_run_of_terms_keeps_the_pairs_that_cannot_saturate():
    weights = np.resize([120, -120, -120, 120], (8, 28))[:, :27].reshape(8, 3, 3, 3)
    x = variable("x", [symbol("n", 2), 9, 9, 3])
    model = model_of(Value(ops.Conv(window([3, 3], 2, pad=1), np.array([7])), x, ops.constant(weights)))
    assert kinds(model) == {"int8"}
    check(model, "avx2-emulated")


@every_target
def test_a_small_picture_takes_a_gemm_where_a_large_one_takes_winograd(target):
    x = variable("x", [1, symbol("height", 12), symbol("width", 12), 200])
    weights = ops.constant(np.random.default_rng(0).integers(-60, 60, (144, 3, 3, 200)))
    model = model_of(Value(ops.Conv(window([3, 3], pad=1), np.array([5])), x, weights))
    (call,) = emit(model.program, TARGETS["avx2"]).calls
    assert ("winograd" in call.kind, "winograd" in call.instead[1].kind) == (True, False)
    check(model, target, threads=2, more=[{"x": np.arange(400).reshape(1, 1, 2, 200).astype(np.uint8)}])
