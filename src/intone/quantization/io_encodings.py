"""The encodings of the model's inputs and outputs."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import MASKING, Encoding, binary_scale
from intone.errors import IntoneError
from intone.graph import Graph, Tensor, Terminal
from intone.graph.graph import is_whole
from intone.graph.input_roles import integer_limit, is_additive_mask, picked_among
from intone.quantization.activations import BINARY_BITS, code_range, covering, point_qparams
from intone.quantization.calibration.lattice import find_lattice
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.calibration.statistics import Observed
from intone.quantization.options import InputOptions, Options
from intone.quantization.plan import QParams
from intone.quantization.points import QuantPoint
from intone.quantization.prequantized import quantizers_of
from intone.quantization.prequantized_inputs import quantized_input
from intone.quantization.qconfig import QConfig, output_mode

_MOST_PIXEL_CHANNELS = 16
_MOST_INPUT_BITS = 21  # that `encode` gives exactly
_ADDITIVE_MASK = QParams(Encoding(2.0**-11), -(2**21), 2**21)  # saturates just beyond what counts as masked


def declared_input(
    graph: Graph,
    terminal: Terminal,
    point: QuantPoint,
    qconfig: QConfig,
    options: Options,
    observed: Observed | None = None,
) -> QParams | None:
    """An input's encoding where its type, the options or the model's own quantizer decide it."""
    given = options.inputs.get(terminal.name, InputOptions())
    codes = _code_range(given)
    if not terminal.is_real:
        return _integers(graph, terminal, given, observed)
    if given.scale and codes:
        return QParams(_given_encoding(terminal, point, given), *codes)
    if given.range:
        low, high = np.array([min(given.range[0], 0)]), np.array([max(given.range[1], 0)])
        return (
            covering(low, high, qconfig, codes)
            if codes or qconfig.bits < BINARY_BITS
            else _binary(low, high, qconfig)
        )
    paths = [] if codes else quantizers_of(graph, terminal.tensor)
    return quantized_input(paths) if paths else None


def _binary(low: Array, high: Array, qconfig: QConfig) -> QParams:
    """The finest step that is a power of two, with no more codes than the range needs."""
    reach = np.maximum(-low, high) * 2 if qconfig.options.activation_scheme == "symmetric" else high - low
    scale = binary_scale(reach * 1.01, min(qconfig.bits, _MOST_INPUT_BITS))
    first, last = math.floor(low.item() / scale), math.ceil(high.item() / scale)
    is_symmetric = qconfig.options.activation_scheme == "symmetric"
    zero = 0 if is_symmetric else code_range(min(qconfig.bits, _MOST_INPUT_BITS), False)[0] - first
    return QParams(Encoding(scale, zero), first + zero, last + zero, qconfig.mode)


def is_free(graph: Graph, terminal: Terminal, observed: Observed, options: Options) -> bool:
    """Whether the number of an input's codes is the quantizer's to choose."""
    is_mask = is_additive_mask(graph, terminal.tensor) and _shows_a_mask(observed)
    is_typed = not terminal.is_real or options.inputs.get(terminal.name, InputOptions()).dtype
    return not (is_typed or is_mask or quantizers_of(graph, terminal.tensor))


def calibrated(
    graph: Graph, qparams: Mapping[Tensor, QParams], observed: Mapping[Tensor, Observed], options: Options
) -> dict[str, tuple[int, int]]:
    """The codes beyond which something is clipped that the original does not clip.

    An input may have codes to spare, but the layers after it have ranges for what the samples showed.
    """
    found, has_ranges = {}, len(qparams) > len(graph.inputs) or options.output_bits in (8, 16)
    for x in graph.inputs:
        codes, seen = qparams[x.tensor], observed[x.tensor]
        is_symbol = x.dtype == "bool" or (not x.is_real and integer_limit(graph, x.tensor))
        if (
            is_symbol
            or is_additive_mask(graph, x.tensor)
            or quantizers_of(graph, x.tensor)
            or x.name in options.state.values()
        ):
            continue
        ends = (np.minimum(seen.low, 0), np.maximum(seen.high, 0))
        axis = codes.encoding.axis
        low, high = (
            codes.codes(end if axis is None else channels.along(end, axis, x.tensor.rank)) for end in ends
        )
        is_stated = options.inputs.get(x.name, InputOptions()).range
        if has_ranges and not is_stated and low.min() < high.max():
            found[x.name] = int(low.min()), int(high.max())
        elif x.is_real:
            found[x.name] = codes.low, codes.high
    return found


def _code_range(given: InputOptions) -> tuple[int, int] | None:
    return (int(np.iinfo(given.dtype).min), int(np.iinfo(given.dtype).max)) if given.dtype else None


def exact_input(
    graph: Graph,
    terminal: Terminal,
    point: QuantPoint,
    observed: Observed,
    qconfig: QConfig,
    options: Options,
    samples: SampleSet,
) -> QParams | None:
    """An input's encoding where it is not a matter of calibration: given, integer, or that of pixels."""
    given = options.inputs.get(terminal.name, InputOptions())
    if given.range and _is_whole(terminal, qconfig, options, samples, *given.range):
        return _binary(np.array([min(given.range[0], 0)]), np.array([max(given.range[1], 0)]), qconfig)
    if declared := declared_input(graph, terminal, point, qconfig, options, observed):
        return declared
    codes = _code_range(given)
    if not codes and is_additive_mask(graph, terminal.tensor) and _shows_a_mask(observed):
        return _ADDITIVE_MASK
    is_affine = qconfig.options.activation_scheme == "affine"
    if (codes and codes[1] - codes[0] == 255) or (not codes and qconfig.bits == 8 and is_affine):
        few = point.axis is not None and len(observed.low) <= _MOST_PIXEL_CHANNELS
        chunks = (chunk[terminal.tensor] for _, chunk in samples.chunks(np.arange(samples.count)))
        if lattice := _from_preparation(terminal, point, observed, options) or find_lattice(
            chunks, point.axis if few else None
        ):
            first = codes[0] if codes else 0
            return QParams(Encoding(lattice.scale, lattice.zero_point + first), first, first + 255)
    if codes:
        low, high = (
            np.minimum(observed.low.min(keepdims=True), 0),
            np.maximum(observed.high.max(keepdims=True), 0),
        )
        return covering(low, high, qconfig, codes)
    low, high = min(observed.low.min(), 0), max(observed.high.max(), 0)
    for room in (2, 1) if low < high and not point.per_token and not point.is_hdr else ():
        if _is_whole(terminal, qconfig, options, samples, room * low, room * high):
            return _binary(np.array([room * low]), np.array([room * high]), qconfig)
    return None


