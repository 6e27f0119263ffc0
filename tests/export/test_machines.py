"""Exported code on other processors, against the reference."""

import re

import pytest

from intone.codegen.toolchain import run_compiler
from intone.export import export
from intone.ir import Value, interpret, ops

from support.machines import MACHINES, flat, need, run, under_node, under_wasmtime
from support.models import KINDS, small_model
from support.programs import model_of, samples, variable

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
