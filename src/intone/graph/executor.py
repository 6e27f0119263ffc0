"""Running the float graph in NumPy, a node at a time, so that every tensor can be seen or changed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from intone.core.channels import Array
from intone.core.dims import Lengths
from intone.core.parallel import in_order
from intone.core.system import available_cores
from intone.graph.graph import AnyNode, Tensor

T = TypeVar("T")
R = TypeVar("R")
Chunk = Mapping[Tensor, Array]  # each array has one more axis in front, which counts samples

_MOST_THREADS = 8  # each holds a chunk of every live tensor
_BLAS = ThreadpoolController()


@dataclass(frozen=True)
class Extent:
    """Of a chunk."""

    count: int  # of samples
    lengths: Lengths


def arguments(node: AnyNode, live: Chunk, lengths: Lengths) -> list[Array]:
    return [
        live[x] if x.data is None else x.at(lengths)[None].astype(np.float32, copy=False) for x in node.inputs
    ]


def run(node: AnyNode, live: Chunk, extent: Extent) -> Array:
    with np.errstate(all="ignore"):
        result = np.asarray(
            node.op.at(extent.lengths).evaluate(*arguments(node, live, extent.lengths)), np.float32
        )
    return result if node.variables else result.repeat(extent.count, 0)


def forward(
    nodes: Sequence[AnyNode],
    inputs: Chunk,
    extent: Extent,
    keep: Collection[Tensor],
    step: Callable[[AnyNode, Chunk, Extent], Array] = run,
) -> dict[Tensor, Array]:
    """Have `step` compute each node's output from the live tensors, and return those to `keep`."""
    live, last_user = dict(inputs), {x: node for node in nodes for x in node.variables}
    for node in nodes:
        live[node.output] = step(node, live, extent)
        for tensor in {*node.variables, node.output}:
            if last_user.get(tensor, node) is node and tensor not in keep:
                del live[tensor]
    return {tensor: live[tensor] for tensor in keep}


def in_parallel(
    task: Callable[[T], R], items: Iterable[T], workers: futures.Executor | None = None
) -> Iterator[R]:
    """`in_order`, by default on this machine's cores. Threads of NumPy's own would only spin beside those."""
    if workers is not None:
        yield from in_order(task, items, workers)
        return
    threads = min(available_cores(), _MOST_THREADS)
    with _BLAS.limit(limits=1), futures.ThreadPoolExecutor(threads) as pool:
        yield from in_order(task, items, pool, threads + 1)
