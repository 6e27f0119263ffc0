"""Functions of one number whose slope is moderate everywhere. Each becomes a table."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from intone.core.channels import Array
from intone.graph.ops.elementwise import Elementwise

# Abramowitz and Stegun's 7.1.26, which errs by under 1.5e-7.
_ERFC_SCALE, _ERFC_TERMS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class Function(Elementwise):
    """Those with ONNX's names have its attributes and defaults."""

    is_exponential: ClassVar[bool] = False  # a quotient or a logarithm of it can still be smooth

    @abstractmethod
    def of(self, x: Array) -> Array: ...

    def evaluate(self, *chunks: Array) -> Array:
        return self.of(chunks[0])


@dataclass(frozen=True)
class Chain(Function):
    """Elementwise steps in turn. A float argument is itself; the int 0 is the input, 1 and up are steps."""

    steps: tuple[tuple[Elementwise, tuple[int | float, ...]], ...]

    @property
    def is_monotone(self) -> bool:
        return all(op.is_monotone and sum(isinstance(x, int) for x in given) == 1 for op, given in self.steps)

    def of(self, x: Array) -> Array:
        results = [x]
        for op, given in self.steps:
            results.append(
                op.evaluate(*(results[n] if isinstance(n, int) else x.dtype.type(n) for n in given))
            )
        return results[-1]


class Abs(Function):
    keeps_small = True

    def of(self, x: Array) -> Array:
        return np.asarray(np.abs(x))


@dataclass(frozen=True)
class WholePower(Function):
    keeps_small = True
    exponent: int

    def of(self, x: Array) -> Array:
        return x if self.exponent == 1 else WholePower(self.exponent - 1).of(x) * x


class Exp(Function):
    is_exponential = rises = True

    def of(self, x: Array) -> Array:
        return np.asarray(np.exp(x))


class Sigmoid(Function):
    is_exponential = rises = True

    def of(self, x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))


class Softplus(Function):
    is_exponential = rises = True

    def of(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


class Tanh(Function):
    rises = True

    def of(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))


class Erf(Function):
    rises = True

    def of(self, x: Array) -> Array:
        step = 1 / (1 + _ERFC_SCALE * np.abs(x))
        rest = np.exp(-x * x) * step
        total = np.full_like(step, _ERFC_TERMS[0])
        for term in _ERFC_TERMS[1:]:
            total *= step
            total += term
        # Near zero, 1 less the rest would lose the digits.
        return np.where(
            np.abs(x) < 0.04, x * (1.1283792 - 0.3761264 * x * x), np.copysign(1 - rest * total, x)
        )


@dataclass(frozen=True)
class Gelu(Function):
    approximate: str = "none"

    def of(self, x: Array) -> Array:
        is_tanh = self.approximate == "tanh"
        gate = np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)) if is_tanh else Erf().of(x * 0.5**0.5)
        return np.asarray((gate + 1) * x / 2)


@dataclass(frozen=True)
class HardSigmoid(Function):
    rises = True
    alpha: float = 0.2
    beta: float = 0.5

    def of(self, x: Array) -> Array:
        return np.clip(self.alpha * x + self.beta, 0, 1)


class HardSwish(Function):
    def of(self, x: Array) -> Array:
        return np.asarray(x * HardSigmoid(1 / 6).of(x))


class Mish(Function):
    def of(self, x: Array) -> Array:
        return np.asarray(x * np.tanh(Softplus().of(x)))


@dataclass(frozen=True)
class LeakyRelu(Function):
    alpha: float = 0.01

    @property
    def is_monotone(self) -> bool:
        return self.alpha >= 0

    def of(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * x, x)


@dataclass(frozen=True)
class Elu(Function):
    alpha: float = 1.0

    @property
    def is_monotone(self) -> bool:
        return self.alpha >= 0

    def of(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


@dataclass(frozen=True)
class Selu(Function):
    alpha: float = 1.6732631921768188
    gamma: float = 1.0507010221481323

    def of(self, x: Array) -> Array:
        return self.gamma * Elu(self.alpha).of(x)


@dataclass(frozen=True)
class Celu(Function):
    alpha: float = 1.0

    def of(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x / self.alpha), x)


class Softsign(Function):
    def of(self, x: Array) -> Array:
        return np.asarray(x / (1 + np.abs(x)))


class Atan(Function):
    def of(self, x: Array) -> Array:
        return np.asarray(np.arctan(x))


class Asinh(Function):
    def of(self, x: Array) -> Array:
        return np.asarray(np.arcsinh(x))


class Sinh(Function):
    def of(self, x: Array) -> Array:
        return np.asarray(np.sinh(x))


class Cosh(Function):
    def of(self, x: Array) -> Array:
        return np.asarray(np.cosh(x))
