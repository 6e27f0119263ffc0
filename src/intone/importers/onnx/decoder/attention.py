"""Attention, from how its part of a graph answers to chosen queries, keys and values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from intone.core.channels import Array
from intone.graph.decoder import Attention, Linear, Norm
from intone.importers.onnx.decoder.flow import Product, norm_in, operators
from intone.importers.onnx.decoder.part import Parts, agree
from intone.importers.onnx.decoder.ports import UnfitError, heads_of

LONGEST = 1 << 17  # no window past it is looked for
_FAR = 2048  # how far to look for a window that is a table, and so no number
_STEPS = 4
_TOLERANCE = 2e-4
_DRIFT = 1e-6  # radians a position, since float32 holds the angles


def read_attention(parts: Parts, depth: int, norm: Norm, longest: int | None) -> Attention:
    """`depth` is that of its queries, keys and values."""
    probe = _Probe(parts, depth)
    norms = [probe.head_norm(x) for x in (probe.query, probe.key)]
    if (norms[0] is None) != (norms[1] is None):
        raise UnfitError("only one of its queries and its keys has a norm for each head")
    order = probe.pair_halves()
    query_norm, key_norm = (x and Norm(x.gain[order], x.epsilon) for x in norms)
    frequencies, growth = probe.rotation(key_norm)
    query, key, value = map(probe.linear, (probe.query, probe.key, probe.value))
    layers = query, key, value, probe.output.linear
    attention = Attention(norm, *layers, probe.size, 1.0, frequencies, query_norm, key_norm)
    attention = replace(attention, scale=growth * probe.scale(attention))
    attention = replace(attention, window=probe.window(attention, growth, longest))
    probe.check(attention)
    return attention


class _Probe:
    """A channel is a place among the results of all the products, laid end to end."""

    def __init__(self, parts: Parts, depth: int) -> None:
        self._flow, self._products = parts.flow, parts.flow.products[depth]
        self._pasts, outputs = self._flow.pasts_at(depth), self._flow.products[depth + 1]
        if len(self._pasts) != 2 or len(outputs) != 1 or len(self._products) not in (1, 3):
            raise UnfitError("it does not start with attention alone, to its own past keys and values")
        (self.output,), (self._heads, self.size) = outputs, heads_of(self._pasts[0])
        self._starts = np.cumsum([0, *(x.outputs for x in self._products)])
        self._part = parts(self.output.source, *(self._flow.presents[x] for x in self._pasts))
        self._order = np.arange(self.size)  # of the channels of a head of keys
        self.query, self.key, self.value = self._roles()

    def _run(self, channels: Array, seen: int = 0, pasts: Sequence[Array] = ()) -> list[Array]:
        """What the output layer reads, and the present keys and values."""
        results = zip((x.result for x in self._products), np.split(channels, self._starts[1:-1]), strict=True)
        return self._part(dict([*results, *zip(self._pasts, pasts, strict=False)]), seen)

    def _ones(self, *channels: Array) -> Array:
        return np.isin(np.arange(self._starts[-1]), np.concatenate(channels)).astype(np.float32)

    def _roles(self) -> list[Array]:
        shared, total = self._heads * self.size, int(self._starts[-1])
        if total % shared or total < 3 * shared or heads_of(self._pasts[1]) != (self._heads, self.size):
            raise UnfitError("its queries, keys and values do not have heads of one size")
        is_fused = len(self._products) == 1
        thirds = np.split(np.arange(total), [-2 * shared, -shared] if is_fused else self._starts[1:-1])
        reached = {tuple(bool(y.any()) for y in self._run(self._ones(x))[1:]): x for x in thirds}
        roles = [reached.get(x, np.arange(0)) for x in ((False, False), (True, False), (False, True))]
        if list(map(len, roles)) != [total - 2 * shared, shared, shared]:
            raise UnfitError("its queries, keys and values do not each come from one run of channels")
        return roles

    def _product(self, channels: Array) -> tuple[Product, Array]:
        """That which gives them, and their rows in it."""
        place = int(np.searchsorted(self._starts, channels[0], "right")) - 1
        return self._products[place], channels - self._starts[place]

    def linear(self, channels: Array) -> Linear:
        product, rows = self._product(channels)
        whole = product.linear
        if np.array_equal(rows, np.arange(product.outputs)):
            return whole
        return Linear(whole.weight[rows], None if whole.bias is None else whole.bias[rows])

    def head_norm(self, channels: Array) -> Norm | None:
        found = norm_in(self._flow.after(self._product(channels)[0].result), self.size)
        return Norm(found.gain, found.epsilon) if found and len(self._products) > 1 else None

    def _last_key(self, presents: Sequence[Array]) -> Array:
        return np.asarray(presents[1][0, 0, -1, self._order], np.float64)

    def pair_halves(self) -> Array:
        """Where neighbouring channels turn together, reorders each head so that its halves do."""
        if self.size > 2 and self._last_key(self._run(self._ones(self.key[:1]), seen=1))[1]:
            self._order = np.concatenate([self._order[::2], self._order[1::2]])
        self.query, self.key = (
            x.reshape(-1, self.size)[:, self._order].ravel() for x in (self.query, self.key)
        )
        return self._order

    def rotation(self, norm: Norm | None) -> tuple[Array | None, float]:
        """Its frequencies, and the factor by which it makes a key grow."""
        half = self.size // 2
        channels = self._ones(self.key[:half])
        before = norm(channels[self.key[: self.size]]) if norm else channels[self.key[: self.size]]
        after = self._last_key(self._run(channels, seen=1))
        cos, sin = np.sign(before[:half]) * after[: 2 * half].reshape(2, half)
        growth = float(np.linalg.norm(after) / np.linalg.norm(before))
        return np.arctan2(sin, cos) if sin.any() and not self.size % 2 else None, growth

    def scale(self, attention: Attention) -> float:
        """A past key of a known score competes with a key of zeros. Each has a channel of the values."""
        query = attention.positioned(np.ones((2, 1, self.size), np.float32), attention.query_norm)[1, 0]
        keys, values = np.zeros((2, 1, self._heads, 1, self.size), np.float32)
        keys[..., self._order], values[..., 0] = query / (query @ query) * self.size**0.5, 1
        shares = self._run(self._ones(self.query, self.value[1:2]), 1, (keys, values))[0].ravel()
        return float(np.log(float(shares[0] / shares[1])) / self.size**0.5)

    def window(self, attention: Attention, growth: float, longest: int | None) -> int | None:
        """With no query, a token has an equal share with all it sees. It stands past each number named."""
        named = max((x for x in self._part.whole_numbers() if x < (longest or LONGEST)), default=0)
        seen = min(max(named + 1, _FAR), longest - 1) if longest else named + 1
        results = self._run(self._ones(self.key, self.value), seen)
        far = replace(attention, frequencies=None if (x := attention.frequencies) is None else x * seen)
        key = far.positioned(np.ones((2, 1, self.size), np.float32), attention.key_norm)[1]
        if not agree(growth * key, self._last_key(results), _TOLERANCE + _DRIFT * seen):
            raise UnfitError(f"its keys do not turn by whole heads at a steady rate up to position {seen:,}")
        count = float(1 / results[0].flat[0])
        if not 1.5 < count < seen + 0.5:
            return None
        self._check_window(window := round(count), seen - 1)
        return window

    def _check_window(self, window: int, seen: int) -> None:
        """At another position, it must see just as many, and the latest."""
        keys, values = np.zeros((2, 1, self._heads, seen, self.size), np.float32)
        values[0, 0, seen + 1 - window :, 0] = 1
        before, own = self._run(self._ones(self.value[1:2]), seen, (keys, values))[0].flat[:2]
        if not np.allclose([before + own, own * window], 1, rtol=_TOLERANCE):
            raise UnfitError("its mask is neither causal nor a sliding window")

    def check(self, attention: Attention) -> None:
        channels = np.random.default_rng(0).normal(0, 1.5, (_STEPS, self._starts[-1])).astype(np.float32)
        mixed, pasts = [], list[Array]()
        for seen, row in enumerate(channels):
            result, *pasts = self._run(row, seen, pasts)
            mixed.append(result)
        ours = attention.mix(*(channels[:, x] for x in (self.query, self.key, self.value)))
        if not agree(ours, np.stack(mixed), _TOLERANCE):
            found = operators(self._flow.after(*(x.result for x in self._products)))
            raise UnfitError(f"its attention is more than a softmax of scaled products. It has {found}")
