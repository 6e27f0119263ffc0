"""The flash and the stack that exported code takes on a microcontroller, from a build of it."""

import io
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from elftools.common.construct_utils import ULEB128
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from intone.codegen.toolchain import run_compiler
from intone.export.c.cores import Core
from intone.export.written import Footprint

# With a section for each function and each table, the relocations say which of them reaches which.
_MEASURING = ("-ffunction-sections", "-fdata-sections", "-fstack-size-section", "-fno-unwind-tables")


def measure(source: Path, core: Core) -> Footprint:
    with tempfile.TemporaryDirectory() as folder:
        run_compiler(["cc", *core.flags, *_MEASURING, "-c", str(source), "-o", "built.o"], Path(folder))
        elf = ELFFile(io.BytesIO(Path(folder, "built.o").read_bytes()))
    loaded = [x for x in elf.iter_sections() if x["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    code = sum(x["sh_size"] for x in loaded if x["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
    constants = sum(x["sh_size"] for x in loaded if x.name.startswith((".rodata", ".srodata")))
    calls = _Calls.of(elf)
    stack = max(map(calls.deepest, calls.frames))
    return Footprint(core.name, " ".join(core.flags), code, constants, stack, calls.helpers)


@dataclass(frozen=True)
class _Calls:
    """Sections go by their indices. A function that reads a table of functions may call any of them."""

    frames: dict[int, int]  # each function's own bytes of stack
    reached: dict[int, set[int]]
    helpers: list[str]  # functions of the compiler's library

    @staticmethod
    def of(elf: ELFFile) -> "_Calls":
        (table,) = (x for x in elf.iter_sections() if isinstance(x, SymbolTableSection))
        symbols = list(table.iter_symbols())
        frames, reached, helpers = {}, defaultdict[int, set[int]](set), set()
        for section in elf.iter_sections():
            if section.name == ".stack_sizes":  # the function's address, and then its frame
                frames[section["sh_link"]] = ULEB128("bytes").parse(section.data()[elf.elfclass // 8 :])
            elif isinstance(section, RelocationSection):
                for symbol in (symbols[x["r_info_sym"]] for x in section.iter_relocations()):
                    if isinstance(symbol["st_shndx"], int):
                        reached[section["sh_info"]].add(symbol["st_shndx"])
                    elif symbol.name and "unwind" not in symbol.name:
                        helpers.add(symbol.name)
        return _Calls(frames, reached, sorted(helpers))

    def deepest(self, section: int, callers: frozenset[int] = frozenset()) -> int:
        """No function recurses, but one can reach itself by its labels and its jump tables."""
        callers |= {section}
        below = (self.deepest(callee, callers) for callee in self.reached[section] - callers)
        return self.frames.get(section, 0) + max(below, default=0)
