"""The sizes that an export reports, against binutils and against a run."""

import re

import pytest

from intone import IntoneError
from intone.codegen.toolchain import run_compiler
from intone.export import export
from intone.export.c.cores import CORES
from intone.ir import Value, ops

from support.machines import MACHINES, TESTS, need, run
from support.models import small_model
from support.programs import model_of, variable

HELPERS_STACK = 128  # the most that those of bare.c take
WRITTEN = 0.8  # of the figure, at least: a run need not write all that a frame reserves


@pytest.mark.parametrize(
    ("core", "kind"),
    [
        ("cortex-m0", "signed"),
        ("cortex-m3", "recurrent"),
        ("cortex-m4", "cnn"),
        ("cortex-m4", "picture"),
        ("cortex-m55", "signed"),
    ],
)
def test_the_stack_is_what_a_run_takes(core, kind, tmp_path):
    machine, model = MACHINES[core], small_model(kind)
    built = export(model, "c", tmp_path, target=machine.target, core=core).footprint
    lengths = "".join(f"{x.bound}," for x in model.program.lengths)
    result = machine.execute(tmp_path, "-DOWN_MAIN", f"-DLENGTHS={lengths}", TESTS / "export" / "stack.c")
    assert result.returncode == 0
    taken = int(result.stdout + result.stderr)
    assert WRITTEN * built.stack_bytes <= taken <= built.stack_bytes + (HELPERS_STACK if built.helpers else 0)


@pytest.mark.parametrize("core", CORES.values(), ids=CORES)
def test_the_sizes_are_those_of_a_build_with_the_flags_that_it_names(core, tmp_path):
    x = variable("x", [1, 40], -(2**40), 2**40)
    table = ops.constant([[(-1) ** i * (i + 3) ** 5 for i in range(40)]])
    model = model_of(Value(ops.Div(), Value(ops.Add(), x, table), variable("by", [1, 40], 1, 2**40)))
    built = export(model, "c", tmp_path, target=core.targets[-1], core=core.name).footprint
    run_compiler(["cc", *built.flags.split(), "-c", "net.c", "-o", "net.o"], tmp_path)
    listing = run(need("size", "binutils"), "-A", tmp_path / "net.o")
    code, constants = (
        sum(map(int, re.findall(rf"^\.{kind}\S* +(\d+)", listing, re.M))) for kind in ("text", "s?rodata")
    )
    assert (built.code_bytes, built.constant_bytes) == pytest.approx((code, constants), abs=16)
    assert built.constant_bytes >= 40 * 4
    assert any("div" in helper for helper in built.helpers)


def test_only_what_can_be_firmware_is_built_unasked(tmp_path):
    def model(count):
        return model_of(Value(ops.Reduce("max", (0,)), variable("x", [count])))

    assert export(model(9), "c", tmp_path, core="auto").footprint.core == "cortex-m3"
    assert export(model(9), "c", tmp_path, core="none").footprint is None
    assert export(model(9), "c", tmp_path, target="avx2", core="auto").footprint is None
    assert export(model(9 << 20), "c", tmp_path, core="auto").footprint is None
    with pytest.raises(IntoneError, match="cortex-m4 cannot hold this model"):
        export(model(2**30), "c", tmp_path, core="cortex-m4")
