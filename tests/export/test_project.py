"""The C project, as a firmware engineer meets it."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from intone import IntoneError
from intone.codegen import EXPORT_TARGETS
from intone.codegen.toolchain import run_compiler
from intone.core.dims import minimum, symbol
from intone.export import export
from intone.ir import Origin, Program, Value, ops
from intone.runtime import runnable_targets

from support.machines import STRICT, need, run, under_node
from support.models import KINDS, small_model
from support.programs import as_model, model_of, requantize, variable, window
from support.random_programs import random_program

SANITIZED = "CFLAGS=-O0 -fsanitize=address,undefined -fno-sanitize-recover=all " + " ".join(STRICT)
BYTES = requantize(shift=9, zero_point=128, y_min=0, y_max=255)


def make(folder, *settings):
    return run(need("make", "make"), "-sC", folder, "test", *settings)


def weights(*shape, low=-127, high=127):
    return ops.constant(np.random.default_rng(0).integers(low, high + 1, shape))


def conv(x, outputs, size=3, stride=1, groups=1, **limits):
    op = ops.Conv(window([size, size], stride, pad=size // 2), np.array([3]), groups)
    return Value(op, x, weights(outputs, size, size, x.shape[-1] // groups, **limits))


def call(folder, body, compiler="gcc", sources=("net.c",), headers=("net.h",), suffix="c"):
    """A user's program."""
    includes = "".join(f'#include "{header}"\n' for header in headers)
    (folder / f"main.{suffix}").write_text(f"#include <assert.h>\n{includes}int main(void) {{ {body} }}\n")
    run(need("gcc", "gcc"), "-c", *sources, cwd=folder)
    objects = [source.replace(".c", ".o") for source in sources]
    run(need(compiler, compiler), "-Wall", "-Werror", f"main.{suffix}", *objects, "-o", "main", cwd=folder)
    run(folder / "main")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_builds_without_a_warning_and_passes(kind, compiler, tmp_path):
    export(small_model(kind), "c", tmp_path)
    assert re.fullmatch("net: passed.*\n", make(tmp_path, f"CC={need(compiler, compiler)}"))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_so_does_the_fastest_target_of_this_machine(compiler, tmp_path):
    export(small_model("cnn"), "c", tmp_path, target=runnable_targets()[-1].name)
    assert re.fullmatch("net: passed.*\n", make(tmp_path, f"CC={need(compiler, compiler)}"))


@pytest.mark.parametrize("seed", range(200, 210))
def test_random_programs_are_clean(seed, tmp_path):
    export(as_model(random_program(seed)), "c", tmp_path)
    assert "passed" in make(tmp_path, f"CC={need('gcc', 'gcc')}", SANITIZED)


def test_the_self_test_notices_one_wrong_weight(tmp_path):
    export(
        model_of(Value(ops.MatMul(), variable("x", [1, 4]), ops.constant([[1], [2], [111], [-100]]))),
        "c",
        tmp_path,
    )
    source = tmp_path / "net.c"
    source.write_text(source.read_text().replace(" 111,", " 110,"))
    result = subprocess.run([need("make", "make"), "-sC", tmp_path, "test"], capture_output=True, text=True)
    assert result.returncode
    assert "FAILED" in result.stdout


def test_long_arrays_are_strings_without_a_warning(tmp_path):
    export(model_of(Value(ops.MatMul(), variable("x", [1, 300]), weights(300, 230, low=-128))), "c", tmp_path)
    assert '"\\' in (tmp_path / "net.c").read_text()
    for compiler in ("gcc", "clang"):
        assert re.fullmatch("net: passed.*\n", make(tmp_path, "-B", f"CC={need(compiler, compiler)}"))


