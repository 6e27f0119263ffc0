"""The options of `quantize`, each with its type, its default and its help. The flags are made from these."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta

from intone.core.images import ImagePreparation, Resize
from intone.errors import IntoneError, naming, suggestion

Bits = Literal[2, 3, 4, 5, 6, 7, 8, 16]
Scheme = Literal["symmetric", "affine"]
Calibrator = Literal["mse", "minmax", "moving-average", "percentile", "entropy", "sigma"]
RequantizeMode = Literal["narrow", "wide", "shift"]
BITS = get_args(Bits)

_LARGEST = 1e30  # leaves room within float32

# A description says what a value must be. A Literal and a bool need none.
_Number = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
_Count = Annotated[int, Meta(gt=0)]
_Numbers = Annotated[
    tuple[_Number, ...], Meta(min_length=1, description="a number, or a list with one for each channel")
]
_PositiveNumbers = Annotated[
    tuple[Annotated[float, Meta(ge=1 / _LARGEST, le=_LARGEST)], ...],
    Meta(min_length=1, description="a positive number, or a list with one for each channel"),
]
_Range = Annotated[tuple[_Number, _Number], Meta(description="two numbers, the lower one first")]
_Layout = Annotated[
    str,
    Meta(
        pattern=r"(?i)^[NCDHW]+\Z",
        description="the letters of the axes in order, such as 'HWC', 'NHWC' or 'CHW'",
    ),
]
_Granularity = Annotated[
    Literal["channel", "tensor"] | _Count,
    Meta(description="'channel', 'tensor', or the number of input channels in a slice"),
]
_Shape = Annotated[
    tuple[_Count | Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*(<=[1-9]\d*)?\Z")], ...],
    Meta(
        description="a list of positive sizes or names, such as [1, 3, 224, 224] or ['batch', 'tokens<=512']"
    ),
]
_Input = Annotated[str, Meta(description="the name of an input")]
_Tensors = Annotated[tuple[str, ...], Meta(description="the name of a tensor, or a list of such names")]
_Overrides = Mapping[str, Any]  # some of the fields of LayerOptions
_File = Annotated[Path, Meta(description="the path of a file")]


def _option(default: Any, metavar: str, help: str) -> Any:
    """A field that is also a flag. Without a `metavar`, the flag lists the choices."""
    return field(
        default_factory=lambda: default, metadata={"default": default, "metavar": metavar, "help": help}
    )


@dataclass(frozen=True)
class _ImageOptions:
    mean: _Numbers = _option((0.0,), "R,G,B", "Subtracted from a photo's pixels, on a 0..1 scale.")
    std: _PositiveNumbers = _option((1.0,), "R,G,B", "Then divides them.")
    bgr: bool = _option(False, "", "Whether the model takes blue first.")
    resize: Resize = _option("crop", "", "How a photo gets its size.")


@dataclass(frozen=True)
class InputOptions:
    """An input's range, or the form in which a device has it."""

    range: _Range | None = None
    dtype: Literal["uint8", "int8", "uint16", "int16"] | None = None
    scale: _PositiveNumbers | None = None
    zero_point: _Numbers | None = None
    layout: _Layout | None = None

    def __post_init__(self) -> None:
        if self.scale and self.range:
            raise IntoneError("give a range or a scale, not both.")
        if self.scale and not self.dtype:
            raise IntoneError("a scale needs a dtype: uint8, int8, uint16 or int16.")
        if self.zero_point and max(map(abs, self.zero_point)) > 2**20:
            raise IntoneError("a zero_point must be within 2**20 of zero.")
        if self.zero_point and not self.scale:
            raise IntoneError("a zero_point needs a scale.")


