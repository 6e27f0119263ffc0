"""The microcontrollers' cores for which an export can be measured."""

from dataclasses import dataclass

from intone.codegen import Target
from intone.errors import IntoneError, suggestion

AUTO, NONE = "auto", "none"
_MOST_UNASKED = 8 << 20  # of constants and RAM. More is not for a microcontroller, and is slow to build.
_MOST = 1 << 30  # beside the code, in 32 bits of signed address


@dataclass(frozen=True)
class Core:
    name: str
    triple: str
    cpu: str
    targets: tuple[str, ...]  # whose code it runs, the fastest last

    @property
    def flags(self) -> list[str]:
        """For the bundled compiler."""
        return ["-target", self.triple, f"-mcpu={self.cpu}", "-O2", "-g0", "-ffreestanding"]


_PLAIN = ("portable",)
_DSP = (*_PLAIN, "cortex-m-dsp")
_HELIUM = (*_DSP, "cortex-m-helium")
CORES = {
    core.name: core
    for core in (
        Core("cortex-m0", "thumb-freestanding-eabi", "cortex_m0", _PLAIN),
        Core("cortex-m3", "thumb-freestanding-eabi", "cortex_m3", _PLAIN),
        Core("cortex-m4", "thumb-freestanding-eabi", "cortex_m4", _DSP),
        Core("cortex-m7", "thumb-freestanding-eabi", "cortex_m7", _DSP),
        Core("cortex-m33", "thumb-freestanding-eabi", "cortex_m33+dsp", _DSP),
        Core("cortex-m55", "thumb-freestanding-eabihf", "cortex_m55+mve_fp", _HELIUM),
        Core("cortex-m85", "thumb-freestanding-eabihf", "cortex_m85+mve_fp", _HELIUM),
        Core("rv32imc", "riscv32-freestanding", "generic_rv32+m+c", _PLAIN),
    )
}
_USUAL = {"portable": "cortex-m3", "cortex-m-dsp": "cortex-m4", "cortex-m-helium": "cortex-m55"}


def checked_core(name: str | None, target: Target) -> Core | None:
    if name in (None, NONE):
        return None
    if name == AUTO:
        return CORES[_USUAL[target.name]] if target.name in _USUAL else None
    if name not in CORES:
        raise IntoneError(f'--core cannot be "{name}".{suggestion(name, [*CORES, AUTO, NONE])}')
    if target.name not in (core := CORES[name]).targets:
        raise IntoneError(
            f"--core {name} does not run the code of the target {target.name}. "
            f"Give it --target {core.targets[-1]}."
        )
    return core


def is_worth_building(name: str | None, data_bytes: int) -> bool:
    if name == AUTO:
        return data_bytes <= _MOST_UNASKED
    if data_bytes > _MOST:
        raise IntoneError(
            f"--core {name} cannot hold this model: its constants and RAM are {data_bytes:,} bytes, and the "
            f"limit is {_MOST:,}. Leave --core out, or quantize it with smaller shapes."
        )
    return True
