"""Non-maximum suppression, for reals and for integers alike."""

import numpy as np

from intone.core.channels import Array


def suppress(
    boxes: Array, scores: Array, is_eligible: Array, count: int, overlap: tuple[float, int]
) -> Array:
    """Rows of (image, class, box, 1) for up to `count` boxes of each image and class, then rows of zeros.

    A box is two opposite corners. It is removed by a better one, if their intersection over their union is
    more than the fraction `overlap`. Of equal scores, the first is the better.
    """
    rows, found = np.zeros((scores[..., 0].size * count, 4), np.int64), 0
    for image, kind in np.ndindex(scores.shape[:2]):
        corners, score = boxes[image].reshape(-1, 2, 2), scores[image, kind]
        low, high = corners.min(1), corners.max(1)
        areas, left = (high - low).prod(1), len(score) - 1 - np.argsort(score[::-1], kind="stable")[::-1]
        left, last = left[is_eligible[image, kind, left]], found + count
        while len(left) and found < last:
            best, left = left[0], left[1:]
            shared = np.maximum(
                np.minimum(high[best], high[left]) - np.maximum(low[best], low[left]), 0
            ).prod(1)
            left = left[shared * overlap[1] <= overlap[0] * (areas[best] + areas[left] - shared)]
            rows[found], found = (image, kind, best, 1), found + 1
    return rows