@pytest.mark.parametrize("kind", ["cnn", "transformer"])
def test_cortex_m0_needs_integer_helpers_only_and_no_ram_of_its_own(kind, tmp_path):
    export(small_model(kind), "c", tmp_path)
    section = '-DNET_WEIGHTS_SECTION=__attribute__((section(".far")))'
    flags = ["-target", "thumb-freestanding-eabi", "-mcpu=cortex_m0", "-Os", "-g0", section, *STRICT]
    run_compiler(["cc", *flags, "-c", "net.c", "-o", "net.o"], tmp_path)
    symbols = [line.split()[-2:] for line in run(need("nm", "binutils"), tmp_path / "net.o").splitlines()]
    helper = (
        r"__aeabi_(u?idiv(mod)?|u?ldivmod|lmul|llsl|llsr|lasr|mem(cpy|move|set|clr)[48]?|unwind_cpp_pr\d)"
    )
    assert [name for kind, name in symbols if kind == "U" and not re.fullmatch(helper, name)] == []
    assert [name for kind, name in symbols if kind in "bBdDC" and not name.startswith("$")] == []
    public = [
        *(["net_arena_bytes"] if small_model(kind).program.symbols else []),
        "net_run",
        "net_run_in_place",
    ]
    assert [name for kind, name in symbols if kind == "T"] == public
    assert ".far" in run(need("readelf", "binutils"), "-S", tmp_path / "net.o")


def test_two_models_link_into_a_cpp_program(tmp_path):
    x = variable("x", [3])
    export(model_of(Value(ops.Add(), x, ops.constant([1, 2, 300]))), "c", tmp_path, "plus")
    export(model_of(Value(ops.Mul(), x, ops.constant([1, 2, -3]))), "c", tmp_path, "Times_2")
    body = """
        alignas(PLUS_ARENA_ALIGNMENT) char arena[PLUS_ARENA_BYTES + TIMES_2_ARENA_BYTES];
        const uint8_t x[PLUS_INPUT0_COUNT] = {4, 5, 6};
        const int shape[PLUS_OUTPUT0_RANK] = PLUS_OUTPUT0_SHAPE;
        plus_output0_t sum[3];
        Times_2_output0_t product[3];
        assert(plus_run(x, sum, arena) == PLUS_OK && Times_2_run(x, product, arena) == TIMES_2_OK);
        assert(shape[0] == 3 && sum[2] == 306 && product[2] == -18 && PLUS_INPUT0_SCALE == 1);"""
    call(tmp_path, body, "g++", ["plus.c", "Times_2.c"], ["plus.h", "Times_2.h"], "cpp")


def test_the_arena_follows_the_sizes(tmp_path):
    export(small_model("picture"), "c", tmp_path)
    body = """assert(net_arena_bytes(64, 64) <= NET_ARENA_BYTES);
        assert(net_arena_bytes(16, 16) < NET_ARENA_BYTES / 10);
        assert(net_arena_bytes(17, 16) == -1 && net_arena_bytes(16, 66) == -1);"""
    call(tmp_path, body)


def test_errors_have_names_and_write_nothing(tmp_path):
    export(model_of(Value(ops.Reduce("sum", (0,)), variable("x", [symbol("n", 3)], 0, 9))), "c", tmp_path)
    body = """
        uint64_t arena[NET_ARENA_BYTES / 8 + 1];
        uint8_t x[] = {1, 2, NET_INPUT0_MAX + 1}, y = 77;
        assert(net_run(x, &y, 3, arena) == NET_ERROR_INPUT);
        assert(net_run(x, &y, 0, arena) == NET_ERROR_LENGTH);
        assert(net_run(x, &y, NET_LENGTH0_MAX + 1, arena) == NET_ERROR_LENGTH);
        assert(net_run(x, &y, 2, 0) == NET_ERROR_ARGUMENT && net_run(0, &y, 2, arena) == NET_ERROR_ARGUMENT);
        assert(net_run(x, &y, 2, (char *)arena + 1) == NET_ERROR_ARGUMENT && y == 77);
        assert(net_run(x, &y, 2, arena) == NET_OK && y == 3);"""
    call(tmp_path, body)


def test_sizes_that_are_expressions_reach_the_self_test(tmp_path):
    x = variable("x", [length := symbol("n", 9)])
    export(model_of(Value(ops.Slice((0,), (minimum(length, 4),), (1,)), x)), "c", tmp_path)
    assert re.fullmatch("net: passed.*\n", make(tmp_path, f"CC={need('clang', 'clang')}"))


def test_the_callers_threads_share_large_kernels(tmp_path):
    target = runnable_targets()[-1].name
    if not EXPORT_TARGETS[target].has_cores:
        pytest.skip("this machine has no vector target")
    export(model_of(Value(BYTES, conv(variable("x", [1, 40, 40, 24]), 32))), "c", tmp_path, target=target)
    (tmp_path / "selftest.c").write_text(Path(__file__).with_name("threads.c").read_text())
    assert make(tmp_path, "LDFLAGS=-pthread") == "4 threads\n"


