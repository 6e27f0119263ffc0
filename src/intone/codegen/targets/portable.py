"""Plain C, for any processor."""

from intone.codegen.targets.microkernel import INT8, INT8_SIGNED, INT16, INT16_SUM64, INT64
from intone.codegen.targets.target import FOR_SIZE, Costs, InstructionSet, Target

PLAIN_C = InstructionSet(
    "targets/portable.h.j2", 1, 8, microkernels=(INT8, INT8_SIGNED, INT16, INT16_SUM64, INT64)
)
PORTABLE = Target("portable", PLAIN_C)
# Exported code has one core and little memory in mind, where a Session has neither.
PORTABLE_SMALL = Target("portable", PLAIN_C, Costs(weight_load=1.5), FOR_SIZE, has_cores=False)
