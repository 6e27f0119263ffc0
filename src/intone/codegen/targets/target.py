"""What the code generator knows about a kind of processor."""

from collections.abc import Sequence
from dataclasses import dataclass

from intone.codegen.targets.microkernel import Microkernel
from intone.core.pages import ALIGNMENT


@dataclass(frozen=True)
class InstructionSet:
    header: str  # the template with its primitives
    lanes: int  # of 32 bits, in a vector
    accumulators: int  # vector registers that a tile of sums may fill
    microkernels: Sequence[Microkernel]  # fastest first. Some form of INT16 and of INT64 is among them.


@dataclass(frozen=True)
class Costs:
    """Beside those of the microkernels."""

    weight_load: float = 2  # in loads of activations, which come from nearer
    transform: float = 0  # of Winograd's additions, beside AVX2's; 0 where it is not used
    unroll: int = 1  # steps in one turn of a GEMM's loop, where the turning itself takes time


@dataclass(frozen=True)
class MemoryPolicy:
    """For speed, unless told otherwise. A block is never less than one tile."""

    in_place: bool = False  # a kernel's output may overlap an input that dies there
    alignment: int = ALIGNMENT  # of each buffer
    is_compact: bool = False  # constants have their least type, and kernels little code
    line_buffers: bool = True  # in place of im2col, where they copy less
    near_bytes: int = 8 << 10  # of a GEMM's activations, which stay in the first cache while all weights pass
    far_bytes: int = 256 << 10  # of those in the second cache, if the weights go in chunks
    chunk_bytes: int | None = 80 << 10  # of weights that stay there beside them, while as many more come in
    chain_bytes: int = 16 << 10  # of the values that pass between a chain's groups, in the first cache


FOR_SIZE = MemoryPolicy(
    in_place=True,
    alignment=8,
    is_compact=True,
    line_buffers=False,
    near_bytes=0,
    chunk_bytes=None,
    chain_bytes=0,
)


@dataclass(frozen=True)
class Target:
    name: str
    isa: InstructionSet
    costs: Costs = Costs()
    memory: MemoryPolicy = MemoryPolicy()
    cpu: str = "baseline"  # as the bundled compiler names it
    features: frozenset[str] = frozenset()  # all that `cpu` lets it use, as `processor_features` has them
    flags: str = ""  # for gcc and clang, in an exported project
    has_cores: bool = True  # threads can share its kernels

    @property
    def lanes(self) -> int:
        return self.isa.lanes

    @property
    def packs_bits(self) -> bool:
        """Whether weights stay in as few bits as they need. Vectors would wait for their unpacking."""
        return self.memory.is_compact and self.lanes == 1
