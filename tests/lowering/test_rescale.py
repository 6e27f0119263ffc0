import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from intone.core.encoding import Encoding
from intone.ir import Interval, Value
from intone.lowering.rescale import Rescaling

from support.programs import variable


@given(st.floats(-40, 12), st.floats(-1e6, 1e6), st.floats(0, 255), st.integers(4, 40))
def test_each_mode_stays_within_its_error(exponent, source_zero, target_zero, bits):
    source, target, own = (
        Encoding(2**exponent, source_zero),
        Encoding(1.0, target_zero),
        Interval(-(2**bits), 2**bits),
    )
    rescaling = Rescaling.between(own, source, target, 0, 255)
    near = source_zero + (np.linspace(-3, 258, 500) - target_zero) / 2**exponent
    x = np.clip(np.r_[near, own.least, own.most], own.least, own.most).astype(np.int64)
    exact = np.clip((x - source_zero) * 2**exponent + target_zero, 0, 255)
    for op, slack in ((rescaling.wide(), 1e-3), (rescaling.narrow(own), 0.25 * max(1, 2**exponent))):
        if op:
            Value(op, variable("x", x.shape, own.least, own.most))
            assert np.abs(op.evaluate([x], x.shape) - exact).max() <= 0.5 + slack


def test_narrow_fits_32_bits_or_gives_way():
    own = Interval(-(2**30), 2**30)
    usual = Rescaling.between(own, Encoding(1 / 777), Encoding(1.0), 0, 255).narrow(own)
    assert all(stage.fits("int32") for stage in usual.stage_bounds(own).values())
    assert Rescaling.between(own, Encoding(1 / 777_777), Encoding(1.0), 0, 255).narrow(own) is None
