import itertools

import numpy as np

from intone.core import channels


def test_reshaped_agrees_with_reshaping_the_whole_tensor():
    shapes = [(24,), (2, 12), (12, 2), (2, 3, 4), (4, 3, 2), (1, 6, 4), (6, 1, 4), (3, 8)]
    for old, new, repeat in itertools.product(shapes, shapes, (1, 2)):
        for axis, size in enumerate(old):
            array = channels.along(np.arange(size) // repeat, axis, len(old))
            whole = channels.compact(np.broadcast_to(array, old).reshape(new))
            moved = channels.reshaped(array, old, new)
            if len(channels.long_axes(whole)) > 1:
                assert moved is None
            else:
                np.testing.assert_array_equal(moved, whole)
