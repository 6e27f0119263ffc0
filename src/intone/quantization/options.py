"""The options of `quantize`, and their checks."""

import dataclasses
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from intone.core.images import ImagePreparation, Resize
from intone.errors import IntoneError, suggestion
from intone.graph.passes.sentence_embedding import Pooling

Scheme = Literal["symmetric", "affine"]
Calibrator = Literal["mse", "minmax", "moving-average", "percentile", "entropy", "sigma"]
RequantizeMode = Literal["narrow", "wide", "shift"]
BITS = (2, 3, 4, 5, 6, 7, 8, 16)

_LARGEST = 1e30  # leaves room within float32

Parser = Callable[[Any], Any]


class _WrongValueError(Exception):
    """Says what the right values are."""


def _option(default: Any, parse: Parser) -> Any:
    return field(default_factory=lambda: default, metadata={"parse": parse})


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _one_of(*choices: Any) -> Parser:
    def parse(value: Any) -> Any:
        if not any(type(value) is type(choice) and value == choice for choice in choices):
            raise _WrongValueError(f"one of {', '.join(map(repr, choices))}")
        return value

    return parse


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= _LARGEST


def _between(low: float, high: float) -> Parser:
    def parse(value: Any) -> float:
        if not (_is_number(value) and low < value <= high):
            raise _WrongValueError(f"a number over {low} and at most {high}")
        return float(value)

    return parse


def _numbers(value: Any) -> tuple[float, ...]:
    numbers = [_plain(item) for item in value] if isinstance(value, list | tuple) else [value]
    if not numbers or not all(map(_is_number, numbers)):
        raise _WrongValueError("a number, or a list with one for each channel")
    return tuple(map(float, numbers))


def _positive_numbers(value: Any) -> tuple[float, ...]:
    if min(_numbers(value)) < 1 / _LARGEST:
        raise _WrongValueError("a positive number, or a list with one for each channel")
    return _numbers(value)


def _range(value: Any) -> tuple[float, ...]:
    pair = [_plain(item) for item in value] if isinstance(value, list | tuple) else []
    if len(pair) != 2 or not all(map(_is_number, pair)) or pair[0] >= pair[1]:
        raise _WrongValueError("two numbers, the lower one first")
    return _numbers(pair)


def _granularity(value: Any) -> Any:
    if value not in ("channel", "tensor") and not (type(value) is int and value > 0):
        raise _WrongValueError("'channel', 'tensor', or the number of input channels in a slice")
    return value


def _code_type(value: Any) -> Any:
    named = np.dtype(value).name if isinstance(value, type | np.dtype) else value
    return _one_of("uint8", "int8", "uint16", "int16")(named)


def _layout(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch("[NCDHW]+", value.upper())):
        raise _WrongValueError("the letters of the axes in order, such as 'HWC', 'NHWC' or 'CHW'")
    return value.upper()


def _shape(value: Any) -> tuple[int | str, ...]:
    sizes: list[Any] = [_plain(item) for item in value] if isinstance(value, list | tuple) else [None]
    named = re.compile(r"[A-Za-z_]\w*(<=[1-9]\d*)?")
    if not all(named.fullmatch(n) if isinstance(n, str) else type(n) is int and n > 0 for n in sizes):
        raise _WrongValueError(
            "a list of positive sizes or names, such as [1, 3, 224, 224] or ['batch', 'tokens<=512']"
        )
    return tuple(sizes)


def _path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise _WrongValueError("the path of a file")
    return Path(value)


def _name(value: Any) -> str:
    if not isinstance(value, str):
        raise _WrongValueError("the name of an input")
    return value


def _tensors(value: Any) -> tuple[str, ...]:
    """Exporters also name tensors by numbers."""
    names = [value] if isinstance(value, str | int) else value
    if not (isinstance(names, list | tuple) and all(type(name) in (str, int) for name in names)):
        raise _WrongValueError("the name of a tensor, or a list of such names")
    return tuple(map(str, names))


def _table(parse: Parser) -> Parser:
    def parse_all(value: Any) -> dict[str, Any]:
        if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
            raise _WrongValueError("a table whose keys are names")
        return {key: _checked(f'"{key}"', parse, item) for key, item in value.items()}

    return parse_all


def _checked(name: str, parse: Parser, value: Any) -> Any:
    try:
        return parse(_plain(value))
    except _WrongValueError as error:
        raise IntoneError(f"{name} cannot be {value!r}: it must be {error}.") from None
    except IntoneError as error:
        raise IntoneError(f"{name}: {error}") from None


def _parsers(kind: Any) -> dict[str, Parser]:
    return {f.name: f.metadata["parse"] for f in dataclasses.fields(kind) if f.metadata}