def _is_whole(
    x: Terminal, qconfig: QConfig, options: Options, samples: SampleSet, low: float, high: float
) -> bool:
    """Whether the samples hold whole numbers alone, and few bits have a code for each within the range."""
    if (
        qconfig.bits >= BINARY_BITS
        or not x.is_real
        or (x.name in options.inputs and options.inputs[x.name].dtype)
    ):
        return False
    fits = _binary(np.array([min(low, 0)]), np.array([max(high, 0)]), qconfig).encoding.scale.item() <= 1
    chunks = (chunk[x.tensor] for _, chunk in samples.chunks(np.arange(samples.given)))
    return fits and all(map(is_whole, chunks))


def _shows_a_mask(observed: Observed) -> bool:
    """Samples without padding show only zeros. Anything else is a bias, with a range of its own."""
    return bool(observed.low.min() <= -MASKING or not (observed.low.any() or observed.high.any()))


def _integers(
    graph: Graph, terminal: Terminal, given: InputOptions, observed: Observed | None
) -> QParams | None:
    if given.scale or given.dtype not in (None, terminal.dtype):
        raise IntoneError(
            f'inputs: "{terminal.name}" is {terminal.dtype} already. Give only its range or its layout.'
        )
    if terminal.dtype == "bool":
        return QParams(Encoding(1.0), 0, 1)
    limits, role = np.iinfo(terminal.dtype), integer_limit(graph, terminal.tensor)
    least, most = (0, min(role[0], limits.max)) if role else (limits.min, limits.max)
    count = picked_among(graph, terminal.tensor)
    seen = (min(observed.low.min(), -count), max(observed.high.max(), count - 1, 1)) if observed else None
    ends = given.range or ((least, most) if role or limits.bits <= 16 else seen)
    if ends is None:
        return None
    low, high = ends
    if role and not least <= low <= high <= role[0]:
        raise IntoneError(
            f'inputs: "{terminal.name}" is {role[1]}, so its range must lie within 0 to {role[0]}.'
        )
    return QParams(Encoding(1.0), max(int(np.floor(low)), least), min(int(np.ceil(high)), most))


