"""Strips, inputs and outputs in the arena, and budgets."""

import re

import numpy as np
import pytest

from intone import IntoneError
from intone.codegen import EXPORT_TARGETS, emit
from intone.core.dims import symbol
from intone.export import export
from intone.ir import Program, Value, ops

from support.machines import MACHINES, STRICT, need, run
from support.programs import as_model, model_of, requantize, variable, window
from support.random_pictures import random_pictures

SANITIZED = "CFLAGS=-O0 -fsanitize=address,undefined -fno-sanitize-recover=all " + " ".join(STRICT)
PLENTY = 1 << 30


def passes(folder, *settings):
    return "passed" in run(need("make", "make"), "-sBC", folder, "test", *settings)


def least_ram(model, folder, target=None):
    with pytest.raises(IntoneError, match="--max-ram cannot be 0: the least") as refusal:
        export(model, "c", folder, target=target, max_ram=0)
    return int(re.search(r"is (\d+) bytes", str(refusal.value))[1])


def counted(what, folder):
    return int(re.search(rf"{what} = (\d+)", (folder / "net.c").read_text())[1])


def conv(x, outputs, size=3, stride=1, groups=1):
    weights = np.random.default_rng(0).integers(-20, 21, (outputs, size, size, x.shape[-1] // groups))
    op = ops.Conv(window([size, size], stride, pad=size // 2), np.array([3]), groups)
    return Value(requantize(shift=8, zero_point=128, y_min=0, y_max=255), Value(op, x, ops.constant(weights)))


def bottlenecks(blocks=2, height=48):
    """Narrow tensors, with one six times as wide inside each block."""
    x = conv(variable("x", [1, height, 24, 3]), 8)
    for _ in range(blocks):
        total = Value(ops.Add(), x, conv(conv(conv(x, 48, 1), 48, groups=48), 8, 1))
        x = Value(requantize(shift=1, y_min=0, y_max=255), total)
    return model_of(x)


@pytest.mark.parametrize("seed", range(16))
def test_random_networks_keep_their_bits_in_the_least_ram(seed, tmp_path):
    model = as_model(random_pictures(seed))
    export(model, "c", tmp_path, max_ram=least_ram(model, tmp_path))
    assert passes(tmp_path, SANITIZED)


def test_most_of_those_go_in_strips():
    sources = (emit(random_pictures(i), EXPORT_TARGETS["portable"], True, budget=0).source for i in range(16))
    assert sum("STRIPS = 0" not in source for source in sources) >= 10


@pytest.mark.parametrize("seed", [16, 18])
@pytest.mark.parametrize("machine", [name for name, machine in MACHINES.items() if machine.is_board])
def test_so_they_do_on_a_microcontroller(machine, seed, tmp_path):
    model, target = as_model(random_pictures(seed)), MACHINES[machine].target
    export(model, "c", tmp_path, target=target, max_ram=least_ram(model, tmp_path, target))
    assert counted("STRIPS", tmp_path)
    assert MACHINES[machine].execute(tmp_path).returncode == 0


def test_wide_tensors_never_exist_whole(tmp_path):
    written, narrow = export(bottlenecks(), "c", tmp_path), 48 * 24 * 8
    assert written.arena_bytes <= written.ram_bytes < 2 * narrow
    assert f"#define NET_IN_PLACE_BYTES {written.ram_bytes}\n" in (tmp_path / "net.h").read_text()
    assert passes(tmp_path, "CFLAGS=-O3")
    assert passes(tmp_path, SANITIZED, "CPPFLAGS=-DSELFTEST_IN_PLACE_ONLY")
    assert export(bottlenecks(), "c", tmp_path, max_ram=PLENTY).ram_bytes > 6 * narrow
    assert counted("STRIPS", tmp_path) == 0


def test_a_run_of_overlapping_layers_does_not_creep(tmp_path):
    x = variable("x", [1, 6, 20, 16])
    for _ in range(12):
        x = conv(x, 16, groups=16)
    fastest = export(model_of(x), "c", tmp_path, max_ram=PLENTY).ram_bytes
    least = least_ram(model_of(x), tmp_path)
    assert least <= (6 * 20 + 2 * 22) * 16 < fastest  # the tensor, and a lead or two of a line
    export(model_of(x), "c", tmp_path, max_ram=least)
    assert passes(tmp_path, SANITIZED)


@pytest.mark.parametrize("seed", range(20, 26))
def test_every_budget_from_the_least_up_is_met(seed):
    program = random_pictures(seed)

    def ram(budget):
        return emit(program, EXPORT_TARGETS["portable"], linked=True, budget=budget).ram_bytes

    least, most = ram(0), ram(PLENTY)
    assert least <= ram(None) and ram(least - 1) == least
    assert all(least <= ram(budget) <= budget for budget in np.linspace(least, most, 4).astype(int).tolist())


@pytest.mark.parametrize(
    ("target", "height", "remedy"),
    [("portable", 48, "smaller inputs"), ("portable", symbol("n", 48), "fixed shapes"), ("neon", 48, "size")],
)
def test_a_budget_under_the_least_is_refused(target, height, remedy, tmp_path):
    model, folder = bottlenecks(1, height), tmp_path / "new"
    least = least_ram(model, folder, target)
    with pytest.raises(IntoneError, match=f"is {least} bytes.*{remedy}"):
        export(model, "c", folder, target=target, max_ram=least - 1)
    assert not folder.exists()
    assert export(model, "c", folder, target=target, max_ram=least).ram_bytes == least


def test_only_c_takes_a_budget(tmp_path):
    with pytest.raises(IntoneError, match="Leave it out for --to wasm"):
        export(bottlenecks(1), "wasm", tmp_path, max_ram=PLENTY)


def test_an_unread_input_and_an_input_that_is_an_output_keep_their_places(tmp_path):
    x, idle = variable("x", [1, 9, 9, 4]), variable("idle", [300])
    outputs = {"y": conv(conv(x, 16), 4), "same": x}
    export(as_model(Program.computing(outputs, [idle, x])), "c", tmp_path)
    assert passes(tmp_path, SANITIZED)