@dataclass(frozen=True)
class LayerOptions:
    """What can differ from layer to layer. Activation options hold for what the layer reads."""

    weight_bits: Bits | None = _option(None, "2..8|16", "Default: 8, and 16 where 8 measurably fails.")
    activation_bits: Bits | None = _option(
        None, "2..8|16", "Of the values between layers. Default: likewise."
    )
    weight_scheme: Scheme = _option("symmetric", "", "Affine lets a range of weights lie off centre.")
    activation_scheme: Scheme = _option("affine", "", "Likewise, for the values between layers.")
    granularity: _Granularity = _option(
        "channel", "channel|tensor|N", "What shares a scale; N is a group of input channels."
    )
    calibrator: Calibrator = _option("mse", "", "How a range is chosen from the samples.")
    percentile: Annotated[float, Meta(gt=50, le=100)] = _option(99.99, "P", "For the calibrator percentile.")
    sigma_lambda: Annotated[float, Meta(gt=0, le=1000)] = _option(
        8.0, "L", "For the calibrator sigma: standard deviations."
    )
    momentum: Annotated[float, Meta(gt=0, le=1)] = _option(0.9, "M", "For the calibrator moving-average.")
    balance: bool = _option(True, "", "Give each channel between layers a scale of its own.")
    rounding: Literal["gptq", "nearest"] = _option("gptq", "", "Of weights; gptq makes their errors cancel.")
    bias_correction: Literal["iterative", "regular", "none"] = _option(
        "iterative", "", "How biases make up for the mean error."
    )
    requantize: RequantizeMode = _option("narrow", "", "Rescale sums in 32 bits, in 64, or by a shift alone.")


@dataclass(frozen=True)
class Options:
    everywhere: LayerOptions = field(default_factory=LayerOptions)
    images: ImagePreparation | None = None  # None: no option about photos was given
    sample_rate: Annotated[int, Meta(gt=0, le=1_000_000)] | None = _option(
        None, "HZ", "That the model was trained on; recordings are converted to it. Default: theirs."
    )
    shapes: Mapping[str, _Shape] = _option(
        {}, "INPUT=1,3,224,224", "Sizes that the model leaves open; or 'INPUT=batch,tokens<=512'."
    )
    inputs: Mapping[str, InputOptions] = _option(
        {}, "INPUT:KEY=VALUE,...", "Its range, or a device's dtype, scale, zero_point and layout."
    )
    state: Mapping[str, _Input] = _option(
        {}, "OUTPUT=INPUT", "An output that is fed back, and so shares the input's scale."
    )
    pooling: Literal["mean", "cls"] | None = _option(
        None, "", "Append a sentence embedding, made from the token vectors."
    )
    normalize: bool = _option(False, "", "Give that embedding the length 1.")
    compute_padding: bool = _option(
        False, "", "Compute the outputs of masked tokens too. Default: they are 0."
    )
    statistics: _File | None = _option(None, "FILE", "Keep the float model's statistics here, or reuse them.")
    cut: _Tensors = _option((), "TENSOR,...", "Quantize only up to these tensors.")
    tail: _File | None = _option(None, "TAIL.onnx", "Write what follows the cut here, in float.")
    output_bits: Literal[8, 16, 32] | None = _option(None, "", "Default: as many as cost nothing.")
    context: Annotated[int, Meta(gt=1, le=1 << 20)] | None = _option(
        None, "TOKENS", "The longest text of a language model. Default: 2048, or its own limit if less."
    )
    lstm_state: Literal["reset", "ports"] | None = _option(
        None, "", "Whether the LSTMs of a quantized .tflite file start afresh, or take and give their state."
    )
    layers: Mapping[str, _Overrides] = _option(
        {}, "GLOB:KEY=VALUE,...", "Options for some nodes or operators."
    )

    def __post_init__(self) -> None:
        if self.tail and not self.cut:
            raise IntoneError("tail needs the option cut, with the tensors at which the tail starts.")
        if self.tail and (self.pooling or self.normalize):
            raise IntoneError("pooling and normalize add an output that a tail would drop. Leave one out.")

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "Options":
        """From the keyword arguments of `quantize`."""
        images = _parsed(_ImageOptions, given, FIELDS)
        return Options(
            everywhere=LayerOptions(**_parsed(LayerOptions, given, FIELDS)),
            images=ImagePreparation(**images) if images else None,
            **_parsed(Options, given, FIELDS),
        )

    @property
    def sets_widths(self) -> bool:
        """Whether the user chose bits, or the codes of an input."""
        tables = (vars(self.everywhere), *self.layers.values())
        chosen = any(table.get(name) for table in tables for name in ("weight_bits", "activation_bits"))
        return chosen or self.output_bits in (8, 16) or any(x.dtype or x.range for x in self.inputs.values())

    def overrides(self, names: Sequence[str]) -> dict[str, Any]:
        """What `layers` sets for a layer that goes by these names. A later pattern wins."""
        matching = (table for pattern, table in self.layers.items() if matches(pattern, names))
        return {option: value for table in matching for option, value in table.items()}

    def for_layer(self, names: Sequence[str]) -> LayerOptions:
        return dataclasses.replace(self.everywhere, **self.overrides(names))


