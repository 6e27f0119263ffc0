import numpy as np
import pytest

from intone import Generator
from intone.runtime import runnable_targets

from support.sanitizers import run_sanitized
from support.wide_programs import CONTEXT, KINDS, wide_model

SEEDS = {"block_matmul": 6, "block_gather": 2, "normalize": 4, "attention": 6}


@pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind in KINDS for seed in range(SEEDS[kind])])
@pytest.mark.usefixtures("emulated_targets")
def test_every_target_gives_the_reference_in_any_pieces(kind, seed):
    model, rng = wide_model(kind, seed), np.random.default_rng(seed)
    reference = Generator(model, backend="reference")
    ids = rng.integers(reference.vocabulary, size=CONTEXT)
    expected = reference.feed_integer(ids)
    assert len(np.unique(expected)) > 4
    for target in runnable_targets():
        generator = Generator(model, 1 + seed % 3, target=target.name)
        generator.feed(ids[::-1])  # what a text leaves in the caches must not count
        generator.reset()
        pieces = np.split(ids, np.sort([1, 3, *rng.integers(CONTEXT, size=25)]))
        np.testing.assert_array_equal(
            np.vstack(list(map(generator.feed_integer, pieces))), expected, target.name
        )


@pytest.mark.linux
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", [0, -1])
def test_they_run_clean_under_the_sanitizers(kind, place, tmp_path):
    run_sanitized(wide_model(kind, 7 + place).program, runnable_targets()[place], tmp_path)
