import itertools

from hypothesis import given
from hypothesis import strategies as st

from intone.codegen.memory import Lifetime, place

BUFFERS = st.lists(
    st.tuples(st.integers(1, 2000), st.integers(0, 6), st.integers(0, 3), st.integers(1, 2500)), max_size=12
)


@given(BUFFERS)
def test_buffers_overlap_only_as_far_as_their_leads_allow(drawn):
    buffers = {i: Lifetime(size, first, first + 1 + span) for i, (size, first, span, _) in enumerate(drawn)}
    leads = {(y, x): drawn[y][3] for y, x in itertools.permutations(buffers, 2)}
    offsets, total = place(buffers, leads)
    assert all(0 <= offsets[i] <= total - life.size for i, life in buffers.items())
    for pair in itertools.combinations(buffers, 2):
        lower, upper = sorted(pair, key=offsets.get)
        y, x, distance = buffers[lower], buffers[upper], offsets[upper] - offsets[lower]
        if x.first <= y.last and y.first <= x.last and distance < y.size:
            assert x.last == y.first
            assert distance >= leads[lower, upper]
