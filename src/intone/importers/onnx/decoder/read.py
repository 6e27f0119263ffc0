"""A decoder from its graph, checked against the whole of that in ONNX Runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx_ir import Value

from intone.core.channels import Array
from intone.errors import IntoneError
from intone.graph.decoder import ACTIVATIONS, Attention, Decoder, Linear, Norm, Perceptron
from intone.importers.onnx.decoder.attention import LONGEST, read_attention
from intone.importers.onnx.decoder.flow import DEPTH_OF_A_LAYER, Flow, norm_in, operators
from intone.importers.onnx.decoder.part import Parts, agree
from intone.importers.onnx.decoder.ports import UnfitError
from intone.importers.onnx.file import reading_onnx
from intone.importers.onnx.model import OnnxModel

_TOKENS, _STEPS = 24, 3  # of the check: at once, and then one by one
_PART_TOLERANCE = 2e-5  # the two GELUs differ by 1e-4
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 3e-2  # of the logits; the second for a model in 16 bits


def decoder_in(model: OnnxModel, longest: int | None) -> Decoder:
    """`longest` is the context that its configuration names."""
    if model.is_quantized:
        raise IntoneError(f"{model.path} is a quantized decoder. Give the model as it was before.")
    with reading_onnx(model.path), np.errstate(all="ignore"):
        try:
            flow = Flow(model.model.graph)
            parts = Parts(model.model, flow)
            decoder = _assembled(parts, longest if flow.positions is None else len(flow.positions))
            _verify(decoder, flow, model.session(1), _HALF_TOLERANCE if parts.is_half else _TOLERANCE)
        except UnfitError as error:
            raise IntoneError(
                f"{model.path} is a decoder that intone cannot read: {error}. "
                "Give a model that is built like GPT-2 or Llama."
            ) from None
    return decoder


def _assembled(parts: Parts, longest: int | None) -> Decoder:
    flow, longest = parts.flow, longest and min(longest, LONGEST)
    layers = len(flow.ports.pasts) // 2
    if flow.depth != (usual := layers * DEPTH_OF_A_LAYER + 1) or len(flow.products[flow.depth]) != 1:
        raise UnfitError(
            f"its {layers} layers are not each attention and then a perceptron, with one head after them: "
            f"a token passes {flow.depth} products with weights in turn, and not {usual}"
        )
    blocks: list[Attention | Perceptron] = []
    for layer in range(layers):
        with _naming(f"in layer {layer}"):
            depth = layer * DEPTH_OF_A_LAYER + 1
            blocks.append(read_attention(parts, depth, _norm(parts, depth), longest))
            blocks.append(_perceptron(parts, depth + 2, _norm(parts, depth + 2)))
    with _naming("before its head"):
        norm = _norm(parts, flow.depth)
    head = flow.products[flow.depth][0].linear
    if head.weight.shape != flow.embedding.shape:
        raise UnfitError("its head and its embedding differ in size")
    head = Linear(flow.embedding, head.bias) if np.array_equal(head.weight, flow.embedding) else head
    return Decoder(flow.embedding, blocks, norm, head, longest, flow.positions)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except IntoneError as error:
        raise UnfitError(f"{place}, {str(error).rstrip('. ')}") from None


def _norm(parts: Parts, depth: int) -> Norm:
    """That which the products of a depth read. It must be of the plain sum of all before it."""
    flow, width = parts.flow, parts.flow.embedding.shape[1]
    terms = [flow.embedded, *(flow.products[x][0].result for x in range(2, depth, 2))]
    nodes = flow.after(terms[-1])
    norm = norm_in(nodes, width)
    part = parts(*dict.fromkeys(x.source for x in flow.products[depth]))
    for size in 1, 1e-3:  # the second shows epsilon
        rows = np.random.default_rng(0).normal(size, size, (len(terms), width)).astype(np.float32)
        results = part(dict(zip(terms, rows, strict=True)))
        if not (norm and all(agree(norm(rows.sum(0)), y, _PART_TOLERANCE) for y in results)):
            raise UnfitError(
                "the weights do not read one LayerNorm or RMSNorm of the unscaled sum of the embedding and "
                f"the blocks before. It has {operators(nodes)}"
            )
    assert norm
    return norm


def _perceptron(parts: Parts, depth: int, norm: Norm) -> Perceptron:
    products, (down, *others) = parts.flow.products[depth], parts.flow.products[depth + 1]
    hidden = down.linear.weight.shape[1]
    if others or [x.outputs for x in products] not in ([hidden], [hidden, hidden], [2 * hidden]):
        raise UnfitError("its perceptron has more than a gate, one layer up and one down")
    rng = np.random.default_rng(0)
    given = {x.result: rng.normal(0, 1.5, x.outputs).astype(np.float32) for x in products}
    (result,) = parts(down.source)(given)
    layers = [
        (_rows(x.linear, rows), given[x.result][rows])
        for x in products
        for rows in (slice(start, start + hidden) for start in range(0, x.outputs, hidden))
    ]
    for (gate, x), *rest in layers, layers[::-1]:
        up, factor = rest[0] if rest else (None, np.float32(1))
        for name, activation in ACTIVATIONS.items():
            if agree(activation(x) * factor, result, _PART_TOLERANCE):
                return Perceptron(norm, gate, up, down.linear, name)
    found = operators(parts.flow.after(*given))
    raise UnfitError(f"its activation is none of {', '.join(ACTIVATIONS)}. It has {found}")


def _rows(linear: Linear, rows: slice) -> Linear:
    return Linear(linear.weight[rows], None if linear.bias is None else linear.bias[rows])


def _verify(decoder: Decoder, flow: Flow, session: Any, tolerance: float) -> None:
    count = min(_TOKENS + _STEPS, decoder.longest or LONGEST)
    ids = np.random.default_rng(0).integers(len(decoder.embedding), size=count)
    logits, first = decoder.head(decoder(ids)), decoder.blocks[0]
    assert isinstance(first, Attention)
    values = first.heads(first.value(first.norm(decoder.embedded(ids)))).swapaxes(0, 1)
    seen, pasts = 0, dict[Value, Array]()
    for stop in range(1 if flow.ports.takes_one_token else max(count - _STEPS, 1), count + 1):
        results = session.run(None, flow.ports.feed(ids[seen:stop], seen, pasts))
        theirs = results.pop(flow.logits).astype(np.float32).reshape(-1, logits.shape[1])
        ours = logits[stop - len(theirs) : stop]  # some give those of the last token alone
        pasts = dict(zip(flow.ports.pasts, results, strict=True))
        if not agree(values[:, :stop], pasts[flow.pasts_at(1)[1]], tolerance):
            raise UnfitError("its first layer does not read plain rows of its tables of tokens and positions")
        middle = theirs.mean(-1, keepdims=True)  # which means nothing, and can dwarf the rest
        if not agree(ours - middle, theirs - middle, tolerance):
            after = operators(flow.after(flow.products[flow.depth][0].result))
            cause = "It treats its past in another way" if seen else "Its mask may not be causal"
            cause = cause if after == operators([]) else f"After its head it has {after}"
            raise UnfitError(f"its logits in ONNX Runtime differ from those of its layers. {cause}")
        seen = stop
