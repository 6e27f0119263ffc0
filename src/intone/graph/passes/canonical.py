"""The passes that every importer's graph goes through, in order."""

from intone.graph.dynamic_range import with_exact_magnitudes
from intone.graph.graph import Graph
from intone.graph.passes.attention import fuse_attention
from intone.graph.passes.elementwise_chains import merge_chains
from intone.graph.passes.embedding_codes import quantize_tables
from intone.graph.passes.gemm_fusion import fuse_into_gemms
from intone.graph.passes.masks import separate_masks
from intone.graph.passes.normalization import fuse_normalizations

_PASSES = (
    fuse_normalizations,
    quantize_tables,
    with_exact_magnitudes,
    merge_chains,
    separate_masks,
    fuse_attention,
    fuse_into_gemms,
)


def canonical(graph: Graph) -> Graph:
    for run in _PASSES:
        graph = run(graph)
    return graph