def _given_encoding(terminal: Terminal, point: QuantPoint, given: InputOptions) -> Encoding:
    numbers = given.scale or (), given.zero_point or (0.0,)
    count = 1 if point.axis is None else terminal.tensor.largest[point.axis]
    if any(len(listed) not in (1, count) for listed in numbers):
        several = f", or one for each of its {count} channels" if count > 1 else ""
        raise IntoneError(
            f'inputs: the scale and the zero_point of "{terminal.name}" need one number{several}.'
        )
    return Encoding(*(channels.along(listed, point.axis or 0, terminal.tensor.rank) for listed in numbers))


def _from_preparation(
    terminal: Terminal, point: QuantPoint, observed: Observed, options: Options
) -> Encoding | None:
    """Pixels as the options prepare them, if the samples are such."""
    how, count = options.images, len(observed.low)
    if how is None or any(len(numbers) not in (1, count) for numbers in (how.mean, how.std)):
        return None
    scale, zero_point = 1 / (255 * np.array(how.std)), 255 * np.array(how.mean)
    ends = np.array([observed.low, observed.high]) / scale + zero_point
    if np.abs(ends - np.clip(np.rint(ends), 0, 255)).max() > 0.01:
        return None
    return Encoding(*(channels.along(x, point.axis or 0, terminal.tensor.rank) for x in (scale, zero_point)))


def code_axes(terminal: Terminal, point: QuantPoint, layout: str) -> tuple[int, ...]:
    """The order of the model's axes in a device's layout. One without N keeps the batch in front."""
    rank, batch = terminal.tensor.rank, terminal.batch_axis or 0
    others = [axis for axis in range(rank) if axis != batch]
    ones = [axis for axis in others[:1] + others[-1:] if terminal.tensor.shape[axis] == 1]
    channel = next(iter([point.axis] if point.axis in others else ones + others), None)
    space = [axis for axis in others if axis != channel]
    letters = dict(zip("NC" + "DHW"[3 - len(space) :], [batch, channel, *space], strict=False))
    wanted = layout if "N" in layout else f"N{layout}"
    if not 2 <= rank <= 5 or sorted(wanted) != sorted(letters):
        raise IntoneError(
            f'inputs: the layout {layout} does not fit "{terminal.name}", which has {rank} axes. '
            f"Use each of the letters {', '.join(letters)} once."
        )
    return tuple(letters[letter] or 0 for letter in wanted)


def output_qparams(graph: Graph, terminal: Terminal, observed: Observed, options: Options) -> QParams:
    """One scale, over all that the samples showed: the largest scores are the ones that matter."""
    assert options.output_bits is not None
    calibrator = "mse" if options.output_bits == 16 else "minmax"  # for its headroom
    chosen = dataclasses.replace(options.everywhere, calibrator=calibrator, granularity="tensor")  # type: ignore[arg-type]
    qconfig = QConfig(chosen, options.output_bits, True, output_mode(graph, terminal.tensor, options))
    return point_qparams(graph, QuantPoint(terminal.tensor, None), observed, qconfig)
