"""From statistics and options to a plan."""

import dataclasses
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.calibrate import Executor, SampleSet, Site, Statistics
from intone.calibrate.executor import in_parallel
from intone.calibrate.sites import accumulates
from intone.frontend import Graph, Node, Tensor
from intone.frontend.graph import PRODUCTS
from intone.frontend.simplify import channel_axis
from intone.options import Options
from intone.plan import edges
from intone.plan.activations import site_rounding
from intone.plan.moments import measure
from intone.plan.plan import Plan, Rounding, Weights
from intone.plan.simulate import Sweep
from intone.plan.tables import tabulate
from intone.plan.weights import Layer, round_weights
from intone.plan.wishes import Wish, output_mode, wish_for
from intone.progress import track

Widened = Collection[Tensor | Node]  # sites, and products whose weights, that get 16 bits


@dataclass(frozen=True)
class Planner:
    graph: Graph
    sites: Mapping[Tensor, Site]
    statistics: Statistics
    samples: SampleSet
    run: Executor
    options: Options

    @cached_property
    def wishes(self) -> dict[Tensor, Wish]:
        return {tensor: wish_for(self.graph, site, self.options) for tensor, site in self.sites.items()}

    @cached_property
    def exact_inputs(self) -> dict[Tensor, Rounding]:
        found = {}
        for terminal in self.graph.inputs:
            x = terminal.tensor
            own = self.sites[x], self.statistics.observed[x], self.wishes[x]
            found[x] = edges.exact_input(terminal, *own, self.options, self.samples)
        return {tensor: rounding for tensor, rounding in found.items() if rounding}

    @cached_property
    def roundings(self) -> dict[Tensor, Rounding]:
        """Of every site, before any is widened."""
        exact, observed, wishes = self.exact_inputs, self.statistics.observed, self.wishes

        def choose(x: Tensor) -> Rounding:
            return exact.get(x) or site_rounding(self.graph, self.sites[x], observed[x], wishes[x])

        chosen = track(in_parallel(choose, self.sites), "Choosing ranges", len(self.sites))
        return dict(zip(self.sites, chosen, strict=True))

    def plan(self, widened: Widened = (), earlier: Plan | None = None) -> Plan:
        """Layers that the widening does not touch keep their weights from `earlier`, if it is given."""
        graph, options, observed = self.graph, self.options, self.statistics.observed
        code_axes = {
            terminal.name: edges.code_axes(terminal, self.sites[terminal.tensor], layout)
            for terminal in graph.inputs
            if terminal.name in options.inputs and (layout := options.inputs[terminal.name].layout)
        }
        roundings = self.roundings | {
            tensor: site_rounding(
                graph, site, observed[tensor], dataclasses.replace(self.wishes[tensor], bits=16)
            )
            for tensor, site in self.sites.items()
            if tensor in widened
        }
        outputs = {
            terminal.name: edges.output_rounding(graph, terminal, observed[terminal.tensor], options)
            for terminal in graph.outputs
            if options.output_bits in (8, 16) and terminal.tensor.data is None
        }
        results = {
            terminal.tensor: outputs[terminal.name] for terminal in graph.outputs if terminal.name in outputs
        }
        layers = self._layers(roundings, results | roundings, widened)
        untouched = (layer for layer in layers if not self._is_changed(layer, widened))
        kept = {layer.node: earlier.weights[layer.node] for layer in untouched} if earlier else {}
        weights = self._weights(layers, roundings, kept)
        modes = {node: output_mode(graph, node.output, options) for node in graph.nodes}
        functions = [node for node in graph.nodes if node.op == "Function"]
        tables = {
            node: tabulate(node, self._index(node.inputs[0], roundings), self.run) for node in functions
        }
        return Plan(roundings, weights, outputs, code_axes, modes, tables)

    def _index(self, tensor: Tensor, roundings: Mapping[Tensor, Rounding]) -> Rounding:
        """The codes that index a table: the tensor's own, unless those are many or differ by channel."""
        own, wish = roundings[tensor], self.wishes[tensor]
        if own.encoding.axis is None and own.bits <= 16:
            return own
        options = dataclasses.replace(wish.options, granularity="tensor")
        wish = dataclasses.replace(wish, options=options, bits=16)
        return site_rounding(self.graph, self.sites[tensor], self.statistics.observed[tensor], wish)

    def _layers(
        self, roundings: Mapping[Tensor, Rounding], results: Mapping[Tensor, Rounding], widened: Widened
    ) -> list[Layer]:
        layers = {}
        for tensor, site in self.sites.items():
            for use in (use for use in site.uses if use.node.op in PRODUCTS):
                encoding, own = use.carry(roundings[tensor].encoding), self.options.for_layer(use.node.names)
                assert encoding is not None, "a site's axis suits all of its uses"
                reads = dataclasses.replace(roundings[tensor], encoding=encoding)
                bits = 16 if use.node in widened else own.weight_bits or 8
                chain = self._fused(use.node, results)
                writes = results.get(chain[-1].output)
                writes = writes if writes and writes.encoding.axis in (None, channel_axis(use.node)) else None
                is_rectified = any(node.op == "Clip" for node in chain) or any(
                    node.op == "Function" for node in self.graph.users[chain[-1].output]
                )
                layers[use.node] = Layer(use.node, own, bits, reads, writes, is_rectified)
        return [layers[node] for node in self.graph.nodes if node in layers]

    def _fused(self, product: Node, roundings: Mapping[Tensor, Rounding]) -> list[Node]:
        """The product, and the nodes that its sums pass at their own scale before they are rounded."""
        chain = [product]
        while (tensor := chain[-1].output) not in roundings and (user := self.graph.sole_user(tensor)):
            same = user.op == "MaxPool" or user.output.shape == tensor.shape
            if not same or not (user.op in ("Clip", "MaxPool") or accumulates(self.graph, tensor, user)):
                break
            chain.append(user)
        return chain

    def _is_changed(self, layer: Layer, widened: Widened) -> bool:
        """Whether it is widened, or reads or writes a tensor that is."""
        readers = {use.node for x, site in self.sites.items() if x in widened for use in site.uses}
        written = self._fused(layer.node, self.roundings)[-1].output
        return layer.node in widened or layer.node in readers or written in widened

    def _weights(
        self, layers: list[Layer], roundings: Mapping[Tensor, Rounding], kept: Mapping[Node, Weights]
    ) -> dict[Node, Weights]:
        """Each layer is fitted to the inputs that the layers before it, already rounded, really give it."""
        weights = dict(kept)
        with closing(Sweep(self.graph, roundings, self.samples, self.statistics.swept, self.run)) as sweep:
            for node, own in kept.items():
                sweep.replace(node, own)
            for layer in track([layer for layer in layers if layer.node not in kept], "Rounding weights"):
                node, options, moments = layer.node, layer.options, None
                feedback = options.rounding == "gptq" and layer.bits < 16
                if feedback or options.bias_correction == "iterative":
                    scale = layer.reads.encoding.scale.astype(np.float32)
                    codes = (chunk / scale for chunk in sweep.inputs_of(node))
                    moments = measure(node, codes, sweep.count, feedback, options.bias_correction != "none")
                weights[node] = round_weights(layer, self.statistics.means[node], moments)
                sweep.replace(node, weights[node])
        return weights
