"""Arm's microcontrollers with the DSP extension."""

from dataclasses import replace

from intone.codegen.targets.portable import PLAIN_C, PORTABLE_SMALL

CORTEX_M_DSP = replace(
    PORTABLE_SMALL,
    name="cortex-m-dsp",
    isa=replace(PLAIN_C, header="targets/cortex_m.h.j2", accumulators=4),
    costs=replace(PORTABLE_SMALL.costs, unroll=4),
    cpu="cortex_m4",
    flags="-mcpu=cortex-m4 -mthumb",
)