def _fields(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {x.name: x for x in dataclasses.fields(kind) if x.metadata or kind is InputOptions}


FIELDS = _fields(_ImageOptions) | _fields(Options) | _fields(LayerOptions)


def matches(pattern: str, names: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def plain(item: Any) -> Any:
    """With NumPy's values and types, paths and tuples as TOML would have them, and without unset entries."""
    import numpy as np  # not at the top, since the command line reads the options before it prints help

    if isinstance(item, Mapping):
        return {key: plain(value) for key, value in item.items() if value is not None}
    if isinstance(item, list | tuple):
        return list(map(plain, item))
    if isinstance(item, np.dtype) or (isinstance(item, type) and issubclass(item, np.number)):
        return np.dtype(item).name
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    return item.tolist() if isinstance(item, np.ndarray | np.generic) else item


def type_of(option: dataclasses.Field[Any]) -> Any:
    """Without the None that stands for a default."""
    parts = get_args(option.type)
    return parts[0] if type(None) in parts else option.type


def _parsed(kind: Any, given: Mapping[Any, Any], others: Collection[str] = ()) -> dict[str, Any]:
    """The entries of `given` that are fields of `kind`, checked. None stands for the default."""
    fields = _fields(kind)
    for name in given:
        if name not in fields and name not in others:
            raise IntoneError(f'there is no option "{name}".{suggestion(name, sorted({*fields, *others}))}')
    wanted = {name: value for name, value in given.items() if name in fields and value is not None}
    return {name: _checked(name, type_of(fields[name]), value) for name, value in wanted.items()}


def _checked(name: str, kind: Any, value: Any) -> Any:
    """Tables are walked here, so that an error names its entry."""
    record = InputOptions if kind is InputOptions else LayerOptions if kind == _Overrides else None
    try:
        if not record and get_origin(kind) is not Mapping:
            return _converted(value, kind)
        table = msgspec.convert(value, dict[str, Any])
    except (ValueError, OverflowError):
        rule = f"a table with any of {', '.join(sorted(_fields(record)))}" if record else _rule(kind)
        raise IntoneError(f"{name} cannot be {value!r}: it must be {rule}.") from None
    with naming(name):
        if record is InputOptions:
            return InputOptions(**_parsed(record, table))
        if record:
            return _parsed(record, table)
        return {key: _checked(f'"{key}"', get_args(kind)[1], item) for key, item in table.items()}


def _converted(given: Any, kind: Any) -> Any:
    value = plain(given)
    if kind in (_Numbers, _PositiveNumbers, _Tensors) and not isinstance(value, list):
        value = [value]
    if kind == _Tensors:  # exporters also name tensors by numbers
        value = [str(name) if type(name) is int else name for name in value]
    value = msgspec.convert(value, kind, dec_hook=lambda _, path: Path(path))
    if isinstance(given, Set) or (kind == _Range and value[0] >= value[1]):  # a set has no order
        raise ValueError
    return value.upper() if kind == _Layout else value


def _rule(kind: Any) -> str:
    if get_origin(kind) is Mapping:
        return "a table whose keys are names"
    if get_origin(kind) is Annotated:
        limits = get_args(kind)[1]
        return str(limits.description or f"a number over {limits.gt} and at most {limits.le}")
    return f"one of {', '.join(map(repr, get_args(kind) or (True, False)))}"
