import numpy as np

from intone.core.encoding import Encoding


def test_encode_is_quantize_linear(net):
    y = net.Cast(net.QuantizeLinear(net.input([2001]), np.float32(0.5), np.uint8(101)), to=1)
    net.save(y)
    x = np.arange(-1000, 1001, dtype=np.float32) / 4  # with every tie, and beyond both ends
    np.testing.assert_array_equal(Encoding(0.5, 101).encode(x, 0, 255), net.run({"x": x})[y])


def test_a_fractional_zero_point_is_added_before_rounding():
    assert Encoding(2.0, 0.5).encode(np.array([-1.0, 1.0, -np.inf, np.inf]), 0, 1).tolist() == [0, 1, 0, 1]