def _parsed(kind: Any, given: Any, others: Collection[str] = ()) -> dict[str, Any]:
    """The entries of `given` that are fields of `kind`, checked. None stands for the default."""
    parsers = _parsers(kind)
    known = sorted([*parsers, *others])
    if not isinstance(given, Mapping):
        raise _WrongValueError(f"a table with any of {', '.join(known)}")
    for name in given:
        if name not in known:
            raise IntoneError(f'there is no option "{name}".{suggestion(name, known)}')
    wanted = {name: value for name, value in given.items() if name in parsers and value is not None}
    return {name: _checked(name, parsers[name], value) for name, value in wanted.items()}


@dataclass(frozen=True)
class _ImageOptions:
    mean: tuple[float, ...] = _option((0.0,), _numbers)
    std: tuple[float, ...] = _option((1.0,), _positive_numbers)
    bgr: bool = _option(False, _one_of(True, False))
    resize: Resize = _option("crop", _one_of(*get_args(Resize)))


@dataclass(frozen=True)
class InputOptions:
    """An input's range, or the form in which a device has it."""

    range: tuple[float, float] | None = _option(None, _range)
    dtype: str | None = _option(None, _code_type)
    scale: tuple[float, ...] | None = _option(None, _positive_numbers)
    zero_point: tuple[float, ...] | None = _option(None, _numbers)
    layout: str | None = _option(None, _layout)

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

    weight_bits: int | None = _option(None, _one_of(*BITS))
    activation_bits: int | None = _option(None, _one_of(*BITS))
    weight_scheme: Scheme = _option("symmetric", _one_of(*get_args(Scheme)))
    activation_scheme: Scheme = _option("affine", _one_of(*get_args(Scheme)))
    granularity: Literal["channel", "tensor"] | int = _option("channel", _granularity)
    calibrator: Calibrator = _option("mse", _one_of(*get_args(Calibrator)))
    percentile: float = _option(99.99, _between(50, 100))
    sigma_lambda: float = _option(8.0, _between(0, 1000))
    momentum: float = _option(0.9, _between(0, 1))
    balance: bool = _option(True, _one_of(True, False))
    rounding: Literal["gptq", "nearest"] = _option("gptq", _one_of("gptq", "nearest"))
    bias_correction: Literal["iterative", "regular", "none"] = _option(
        "iterative", _one_of("iterative", "regular", "none")
    )
    requantize: RequantizeMode = _option("narrow", _one_of(*get_args(RequantizeMode)))


@dataclass(frozen=True)
class Options:
    everywhere: LayerOptions = field(default_factory=LayerOptions)
    images: ImagePreparation | None = None  # None: no option about photos was given
    shapes: Mapping[str, tuple[int | str, ...]] = _option({}, _table(_shape))
    inputs: Mapping[str, InputOptions] = _option(
        {}, _table(lambda given: InputOptions(**_parsed(InputOptions, given)))
    )
    state: Mapping[str, str] = _option({}, _table(_name))
    pooling: Pooling | None = _option(None, _one_of(*get_args(Pooling)))
    normalize: bool = _option(False, _one_of(True, False))
    statistics: Path | None = _option(None, _path)
    cut: tuple[str, ...] = _option((), _tensors)
    tail: Path | None = _option(None, _path)
    output_bits: int | None = _option(None, _one_of(8, 16, 32))
    layers: Mapping[str, Mapping[str, Any]] = _option({}, _table(lambda given: _parsed(LayerOptions, given)))

    def __post_init__(self) -> None:
        if self.tail and not self.cut:
            raise IntoneError("tail needs the option cut, with the tensors at which the tail starts.")
        if self.tail and (self.pooling or self.normalize):
            raise IntoneError("pooling and normalize add an output that a tail would drop. Leave one out.")

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "Options":
        """From the keyword arguments of `quantize`."""
        known = [name for kind in (Options, LayerOptions, _ImageOptions) for name in _parsers(kind)]
        images = _parsed(_ImageOptions, given, known)
        return Options(
            everywhere=LayerOptions(**_parsed(LayerOptions, given, known)),
            images=ImagePreparation(**images) if images else None,
            **_parsed(Options, given, known),
        )

    def overrides(self, names: Sequence[str]) -> dict[str, Any]:
        """What `layers` sets for a layer that goes by these names. A later pattern wins."""
        matching = (own for pattern, own in self.layers.items() if matches(pattern, names))
        return {option: value for own in matching for option, value in own.items()}

    def for_layer(self, names: Sequence[str]) -> LayerOptions:
        return dataclasses.replace(self.everywhere, **self.overrides(names))


def matches(pattern: str, names: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
