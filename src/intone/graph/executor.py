"""Running canonical nodes in float, one at a time, so that every tensor can be seen or changed.

Tensors travel as chunks: arrays with one more axis in front, which counts samples.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, TypeVar

import numpy as np

from intone.core.channels import Array
from intone.core.cores import available_cores
from intone.core.parallel import in_order
from intone.errors import IntoneError
from intone.graph import Node, Tensor
from intone.graph.numpy_operators import BY_HAND
from intone.importers.onnx.runtime import float_session
from intone.importers.onnx.to_onnx import node_model

T = TypeVar("T")
R = TypeVar("R")
Chunk = Mapping[Tensor, Array]

_MOST_THREADS = 8  # each holds a chunk of every live tensor


class Executor:
    def __init__(self) -> None:
        self._by_output: dict[tuple[Tensor, tuple[int, ...]], Any] = {}
        self._by_model: dict[bytes, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Executor"], tuple[()]]:
        """Another process makes its own sessions."""
        return Executor, ()

    def run(self, node: Node, live: Chunk, lengths: Mapping[str, int]) -> Array:
        fixed, count = node.at(lengths), next((len(live[x]) for x in node.variables), 1)
        if node.op == "Reshape":
            return live[node.inputs[0]].reshape(count, *fixed.output.shape)
        if by_hand := BY_HAND.get(node.op):
            pairs = list(zip(node.inputs, fixed.inputs, strict=True))
            rows = ([live[x][i] if x.data is None else own.data for x, own in pairs] for i in range(count))
            return np.array([by_hand(fixed, *row) for row in rows], np.float32)
        constants = {
            str(position): x.data if node.op == "Gather" else x.data.astype(np.float32, copy=False)
            for position, x in enumerate(fixed.inputs)
            if x.data is not None
        }
        variables = [(str(position), live[x]) for position, x in enumerate(node.inputs) if x.data is None]
        session = self._session(node, fixed)
        try:
            results = [
                session.run(None, constants | {name: x[i] for name, x in variables})[0] for i in range(count)
            ]
        except Exception as error:  # its errors share no narrower base
            raise IntoneError(
                f'the float model fails on the samples at node "{node.name}": {error}'
            ) from None
        return np.stack(results).reshape(count, *fixed.output.shape)

    def _session(self, node: Node, fixed: Node) -> Any:
        key = node.output, (*fixed.inputs[0].shape, *fixed.output.shape)
        with self._lock:
            if key not in self._by_output:
                model = node_model(fixed)
                if model not in self._by_model:
                    self._by_model[model] = float_session(model, f'node "{node.name}"', threads=1, small=True)
                self._by_output[key] = self._by_model[model]
            return self._by_output[key]


def forward(
    nodes: Sequence[Node], inputs: Chunk, keep: Collection[Tensor], step: Callable[[Node, Chunk], Array]
) -> dict[Tensor, Array]:
    """Have `step` compute each node's output from the live tensors, and return those to `keep`."""
    live, last_user = dict(inputs), {x: node for node in nodes for x in node.variables}
    for node in nodes:
        live[node.output] = step(node, live)
        for tensor in {*node.variables, node.output}:
            if last_user.get(tensor, node) is node and tensor not in keep:
                del live[tensor]
    return {tensor: live[tensor] for tensor in keep}


def in_parallel(
    task: Callable[[T], R], items: Iterable[T], workers: futures.Executor | None = None
) -> Iterator[R]:
    """`in_order`, by default on this machine's cores."""
    if workers is not None:
        yield from in_order(task, items, workers)
        return
    threads = min(available_cores(), _MOST_THREADS)
    with futures.ThreadPoolExecutor(threads) as pool:
        yield from in_order(task, items, pool, threads + 1)
