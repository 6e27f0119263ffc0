"""The records of a .intone file. docs/file-format.md describes them.

Their names, fields and defaults are the format, so a change here needs a new version and a migration.
Each stands for one class in memory, field by field in order. That class is free to have other names,
and further fields at its end.
"""

import sys
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

VERSION = 2

Int = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Real = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Ints = tuple[Int, ...]
Bits = Annotated[int, msgspec.Meta(ge=1, le=64)]
Kind = Literal["sum", "max", "min"]


class IntArray(np.ndarray[Any, Any]):
    """In JSON it is the name of a tensor, or its one element."""


class RealArray(np.ndarray[Any, Any]):
    """Likewise."""


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


def _record(name: str, /, **fields: Any) -> type[Record]:
    """A field is its type, or its type and its default."""
    listed: list[Any] = [
        (key, *field) if isinstance(field, tuple) else (key, field) for key, field in fields.items()
    ]
    return msgspec.defstruct(name, listed, bases=(Record,), module=__name__)  # type: ignore[return-value]


class Symbol(Record, frozen=True):
    symbol: str
    bound: Int
    least: Int = 1


class Call(NamedTuple):
    function: Literal["+", "-", "*", "//", "min", "max", "<", "=="]
    a: "Size"
    b: "Size"


Size = Int | Symbol | Call
Shape = tuple[Size, ...]


class Guard(Record, frozen=True):
    condition: Size
    text: str


class Encoding(Record, frozen=True):
    scale: RealArray
    zero_point: RealArray


class Origin(Record, frozen=True):
    node: str = ""
    operator: str = ""
    tensor: str = ""
    axes: Ints | None = None
    encoding: Encoding | None = None


class Packed(Record, frozen=True):
    shape: Ints
    bits: Int
    base: IntArray
    data: IntArray
    step: Int = 1


class Value(Record, frozen=True):
    op: str
    attributes: Any  # the record that ATTRIBUTES has for `op`
    origin: Origin
    inputs: Ints = ()
    packed: Packed | None = None  # stands in for a constant's attributes


class Window(Record, frozen=True):
    kernel: Ints
    strides: Ints
    dilations: Ints
    before: Shape
    after: Shape


class BlockWeights(Record, frozen=True):
    codes: IntArray
    multipliers: IntArray
    scales: IntArray
    bits: Int
    depth: Int


class Scan(Record, frozen=True):
    values: tuple[Value, ...]
    results: Ints
    reverse: bool = False


ATTRIBUTES: dict[str, type[Record]] = {
    **{name: _record(name) for name in ("matmul", "add", "sub", "mul", "div", "min", "max")},
    **{name: _record(name) for name in ("isqrt", "bit_length", "select")},
    "input": _record("input", label=str, dims=Shape, low=Int, high=Int),
    "constant": _record("constant", data=IntArray),
    "conv": _record("conv", window=Window, pad_value=IntArray, groups=(Int, 1)),
    "shift": _record("shift", direction=Literal["left", "right"]),
    "compare": _record("compare", relation=Literal["equal", "less"]),
    "requantize": _record(
        "requantize",
        **dict.fromkeys(("lo", "hi", "origin", "multiplier", "offset", "shift"), IntArray),
        **dict.fromkeys(("zero_point", "y_min", "y_max"), IntArray),
        ties=(Literal["up", "even", "away"], "up"),
    ),
    "lookup": _record("lookup", table=IntArray, fraction_bits=(Int, 0)),
    "threshold": _record("threshold", limits=IntArray, start=IntArray, direction=IntArray),
    "reduce": _record("reduce", kind=Kind, axes=Ints),
    "pool": _record("pool", kind=Kind, window=Window, pad_value=IntArray),
    "top_k": _record("top_k", count=Int),
    "nms": _record("nms", count=Int, floor=Int, overlap=Int),
    "scan": Scan,
    "reshape": _record("reshape", dims=Shape),
    "transpose": _record("transpose", order=Ints),
    "slice": _record("slice", starts=Shape, sizes=Shape, strides=Ints),
    "concat": _record("concat", axis=Int),
    "pad": _record("pad", before=Shape, after=Shape, value=IntArray),
    "gather": _record("gather", axis=Int),
    "broadcast": _record("broadcast", dims=Shape),
    "block_matmul": _record("block_matmul", weights=BlockWeights, shift=Int, budget=Int),
    "block_gather": _record("block_gather", weights=BlockWeights, shift=Int),
    "normalize": _record("normalize", gains=IntArray, epsilon=Int, is_centred=(bool, False)),
    "cache": _record("cache", length=Int, role=Literal["keys", "values"]),
    "attention": _record("attention", window=Int),
}


class Embedding(Record, frozen=True):
    output: str
    pooling: Literal["mean", "cls"] | None
    normalize: bool


class Trim(Record, frozen=True):
    axis: Int
    count: str


class Masked(Record, frozen=True):
    code: Int
    real: Real | Literal["inf", "-inf"]


class Port(Record, frozen=True):
    name: str
    dtype: Literal[
        "bfloat16",
        "float16",
        "float32",
        "float64",
        "bool",
        "uint8",
        "int8",
        "uint16",
        "int16",
        "int32",
        "int64",
    ]
    shape: Shape
    batch_axis: Int | None
    encoding: Encoding
    code_axes: Ints | None = None
    is_mask: bool = False
    trim: Trim | None = None
    is_count: bool = False
    calibrated: tuple[Int, Int] | None = None
    masked: Masked | None = None
    ties: Literal["even", "away"] = "even"


class Images(Record, frozen=True):
    mean: tuple[Real, ...]
    std: tuple[Real, ...]
    bgr: bool
    resize: Literal["crop", "stretch", "letterbox"]


class Language(Record, frozen=True):
    tokenizer: IntArray  # the bytes of its JSON
    end_tokens: Ints = ()
    chat_template: str | None = None
    special_tokens: dict[str, str] = {}


class Task(Record, frozen=True):
    """How samples are read and outputs judged. Running a program needs none of it."""

    images: Images | None = None
    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    embedding: Embedding | None = None
    cut: tuple[str, ...] = ()
    sample_rate: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] | None = None
    language: Language | None = None


class QParams(Record, frozen=True):
    encoding: Encoding
    low: Int
    high: Int
    per_token: tuple[Bits, bool] | None = None  # its bits, and whether it is symmetric


class Codes(Record, frozen=True):
    """[outputs, taps, channels]: some of the program's constants, joined along an axis, or else `data`."""

    constants: Ints = ()
    axis: Int = 0
    order: IntArray | None = None  # of their channels
    data: IntArray | None = None


class Weights(Record, frozen=True):
    codes: Codes
    scales: RealArray
    width: Int
    bias: RealArray
    bits: Bits
    reads: QParams | None = None


class Table(Record, frozen=True):
    codes: Codes
    factors: IntArray
    scales: RealArray
    bits: Bits


class Plan(Record, frozen=True):
    """How the model was quantized, by the original's tensors. Running it needs none of this."""

    source: str  # the hash of the original
    points: dict[str, QParams]
    outputs: dict[str, QParams]
    weights: dict[str, Weights]
    tables: dict[str, Table]


class Document(Record, frozen=True):
    version: Int
    values: tuple[Value, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    results: Ints  # the value of each output
    guards: tuple[Guard, ...] = ()
    task: Task = Task()
    plan: Plan | None = None
    typical: dict[str, Int] = {}
