"""An epilogue for several vectors at once, each statement for all of them before the next.

One vector's statements form a chain. Where that has slow steps, a processor cannot look far enough ahead to
find the next vector's work, and stands idle.
"""

import re
from collections.abc import Sequence

from intone.codegen.targets import Target

TOGETHER = 4  # vectors, where no tile decides their number
LOOKUPS = ("lookup",)
LONG_PRODUCTS = ("mul_add_shr", "mul64")

_DECLARATION = re.compile(r"(?:const )?(v\d+) (\w+)")
_VECTOR = re.compile(r"\b(?:t\d+|step\d+|acc)\b")


def has_any(steps: Sequence[str], epilogue: Sequence[str], target: Target) -> bool:
    return target.lanes > 1 and any(step in line for line in epilogue for step in steps)


def interleaved(epilogue: Sequence[str], most: int, count: str, counter: str, value: str) -> list[str]:
    """For `count` vectors, of `most`. They differ in `counter`, whose `value` follows from `each`."""
    lines = []
    for line in epilogue:
        if declared := _DECLARATION.match(line):
            lines.append(f"{declared[0].removeprefix('const ')}[{most}];")
            line = line[declared.start(2) :]
        if "(" in line or "=" in line:
            own = _VECTOR.sub(r"\g<0>[each]", line)
            if re.search(rf"\b{counter}\b", own):
                own = f"{{ const idx {counter} = {value}; {own} }}"
            lines.append(f"UNROLL for (int each = 0; each < {count}; each++) {own}")
    return lines
