"""From statistics and options to a plan."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.core import channels
from intone.core.progress import track
from intone.graph import AnyNode, Graph, Node, Tensor, Terminal, ops
from intone.graph.executor import in_parallel
from intone.graph.padding import Padding, has_token_mask
from intone.quantization import io_encodings
from intone.quantization.activations import point_qparams
from intone.quantization.calibration.im2col import channel_axis, weight_matrix
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.calibration.statistics import Statistics
from intone.quantization.calibration.streams import fed_back
from intone.quantization.high_dynamic_range import hdr_qparams, precise_qparams
from intone.quantization.moments import Moments, Sampling
from intone.quantization.options import Options
from intone.quantization.outline import outline
from intone.quantization.per_token import per_token_qparams
from intone.quantization.plan import MOST_INDEX_BITS, Embedding, Plan, QParams, Weights
from intone.quantization.points import QuantPoint, accumulates
from intone.quantization.qconfig import QConfig, qconfig_for
from intone.quantization.simulate import Simulation, Sweep
from intone.quantization.states import state_qparams, state_reaches
from intone.quantization.tables import index_bits, index_qparams, precise_index
from intone.quantization.weights import Layer, given_weights, round_weights, with_fitted_bias

Widths = Mapping[Tensor | AnyNode, int]  # of points, and of nodes' weights, whose bits are not the usual
MOST_BITS = 32  # stands for all that a 64-bit sum has room for
_FLOAT_BITS = 24  # float32's own


@dataclass(frozen=True)
class Planner:
    graph: Graph
    points: Mapping[Tensor, QuantPoint]
    statistics: Statistics
    samples: SampleSet
    options: Options

    def widths(self, subject: Tensor | AnyNode, bits: int) -> list[int]:
        """Those to which it may rise. GEMMs first get 12 bits, whose products still have 32-bit sums."""
        if isinstance(subject, Node):
            is_factor = isinstance(subject.op, ops.Gemm)
        else:
            point = self.points.get(subject)
            is_factor = bool(point and point.uses and not point.per_token) and subject not in self._inputs
        limits = {12: 12 if is_factor else 0, 16: 15, MOST_BITS: _FLOAT_BITS}
        return [wider for wider, limit in limits.items() if bits < limit] if self._is_free(subject) else []

    def _is_free(self, subject: Tensor | AnyNode) -> bool:
        """Whether it may get more bits."""
        if isinstance(subject, Node):
            bits = self.options.for_layer(subject.names).weight_bits
            is_rounded = isinstance(subject.op, ops.Gemm | ops.Embedding) and subject not in self._given
            return is_rounded and bits in (None, 16)
        if subject not in self.points or self._qconfigs[subject].is_fixed or subject in self._states:
            return False
        x = self._inputs.get(subject)
        return x is None or io_encodings.is_free(
            self.graph, x, self.statistics.observed[subject], self.options
        )

    def widest(self) -> Widths:
        """The outputs stand for what only lowering rounds."""
        subjects: list[Tensor | AnyNode] = [*self.points, *self.graph.nodes]
        free = filter(self._is_free, subjects)
        return dict.fromkeys((*free, *(self.graph.results - self.points.keys())), MOST_BITS)

    def plan(self, widths: Widths, earlier: tuple[Widths, Plan] | None = None) -> Plan:
        """Layers keep their codes from an earlier plan if their own widths stay, and before the first change
        their biases too."""
        graph, observed = self.graph, self.statistics.observed
        qparams = self._usual | {x: self._qparams(x, widths[x]) for x in self.points if x in widths}
        is_precise = MOST_BITS in widths.values()
        outputs = self._outputs(is_precise)
        results = {y.tensor: outputs[y.name] for y in graph.outputs if y.name in outputs}
        layers, kept = self._layers(qparams, results | qparams, widths), dict[AnyNode, Weights]()
        unchanged: dict[AnyNode, Weights] = {}
        if earlier and is_precise == (MOST_BITS in earlier[0].values()):
            changed = {x for x in {*widths, *earlier[0]} if widths.get(x) != earlier[0].get(x)}
            first = min(graph.order[x.output if isinstance(x, Node) else x] for x in changed)
            ends = {x.node: graph.order[self._fused(x.node, results | qparams)[-1].output] for x in layers}
            kept = {
                node: earlier[1].weights[node]
                for node in itertools.takewhile(lambda x: ends[x] < first, ends)
            }
            moved = {
                use.node for x, point in self.points.items() if x in changed for use in point.uses
            } | changed
            unchanged = {
                node: earlier[1].weights[node]
                for node in ends
                if moved.isdisjoint([node, self._fused(node, results | qparams)[-1].output])
            }
        plan = outline(graph, self.points, self.options, qparams, widths)
        return dataclasses.replace(
            plan,
            weights=self._weights(layers, qparams, kept, unchanged, plan.rounded),
            outputs=outputs,
            indices={
                x: self._index(x, qparams, widths) for x in graph.of(ops.Function) if x.inputs[0] in qparams
            },
            reaches={**plan.reaches, **state_reaches(graph, observed)},
            constant_bits=_FLOAT_BITS if is_precise else plan.constant_bits,
            zeroed=self._zeroed,
            calibrated=io_encodings.calibrated(graph, qparams, observed, self.options),
        )

    @cached_property
    def _inputs(self) -> dict[Tensor, Terminal]:
        return {x.tensor: x for x in self.graph.inputs}

    @cached_property
    def _zeroed(self) -> dict[str, Padding]:
        """The outputs with a vector for each token of a mask. A tail might read their padding."""
        if self.options.compute_padding or self.options.cut:
            return {}
        return {
            y.name: padding
            for padding in self.samples.paddings
            if has_token_mask(self.graph, padding) and self.samples.ends_in(padding)
            for y in self.graph.outputs
            if y.is_real and y.masked is None and y.tensor in self.graph.producers
            if len(padding.axes.get(y.tensor, ())) == 1
        }

    @cached_property
    def _given(self) -> set[AnyNode]:
        """The GEMMs that keep the codes that they came with."""
        return {use.node for point in self.points.values() for use in point.uses if use.keeps_codes}

    @cached_property
    def _qconfigs(self) -> dict[Tensor, QConfig]:
        return {tensor: qconfig_for(self.graph, point, self.options) for tensor, point in self.points.items()}

    @cached_property
    def _states(self) -> dict[Tensor, QParams]:
        return state_qparams(fed_back(self.graph, self.options.state), self.points, self.statistics.observed)

    @cached_property
    def _usual(self) -> dict[Tensor, QParams]:
        states, inputs = (
            self._states,
            {x: self._qparams(x) for x in self._inputs.keys() - self._states.keys()},
        )
        chosen = in_parallel(lambda x: states.get(x) or inputs.get(x) or self._qparams(x), self.points)
        return dict(zip(self.points, track(chosen, "Choosing ranges", len(self.points)), strict=True))

    def _qparams(self, tensor: Tensor, bits: int | None = None) -> QParams:
        graph, point, observed = self.graph, self.points[tensor], self.statistics.observed[tensor]
        qconfig = dataclasses.replace(self._qconfigs[tensor], bits=bits) if bits else self._qconfigs[tensor]
        x = self._inputs.get(tensor)
        if x and (
            exact := io_encodings.exact_input(graph, x, point, observed, qconfig, self.options, self.samples)
        ):
            return exact
        if bits == MOST_BITS:
            return precise_qparams(graph, point, observed)
        if point.is_hdr and not (qconfig.is_fixed and point.uses):
            return hdr_qparams(graph, point, observed)
        is_index = any(isinstance(node.op, ops.Function) for node in graph.users[tensor])
        if is_index and not point.uses and not qconfig.is_fixed:
            qconfig = dataclasses.replace(qconfig, bits=index_bits(observed, qconfig.bits))
        return (per_token_qparams if point.per_token else point_qparams)(graph, point, observed, qconfig)

    def _outputs(self, is_precise: bool) -> dict[str, QParams]:
        """Those that are not left as their producers give them."""
        graph, options, found = self.graph, self.options, {}
        for y in graph.outputs:
            if y.tensor.data is not None or not y.is_real or y.masked is not None:
                continue
            observed = self.statistics.observed[y.tensor]
            if options.output_bits in (8, 16):
                found[y.name] = io_encodings.output_qparams(graph, y, observed, options)
            elif is_precise and not options.output_bits:
                found[y.name] = precise_qparams(graph, QuantPoint(y.tensor, None), observed)
        return found | {y.name: self._states[x.tensor] for y, x in fed_back(graph, options.state)}

    def _index(self, node: AnyNode, qparams: Mapping[Tensor, QParams], widths: Widths) -> QParams:
        """The codes that index a table: the tensor's own, unless those are many or differ by channel."""
        tensor = node.inputs[0]
        reads, observed = qparams[tensor], self.statistics.observed[tensor]
        if widths.get(tensor) == MOST_BITS:
            reads = precise_index(node, observed)
        elif reads.encoding.axis is not None or reads.bits > MOST_INDEX_BITS:
            options = dataclasses.replace(self._qconfigs[tensor].options, granularity="tensor")
            qconfig = dataclasses.replace(
                self._qconfigs[tensor], options=options, bits=index_bits(observed, 16)
            )
            reads = point_qparams(self.graph, self.points[tensor], observed, qconfig)
        return index_qparams(node, reads, observed)

    def _layers(
        self, qparams: Mapping[Tensor, QParams], results: Mapping[Tensor, QParams], widths: Widths
    ) -> list[Layer]:
        layers = {}
        for tensor, point in self.points.items():
            for use, node in ((use, use.gemm) for use in point.uses if use.gemm):
                encoding, chosen = use.carry(qparams[tensor].encoding), self.options.for_layer(node.names)
                assert encoding is not None, "a point's axis suits all of its uses"
                if use.keeps_codes and channels.compact(encoding.scale).size > 1:
                    continue  # an input's own scales, to which lowering fits the codes
                reads = dataclasses.replace(qparams[tensor], encoding=encoding)
                bits = widths.get(node) or chosen.weight_bits or (16 if point.is_hdr else 8)
                if bits == MOST_BITS:
                    terms = math.prod(weight_matrix(node).shape[2:])
                    bits = int(np.clip(62 - reads.bits - terms.bit_length(), 16, _FLOAT_BITS))
                    if chosen.bias_correction == "iterative":  # it would correct for float32's rounding
                        chosen = dataclasses.replace(chosen, bias_correction="regular")
                if point.is_hdr:  # a correction for the loud terms would drown the quiet ones
                    chosen = dataclasses.replace(chosen, rounding="nearest", bias_correction="none")
                if point.keeps_zero and not node.inputs[2].constant.any():
                    chosen = dataclasses.replace(chosen, bias_correction="none")
                chain = self._fused(use.node, results)
                writes = results.get(chain[-1].output)
                writes = writes if writes and writes.encoding.axis in (None, channel_axis(node)) else None
                is_rectified = any(isinstance(node.op, ops.Clip) for node in chain) or any(
                    isinstance(node.op, ops.Function) for node in self.graph.users[chain[-1].output]
                )
                keeps_codes = use.keeps_codes or (
                    use.has_codes and not (node in widths or chosen.weight_bits)
                )
                layers[use.node] = Layer(node, chosen, bits, reads, writes, is_rectified, keeps_codes)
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

    def _weights(
        self,
        layers: list[Layer],
        qparams: Mapping[Tensor, QParams],
        kept: Mapping[AnyNode, Weights],
        unchanged: Mapping[AnyNode, Weights],
        unsampled: Mapping[AnyNode, Weights | Embedding],
    ) -> dict[AnyNode, Weights]:
        """Each layer is fitted to the inputs that the layers before it, already rounded, really give it."""
        weights = dict(kept)
        simulation = Simulation(qparams, {layer.node: layer.reads for layer in layers})
        with closing(Sweep(self.graph, simulation, self.samples, self.statistics.swept)) as sweep:
            done: dict[AnyNode, Weights | Embedding] = {**kept, **unsampled}
            for node, rounded in done.items():
                sweep.replace(node, rounded)
            for layer in track([layer for layer in layers if layer.node not in kept], "Rounding weights"):
                if layer.keeps_codes:
                    weights[layer.node] = given_weights(layer)
                    continue
                codes = unchanged.get(layer.node)
                moments, mean = _moments(layer, sweep, codes is None), self.statistics.means[layer.node]
                rounded = codes or round_weights(layer, moments)
                weights[layer.node] = with_fitted_bias(layer, rounded, mean, moments)
                sweep.replace(layer.node, weights[layer.node])
        return weights


def _moments(layer: Layer, sweep: Sweep, rounds: bool) -> Moments | None:
    node, options = layer.node, layer.options
    is_gptq = rounds and options.rounding == "gptq" and layer.bits < 16
    if not is_gptq and options.bias_correction != "iterative":
        return None
    sampling = Sampling.of(node, layer.reads, sweep.count(node), is_gptq)
    return sampling.moments(sweep.inputs_of(node, sampling.look), options.bias_correction != "none")
