"""From statistics and options to a plan."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.core.channels import Array
from intone.core.progress import track
from intone.graph import AnyNode, Graph, Tensor, ops
from intone.graph.executor import in_parallel
from intone.quantization import io_encodings
from intone.quantization.activations import point_qparams
from intone.quantization.calibration.im2col import channel_axis
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.calibration.statistics import Statistics
from intone.quantization.high_dynamic_range import hdr_qparams
from intone.quantization.moments import Moments, measure
from intone.quantization.options import Options
from intone.quantization.outline import outline
from intone.quantization.per_token import per_token_qparams
from intone.quantization.plan import MOST_INDEX_BITS, Embedding, Plan, QParams, Weights
from intone.quantization.points import QuantPoint, accumulates, has_prequantized_weights
from intone.quantization.qconfig import QConfig, qconfig_for
from intone.quantization.simulate import Simulation, Sweep
from intone.quantization.tables import index_bits, index_qparams
from intone.quantization.weights import Layer, round_weights

Widened = Collection[Tensor | AnyNode]  # points, and products whose weights, that get 16 bits


@dataclass(frozen=True)
class Planner:
    graph: Graph
    points: Mapping[Tensor, QuantPoint]
    statistics: Statistics
    samples: SampleSet
    options: Options
    fixed: Mapping[Tensor, QParams] = dataclasses.field(default_factory=dict)  # inputs that are fed back

    @cached_property
    def qconfigs(self) -> dict[Tensor, QConfig]:
        return {tensor: qconfig_for(self.graph, point, self.options) for tensor, point in self.points.items()}

    @cached_property
    def exact_inputs(self) -> dict[Tensor, QParams]:
        found = {}
        for terminal in self.graph.inputs:
            x = terminal.tensor
            own = self.points[x], self.statistics.observed[x], self.qconfigs[x]
            found[x] = io_encodings.exact_input(self.graph, terminal, *own, self.options, self.samples)
        return {tensor: rounding for tensor, rounding in found.items() if rounding} | dict(self.fixed)

    @cached_property
    def qparams(self) -> dict[Tensor, QParams]:
        """Of every point, before any is widened."""
        exact, qconfigs = self.exact_inputs, self.qconfigs
        chosen = in_parallel(lambda x: exact.get(x) or self._rounding(x, qconfigs[x]), self.points)
        return dict(zip(self.points, track(chosen, "Choosing ranges", len(self.points)), strict=True))

    def _rounding(self, tensor: Tensor, qconfig: QConfig) -> QParams:
        point, observed = self.points[tensor], self.statistics.observed[tensor]
        if point.is_hdr and not (qconfig.is_given and point.uses):
            return hdr_qparams(self.graph, point, observed)
        is_index = any(isinstance(node.op, ops.Function) for node in self.graph.users[tensor])
        if is_index and not point.uses and not qconfig.is_given:
            qconfig = dataclasses.replace(qconfig, bits=index_bits(observed, qconfig.bits))
        return (per_token_qparams if point.per_token else point_qparams)(self.graph, point, observed, qconfig)

    def plan(self, widened: Widened = (), earlier: Plan | None = None) -> Plan:
        """Layers that the widening does not touch keep their weights from `earlier`, if it is given."""
        graph, options, observed = self.graph, self.options, self.statistics.observed
        qparams = self.qparams | {
            tensor: self._rounding(tensor, dataclasses.replace(qconfig, bits=16))
            for tensor, qconfig in self.qconfigs.items()
            if tensor in widened
        }
        outputs = {
            terminal.name: io_encodings.output_qparams(graph, terminal, observed[terminal.tensor], options)
            for terminal in graph.outputs
            if options.output_bits in (8, 16)
            and terminal.tensor.data is None
            and terminal.dtype.startswith("float")
        }
        results = {
            terminal.tensor: outputs[terminal.name] for terminal in graph.outputs if terminal.name in outputs
        }
        layers = self._layers(qparams, results | qparams, widened)
        untouched = (layer for layer in layers if not self._is_changed(layer, widened))
        kept: dict[AnyNode, Weights] = (
            {layer.node: earlier.weights[layer.node] for layer in untouched} if earlier else {}
        )
        plan = outline(graph, self.points, options, qparams, widened)
        weights = self._weights(layers, qparams, kept, plan.embeddings)
        functions = [
            node for node in graph.nodes if isinstance(node.op, ops.Function) and node.inputs[0] in qparams
        ]
        indices = {
            node: index_qparams(node, self._index(node.inputs[0], qparams), observed[node.inputs[0]])
            for node in functions
        }
        return dataclasses.replace(plan, weights=weights, outputs=outputs, indices=indices)

    def _index(self, tensor: Tensor, qparams: Mapping[Tensor, QParams]) -> QParams:
        """The codes that index a table: the tensor's own, unless those are many or differ by channel."""
        own, qconfig = qparams[tensor], self.qconfigs[tensor]
        if own.encoding.axis is None and own.bits <= MOST_INDEX_BITS:
            return own
        options = dataclasses.replace(qconfig.options, granularity="tensor")
        qconfig = dataclasses.replace(qconfig, options=options, bits=16)
        return point_qparams(self.graph, self.points[tensor], self.statistics.observed[tensor], qconfig)

    def _layers(
        self, qparams: Mapping[Tensor, QParams], results: Mapping[Tensor, QParams], widened: Widened
    ) -> list[Layer]:
        layers = {}
        for tensor, point in self.points.items():
            for use, node in (
                (use, use.gemm) for use in point.uses if use.gemm and not has_prequantized_weights([use])
            ):
                encoding, own = use.carry(qparams[tensor].encoding), self.options.for_layer(node.names)
                assert encoding is not None, "a point's axis suits all of its uses"
                reads = dataclasses.replace(qparams[tensor], encoding=encoding)
                bits = 16 if use.node in widened else own.weight_bits or (16 if point.is_hdr else 8)
                if point.is_hdr:  # a correction for the loud terms would drown the quiet ones
                    own = dataclasses.replace(own, rounding="nearest", bias_correction="none")
                chain = self._fused(use.node, results)
                writes = results.get(chain[-1].output)
                writes = writes if writes and writes.encoding.axis in (None, channel_axis(node)) else None
                is_rectified = any(isinstance(node.op, ops.Clip) for node in chain) or any(
                    isinstance(node.op, ops.Function) for node in self.graph.users[chain[-1].output]
                )
                layers[use.node] = Layer(node, own, bits, reads, writes, is_rectified)
        return [layers[node] for node in self.graph.nodes if node in layers]

    def _fused(self, product: AnyNode, qparams: Mapping[Tensor, QParams]) -> list[AnyNode]:
        """The product, and the nodes that its sums pass at their own scale before they are rounded."""
        chain = [product]
        while (tensor := chain[-1].output) not in qparams and (user := self.graph.sole_user(tensor)):
            same = isinstance(user.op, ops.MaxPool) or user.output.shape == tensor.shape
            if not same or not (
                isinstance(user.op, ops.Clip | ops.MaxPool) or accumulates(self.graph, tensor, user)
            ):
                break
            chain.append(user)
        return chain

    def _is_changed(self, layer: Layer, widened: Widened) -> bool:
        """Whether it is widened, or reads or writes a tensor that is."""
        readers = {use.node for x, point in self.points.items() if x in widened for use in point.uses}
        written = self._fused(layer.node, self.qparams)[-1].output
        return layer.node in widened or layer.node in readers or written in widened

    def _weights(
        self,
        layers: list[Layer],
        qparams: Mapping[Tensor, QParams],
        kept: Mapping[AnyNode, Weights],
        embeddings: Mapping[AnyNode, Embedding],
    ) -> dict[AnyNode, Weights]:
        """Each layer is fitted to the inputs that the layers before it, already rounded, really give it."""
        weights = dict(kept)
        simulation = Simulation(qparams, {layer.node: layer.reads for layer in layers})
        with closing(Sweep(self.graph, simulation, self.samples, self.statistics.swept)) as sweep:
            done: dict[AnyNode, Weights | Embedding] = {**kept, **embeddings}
            for node, own in done.items():
                sweep.replace(node, own)
            for layer in track([layer for layer in layers if layer.node not in kept], "Rounding weights"):
                measured, moments = _measured(layer, sweep)
                weights[layer.node] = round_weights(measured, self.statistics.means[layer.node], moments)
                sweep.replace(layer.node, weights[layer.node])
        return weights


def _measured(layer: Layer, sweep: Sweep) -> tuple[Layer, Moments | None]:
    node, options, count = layer.node, layer.options, sweep.count(layer.node)
    feedback = options.rounding == "gptq" and layer.bits < 16
    if not feedback and options.bias_correction != "iterative":
        return layer, None
    scale, powers = layer.reads.encoding.scale.astype(np.float32), []

    def codes() -> Iterator[Array]:
        for chunk in sweep.inputs_of(node):
            seen, steps = layer.reads.by_rows(chunk)
            powers.append(np.square(steps).ravel())
            yield seen / scale

    moments = measure(node, codes(), count, feedback, options.bias_correction != "none")
    return dataclasses.replace(layer, step_power=float(np.concatenate(powers).mean())), moments
