"""Exported code on other processors, against the reference."""

import re

import numpy as np
import pytest

from intone.codegen.toolchain import run_compiler
from intone.export import export
from intone.ir import Value, interpret, ops

from support.machines import MACHINES, flat, need, run, under_node, under_wasmtime
from support.models import KINDS, small_model
from support.programs import as_model, model_of, samples, variable
from support.random_programs import random_program

RELAXED_DOT = bytes.fromhex("fd9302")  # the opcode
every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
@pytest.mark.parametrize("machine", MACHINES)
def test_the_same_bits_under_an_emulator(machine, kind, tmp_path):
    assert MACHINES[machine].selftest(small_model(kind), tmp_path) == 0


@pytest.mark.parametrize("machine", MACHINES)
def test_an_emulator_reports_other_bits(machine, tmp_path):
    x = variable("x", [5])
    export(model_of(Value(ops.Add(), x, ops.constant(1234))), "c", tmp_path, target=MACHINES[machine].target)
    source = tmp_path / "net.c"
    source.write_text(source.read_text().replace("(1234)", "(1235)"))
    assert MACHINES[machine].execute(tmp_path).returncode == 1


@pytest.mark.parametrize("level", ["-O2", "-Os"])
@pytest.mark.parametrize("kind", ["cnn", "layers", "signed", "binary"])
@pytest.mark.parametrize("name", ["cortex-m0", "rv32imc"])
def test_small_cores_call_no_helper_for_64_bits(name, kind, level, tmp_path):
    machine = MACHINES[name]
    export(small_model(kind), "c", tmp_path, target=machine.target)
    run_compiler(["cc", "-target", machine.triple, f"-mcpu={machine.cpu}", level, "-c", "net.c"], tmp_path)
    called = run(need("nm", "binutils"), "--undefined-only", "--just-symbols", tmp_path / "net.o").split()
    assert [name for name in called if not re.search("mem|unwind|_u?idiv", name)] == []


@every_kind
@pytest.mark.parametrize("target", ["portable", "wasm-simd"])
def test_the_same_bits_in_webassembly(target, kind, tmp_path):
    model, module = small_model(kind), tmp_path / "net.wasm"
    export(model, "wasm", tmp_path, target=target)
    codes = list(samples(model.program, 0))
    expected = [flat(interpret(model.program, own)) for own in codes]
    assert list(map(flat, under_wasmtime(module, model.program, codes))) == expected
    # The size of a flat picture does not show its height and its width.
    sides = (
        dict(zip(model.program.symbols, x["x"].shape[2:], strict=True)) if kind == "picture" else {}
        for x in codes
    )
    calls = [("runInteger", *arguments) for arguments in zip(codes, sides, strict=True)]
    assert under_node(tmp_path / "net.mjs", calls) == expected

    text = run(need("wasm2wat", "wabt"), module)
    code = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("(data"))
    assert [word for word in ("(import", "f32", "f64", "memory.grow") if word in code] == []
    assert ("v128" in code) == (target == "wasm-simd")
    least, most = code.split("(memory (;0;) ")[1].split(")")[0].split()
    assert least == most


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_with_i8mm(seed, tmp_path):
    assert MACHINES["neoverse-v1"].selftest(as_model(random_program(seed)), tmp_path) == 0


def matches_under_wasmtime(model, folder, is_deterministic):
    export(model, "wasm", folder, target="wasm-relaxed")
    codes = list(samples(model.program, 0))
    results = under_wasmtime(folder / "net.wasm", model.program, codes, is_deterministic)
    return list(map(flat, results)) == [flat(interpret(model.program, own)) for own in codes]


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_in_relaxed_webassembly(seed, tmp_path):
    assert matches_under_wasmtime(as_model(random_program(seed)), tmp_path, is_deterministic=bool(seed % 2))


@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize(("ends", "is_used"), [((0, 127), True), ((-5, 100), True), ((0, 128), False)])
def test_the_relaxed_product_is_used_only_where_all_engines_agree(ends, is_used, is_deterministic, tmp_path):
    weights = np.random.default_rng(0).choice([-128, -128, 127], (50, 9))
    model = model_of(Value(ops.MatMul(), variable("x", [5, 50], *ends), ops.constant(weights)))
    assert matches_under_wasmtime(model, tmp_path, is_deterministic)
    assert (RELAXED_DOT in (tmp_path / "net.wasm").read_bytes()) == is_used
