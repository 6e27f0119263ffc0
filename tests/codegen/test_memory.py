import itertools

from hypothesis import given
from hypothesis import strategies as st

from intone.codegen.memory import ALIGNMENT, Lifetime, place


@given(st.lists(st.tuples(st.integers(1, 500), st.integers(0, 9), st.integers(0, 4)), max_size=15))
def test_buffers_that_live_together_never_overlap(sizes):
    buffers = {i: Lifetime(size, first, first + span) for i, (size, first, span) in enumerate(sizes)}
    offsets, total = place(buffers)
    assert all(offsets[i] % ALIGNMENT == 0 and offsets[i] + life.size <= total for i, life in buffers.items())
    for (i, a), (j, b) in itertools.combinations(buffers.items(), 2):
        if a.first <= b.last and b.first <= a.last:
            assert offsets[i] + a.size <= offsets[j] or offsets[j] + b.size <= offsets[i]


def test_a_chain_needs_two_buffers():
    assert place({i: Lifetime(640, i, i + 1) for i in range(10)})[1] == 1280
