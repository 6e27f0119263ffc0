import numpy as np
import pytest

from intone.core.bits import pack_bits


@pytest.mark.parametrize("bits", range(1, 17))
def test_each_row_is_one_little_endian_number(bits):
    rows = np.random.default_rng(bits).integers(1 << bits, size=(7, 3)).T
    for row, packed in zip(rows.tolist(), pack_bits(rows, bits), strict=True):
        number = sum(field << bits * index for index, field in enumerate(row))
        assert packed.tobytes() == number.to_bytes(-(-7 * bits // 8), "little")