def test_tensors_overlap_where_rows_go_in_order(tmp_path):
    x = Value(BYTES, conv(variable("x", [1, 32, 32, 3]), 16))
    y = Value(BYTES, conv(Value(BYTES, conv(x, 16, groups=16)), 32, 1))
    y = Value(ops.Pool("max", window([3, 3], 2, pad=1), np.array([0])), Value(BYTES, conv(y, 32)))
    skipped = Value(BYTES, Value(ops.Add(), conv(Value(BYTES, conv(y, 32)), 32), y))
    written = export(model_of(conv(skipped, 2, 5, 3)), "c", tmp_path, max_ram=1 << 20)  # no strips
    assert 32 * 32 * 32 < written.arena_bytes < 1.2 * 32 * 32 * 32  # two whole tensors would be twice that
    assert f"#define NET_ARENA_BYTES {written.arena_bytes}\n" in (tmp_path / "net.h").read_text()
    assert "passed" in make(tmp_path, SANITIZED)
    assert "passed" in make(tmp_path, "-B", "CFLAGS=-O3")


@pytest.mark.parametrize(
    ("bits", "codes"),
    [(2, 255), (3, 255), (4, 255), (7, 255), (8, 255), (2, 30_000), (4, 30_000), (8, 30_000)],
)
def test_weights_take_their_own_bits_of_flash(bits, codes, tmp_path):
    limits = {"low": -(1 << bits - 1), "high": (1 << bits - 1) - 1}
    written = export(model_of(conv(variable("x", [1, 4, 4, 32], 0, codes), 32, **limits)), "c", tmp_path)
    assert 0 <= written.flash_bytes - 32 * 9 * 32 * bits // 8 <= 64


NAMES = ['"', "*/ x /*", "a\nb\\", "??/", "名前", "{{ 1 }}", "int", "a b", "a_b", "\x00\x1b", "</script>"]


def _named(names):
    length = symbol(names[-1], 4)
    inputs = [variable(name, [length]) for name in names]
    sums = {
        f"{x.op.label}'": Value(ops.Add(), x, x, origin=Origin(x.op.label, "Add", x.op.label)) for x in inputs
    }
    return as_model(Program.computing(sums, []))


@pytest.mark.parametrize("build", ["cmake", "zephyr", "arduino"])
def test_names_reach_no_file_of_a_build(build, tmp_path):
    odd, plain = (
        [
            re.sub(rb"/\*.*?\*/", b"", Path(file).read_bytes())
            for file in export(_named(names), "c", tmp_path / folder, build=build).files
        ]
        for folder, names in (("odd", NAMES), ("plain", [f"x{i}" for i in range(len(NAMES))]))
    )
    assert odd == plain


def test_names_change_only_comments(tmp_path):
    for folder, names in (("odd", NAMES), ("plain", [f"x{i}" for i in range(len(NAMES))])):
        export(_named(names), "c", tmp_path / folder)
        export(_named(names), "wasm", tmp_path / folder)
    for file in ("net.h", "net.c", "selftest.c", "Makefile", "net.wasm"):
        odd, plain = (
            re.sub(rb"/\*.*?\*/", b"", (tmp_path / own / file).read_bytes()) for own in ("odd", "plain")
        )
        assert odd == plain
    assert re.fullmatch("net: passed.*\n", make(tmp_path / "odd"))
    (got,) = under_node(tmp_path / "odd" / "net.mjs", [("run", {name: np.array([1, 2]) for name in NAMES})])
    assert got == {f"{name}'": [2, 4] for name in NAMES}


@pytest.mark.parametrize("name", ["", "9net", "a-b", "../net", "_net", "nét", "net\n", "SelfTest", "x" * 41])
def test_a_bad_name_is_refused(name, tmp_path):
    with pytest.raises(IntoneError, match="--name cannot be"):
        export(small_model("random"), "c", tmp_path / "new", name)
    assert not list(tmp_path.iterdir())


def test_a_failure_leaves_the_earlier_project_whole(tmp_path, monkeypatch):
    export(small_model("random"), "c", tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    def full(program):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("intone.export.c.selftest.cases", full)
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(IntoneError, match="No space left"):
            export(small_model("layers"), "c", folder)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
