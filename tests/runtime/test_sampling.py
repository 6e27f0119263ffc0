"""The sampler, against the steps of docs/language-models.md and against softmax."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from intone import IntoneError
from intone.core.exp2 import exp2
from intone.runtime.sampling import Sampler

ONE = 65536


def split_mix(state):
    while True:
        x = state = (state + 0x9E3779B97F4A7C15) % 2**64
        x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) % 2**64
        x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) % 2**64
        yield x ^ (x >> 31)


def as_documented(logits, t, k, p, number):
    """In Python's integers."""
    if t == 0:
        return logits.index(max(logits))
    least = sorted(logits, reverse=True)[: k or None][-1]
    distances = {i: min(max(logits) - x, 17 * t) for i, x in enumerate(logits) if x >= least}
    weights = {i: int(exp2(np.int64(d * (6196328019 // t) >> 16))) for i, d in distances.items()}

    def weight_from(logit):
        return sum(weight for i, weight in weights.items() if logits[i] >= logit)

    least = max(logits[i] for i in weights if weight_from(logits[i]) * ONE >= p * sum(weights.values()))
    kept = [weights.get(i, 0) * (x >= least) for i, x in enumerate(logits)]
    return next(i for i, total in enumerate(itertools.accumulate(kept)) if total > number % sum(kept))


def draws(logits, count, temperature=1, top_k=0, top_p=1, seed=0):
    sample = Sampler(temperature, top_k, top_p, seed)
    codes = np.round(np.multiply(logits, ONE)).astype(np.int32)
    return [sample(codes) for _ in range(count)]


def test_the_numbers_are_those_of_split_mix_64():
    known = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # for the seed 0
    assert list(itertools.islice(split_mix(0), 3)) == known
    assert draws([0] * 1000, 3) == [x % (1000 << 23) >> 23 for x in known]


@given(
    st.lists(
        st.integers(-4, 4).map(lambda x: x * ONE // 2)
        | st.integers(-(2**18), 2**18)
        | st.integers(-(2**31), 2**31 - 1),
        min_size=1,
        max_size=20,
    ),
    st.sampled_from([0, 1, ONE, 1000 * ONE]) | st.integers(1, 4 * ONE),
    st.integers(0, 22),
    st.just(ONE) | st.integers(0, ONE),
    st.integers(0, 2**64 - 1),
)
def test_it_takes_the_documented_steps(logits, t, k, p, seed):
    sample = Sampler(t / ONE, k, p / ONE, seed)
    for number in itertools.islice(split_mix(seed), 8):
        assert sample(np.array(logits, np.int32)) == as_documented(logits, t, k, p, number)


def test_a_seed_names_these_tokens_for_ever():
    logits = [(i * 37 % 101) / 16 for i in range(100)]
    assert draws(logits, 12, 0.8, 40, 0.95, 1) == [79, 60, 90, 49, 84, 32, 76, 30, 90, 24, 60, 46]
    assert draws(logits, 12, 0.8, 40, 0.95, 2) != draws(logits, 12, 0.8, 40, 0.95, 1)


@pytest.mark.parametrize("temperature", [0.4, 1, 30])
def test_tokens_come_as_often_as_softmax_says(temperature):
    logits, count = np.array([2, -1, 0.5, 1.75, -3, 0, -900]), 20_000
    expected = np.exp(logits / temperature) / np.exp(logits / temperature).sum() * count
    seen = np.bincount(draws(logits, count, temperature), minlength=len(logits))
    assert (np.abs(seen - expected) <= 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, {0, 1, 2, 3, 4}),
        ({"temperature": 0}, {1}),
        ({"top_k": 1}, {1}),
        ({"top_k": 2}, {1, 4}),
        ({"top_k": 3}, {0, 1, 3, 4}),  # equals stay together
        ({"top_k": 99}, {0, 1, 2, 3, 4}),
        ({"top_p": 0}, {1}),
        ({"top_p": 0.39}, {1}),
        ({"top_p": 0.41}, {1, 4}),
        ({"top_p": 0.66}, {0, 1, 3, 4}),
        ({"top_k": 2, "top_p": 0.6}, {1}),  # of what top-k left
        ({"temperature": 0.5, "top_p": 0.55}, {1}),  # after the temperature
    ],
)
def test_what_each_limit_keeps(settings, kept):
    assert set(draws(np.log([0.15, 0.4, 0.05, 0.15, 0.25]), 300, **settings)) == kept


def test_the_first_of_equal_logits_wins_at_temperature_0():
    assert draws([1, 3, 3], 5, 0) == [1] * 5


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        *(("temperature", x) for x in (-0.1, 1001, float("nan"), float("inf"), "1", None, 10**400)),
        *(("top_k", x) for x in (-1, 1.5, True, 2**31)),
        *(("top_p", x) for x in (-0.1, 1.1, 90)),
        *(("seed", x) for x in (-1, 2**64, 0.5, None)),
    ],
    ids=lambda x: str(x)[:12],
)
def test_a_bad_setting_is_refused_by_name(name, bad):
    with pytest.raises(IntoneError, match=f"{name} cannot be"):
        draws([0], 1, **{name: bad})
