"""Random changes to the JSON and the tensors of a .intone file. Most keep its types, to get far."""

import copy
import dataclasses

import numpy as np

from intone.ir import ops

EDGES = [
    sign * 2**bits + near for bits in (7, 8, 15, 16, 31, 32, 62, 63) for sign in (1, -1) for near in (-1, 0)
]
REALS = [0.0, -1.0, 0.5, 1e-45, 1e-30, 1e30, 1e308, 2.0**21, float("nan"), float("inf")]
WORDS = [
    *(
        "sum",
        "max",
        "min",
        "up",
        "even",
        "left",
        "right",
        "equal",
        "less",
        "bool",
        "int8",
        "int64",
        "float16",
    ),
    *("", "*/ #error /*", "a\\\nb??/", '"%n\0', "\ud800", "é" * 300, "{{ 1 / 0 }}"),
]
JUNK = [None, True, -1, 0, 1, 2**64, 0.5, "t0", [], [1], [[0]], {}, {"symbol": "tokens", "bound": 9}]
TYPES = ["u1", "i1", "u2", "i2", "i4", "i8", "f8"]


class Mutator:
    def __init__(self, rng, document, tensors):
        self.rng, self.document, self.tensors = rng, document, tensors

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def change_a_value(self):
        """Gives its position."""
        values = self.document["values"]
        step = values[position := int(self.rng.integers(len(values)))]
        kind = self.pick(["attribute"] * 6 + ["source"] * 2 + ["operator", "default", "anything"])
        if kind == "source" and step.get("inputs"):
            step["inputs"][self.rng.integers(len(step["inputs"]))] = int(self.rng.integers(max(position, 1)))
        elif kind == "operator":
            alike = [name for name, op in ops.OPERATORS.items() if op.arity == len(step.get("inputs", ()))]
            step["op"] = self.pick(alike or list(ops.OPERATORS))
            donors = [own["attributes"] for own in values if own["op"] == step["op"] and own is not step]
            step["attributes"] = copy.deepcopy(self.pick(donors)) if donors else {}
        elif kind == "default" and (fields := dataclasses.fields(ops.OPERATORS[step["op"]])):
            field = self.pick(fields)
            step["attributes"][field.name] = self.changed(
                field.default if type(field.default) in (int, str) else 1
            )
        else:
            self.change_within(
                step if kind == "anything" else step.get("packed") or step["attributes"] or step
            )
        return position

    def change_the_rest(self):
        key = self.pick(["inputs", "inputs", "outputs", "outputs", "results", None])
        if key in ("inputs", "outputs") and self.rng.random() < 0.4:
            self.pick(self.document[key]).update(self.pick(self._port_fields()))
        else:
            self.change_within(self.document[key] if key else self.document)

    def _port_fields(self):
        axis = self.pick([0, 1, 2, -1])
        return [
            {"batch_axis": axis},
            {"dtype": self.pick(["float16", "float32", "float64", "bool", "uint8", "int16", "int64"])},
            {"dtype": "float32", "encoding": {"scale": self.pick(REALS), "zero_point": self.pick(REALS)}},
            {"code_axes": self.rng.permutation(self.pick([1, 2, 3, 4])).tolist()},
            {"trim": {"axis": axis, "count": "y1"}},
            {"calibrated": [self.pick(EDGES), self.pick(EDGES)]},
            {self.pick(["is_mask", "is_count"]): True},
            {"name": self.pick(WORDS)},
        ]

    def change_within(self, holder):
        while holder:
            key = self.pick(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (isinstance(holder[key], dict | list) and holder[key] and self.rng.random() < 0.93):
                if self.rng.random() < 0.04:
                    del holder[key]
                else:
                    holder[key] = self.changed(holder[key])
                return
            holder = holder[key]

    def changed(self, item):
        if self.rng.random() < 0.06 or item is None or isinstance(item, dict):
            return copy.deepcopy(self.pick(JUNK))
        if isinstance(item, bool):
            return not item
        if isinstance(item, int):
            near = [item + 1, item - 1, item + 1, item * 2, item // 2, -item, 0, 1, 2, 3, 17, 33, 63, 64]
            return self.pick(near if self.rng.random() < 0.7 else EDGES)
        if isinstance(item, float):
            return self.pick([item * 3, item + 0.5, *REALS])
        if isinstance(item, list):
            return self.pick([item[1:], item[::-1], item + item[-1:]])
        if item not in self.tensors:
            return self.pick(WORDS)
        self.tensors[name := f"t{len(self.tensors)}"] = np.ascontiguousarray(self._array(self.tensors[item]))
        return name

    def _array(self, array):
        kind = self.pick(["ends"] * 4 + ["fill", "type", "turn", "shorter", "flat", "other"])
        if kind in ("ends", "fill") and array.size:
            array = array.astype(
                self.pick([array.dtype, array.dtype, "f8" if array.dtype.kind == "f" else "i8"])
            )
            if array.dtype.kind == "f":
                ends = REALS
            else:
                ends = [
                    n
                    for n in (-1, 0, 1, *EDGES)
                    if np.iinfo(array.dtype).min <= n <= np.iinfo(array.dtype).max
                ]
            array.flat[self.rng.integers(array.size) if kind == "ends" else slice(None)] = self.pick(ends)
            return array
        with np.errstate(all="ignore"):
            return {
                "type": array.astype(self.pick(TYPES)),
                "turn": array.T,
                "shorter": self.pick([array[1:], array[..., 1:], array[:1], array[..., :1], array[None]]),
                "flat": array.ravel(),
            }.get(kind, self.pick(list(self.tensors.values())))
