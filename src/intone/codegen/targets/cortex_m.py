"""Arm's microcontrollers: with the DSP extension, and with Helium."""

from dataclasses import replace

from intone.codegen.targets.microkernel import INT8_SIGNED, INT16, INT16_SUM64, INT64
from intone.codegen.targets.portable import PLAIN_C, PORTABLE_SMALL
from intone.codegen.targets.target import InstructionSet

CORTEX_M_DSP = replace(
    PORTABLE_SMALL,
    name="cortex-m-dsp",
    isa=replace(PLAIN_C, header="targets/cortex_m.h.j2", accumulators=4),
    costs=replace(PORTABLE_SMALL.costs, unroll=4),
    cpu="cortex_m4",
    flags="-mcpu=cortex-m4 -mthumb",
)

# Only the even registers can take such a sum, which leaves room for one vector of them.
_ACROSS = [
    replace(ukernel, name=name, depth=depth, tiles=[(1, 1)], accumulator="across", total="join_across")
    for ukernel, name, depth in ((INT8_SIGNED, "int8_across", 16), (INT16, "int16_across", 8))
]
CORTEX_M_HELIUM = replace(
    CORTEX_M_DSP,
    name="cortex-m-helium",
    isa=InstructionSet("targets/helium.h.j2", 4, 4, (*_ACROSS, INT16_SUM64, INT64)),
    cpu="cortex_m55+mve_fp",
    flags="-mcpu=cortex-m55 -mthumb -mfloat-abi=hard",
)
