"""The decoding of the Whisper example, with a toy in place of the networks."""

import functools
import itertools
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

from support.machines import TESTS

decoding = SimpleNamespace(**runpy.run_path(TESTS.parent / "examples" / "whisper" / "decoding.py"))

SOUND = {"sound_keys0": np.full((1, 5, 2), 3, np.float32), "sound_values0": np.zeros((1, 5, 2), np.float32)}


def counter(inputs):
    """Likes the sum of the sound and of all tokens so far best, then the numbers after it, modulo 10.

    It knows the earlier tokens only from the cache.
    """
    token, position = inputs["token"].item(), inputs["position"].item()
    keys, values = inputs["cache_keys0"][0, :position], inputs["cache_values0"][0, :position]
    assert values[:, 1].tolist() == list(range(position))
    total = inputs["sound_keys0"].max() + keys[:, 0].sum() + token
    return {
        "logits": -((np.arange(10.0) - total) % 10)[None],
        "new_keys0": np.full((1, 1, 2), token),
        "new_values0": np.full((1, 1, 2), position),
    }


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [6, 2, 4, 8, 6, 2]),
        ({"positions": 3}, [6]),
        ({"end": 8}, [6, 2, 4]),
        ({"end": 6}, []),
        ({"end": 4, "prompt": [1, 4]}, [8, 6, 2]),
        ({"suppressed": [2, 3]}, [6, 4, 6, 4, 6, 4]),
        ({"suppressed_first": [6]}, [7, 3, 6, 2, 4, 8]),
        ({"suppressed_first": [6], "end": 6}, [7, 3]),
    ],
)
def test_greedy_decoding_follows_the_rules(changes, expected):
    rules = {"prompt": [1, 2], "end": 0, "suppressed": [], "suppressed_first": [], "positions": 8}
    assert decoding.greedy(counter, SOUND, decoding.Rules(**rules | changes)) == expected


@pytest.mark.parametrize(
    ("reference", "text", "rate"),
    [
        ("Well, I wouldn't start here.", " well I wouldn't -- start 'here'", 0),
        ("we'll start", "well start", 1 / 2),
        ("the cat sat on the mat", "cat sat in the red mat", 3 / 6),
        ("Grüße aus Köln", "GRÜSSE aus Koln", 1 / 3),
        ("", "", 0),
    ],
)
def test_the_word_error_rate_ignores_case_and_punctuation(reference, text, rate):
    assert decoding.word_error_rate(reference, text) == rate


def test_the_word_error_rate_counts_the_fewest_edits():
    @functools.cache
    def edits(a, b):
        if not a or not b:
            return len(a + b)
        return min(edits(a[1:], b[1:]) + (a[0] != b[0]), edits(a[1:], b) + 1, edits(a, b[1:]) + 1)

    texts = [x for length in range(5) for x in itertools.product("ab", repeat=length)]
    for a, b in itertools.product(texts, texts):
        assert decoding.word_error_rate(" ".join(a), " ".join(b)) == edits(a, b) / max(len(a), 1)
