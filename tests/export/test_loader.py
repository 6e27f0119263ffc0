"""The JavaScript loader against Python."""

import numpy as np
import pytest

from intone import Model, Session
from intone.core.dims import symbol
from intone.core.encoding import Encoding
from intone.export import export
from intone.ir import Program, Value, ops
from intone.model import Port
from intone.model.ports import Masked, Trim

from support.commands import cli
from support.machines import MACHINES, flat, under_node
from support.programs import variable


@pytest.fixture(scope="module", params=["even", "away"])
def exported(tmp_path_factory, request):
    shape = (symbol("n", 300), 3)
    x, ids = variable("x", shape), variable("ids", shape[:1], 0, 9)
    y = Value(ops.Mul(), x, ops.constant([[1, -7, 2**40]]))
    encoding = Encoding([[0.25, 0.1, 0.0173]], [[101, 0.5, 123.675]])
    model = Model(
        Program.computing({"y": y}, [x, ids]),
        (
            Port("x", "float32", shape, None, encoding, ties=request.param),
            Port("ids", "int64", shape[:1], None, Encoding(1.0)),
        ),
        (Port("y", "float32", shape, None, Encoding([[0.3, 1e-3, 1e-9]], 2.5)),),
    )
    module = tmp_path_factory.mktemp("wasm") / "a #name.wasm"
    export(model, "wasm", module)
    return model, module.with_suffix(".mjs")


def test_it_encodes_and_decodes_as_python_does(exported):
    model, loader = exported
    ties = (np.arange(-20, 270)[:, None] + 0.5 - model.inputs[0].encoding.zero_point) * model.inputs[
        0
    ].encoding.scale
    feed = {"x": ties.astype(np.float32), "ids": np.arange(290) % 10}
    expected = [flat(model.encode(feed)), flat(Session(model, backend="reference").run(feed))]
    assert under_node(loader, [("encode", feed), ("run", feed)]) == expected


def test_it_refuses_bad_input(exported):
    x, ids = np.zeros((2, 3)), np.zeros(2, np.int32)
    calls = {
        '"ids" must be an array': ("run", {"x": x}),
        '"ids" has 3 numbers': ("run", {"x": x, "ids": np.zeros(3)}),
        '"x" has 903 numbers': ("run", {"x": np.zeros((301, 3)), "ids": np.zeros(301)}),
        '"ids" holds 256': ("run", {"x": x, "ids": ids + 256}),
        '"x" holds 0.5': ("runInteger", {"x": x + 0.5, "ids": ids}),
    }
    for start, message in zip(calls, under_node(exported[1], calls.values()), strict=True):
        assert message.startswith(start)


def test_it_leaves_out_spare_rows(tmp_path):
    x, count = variable("x", (2, 4, 3)), variable("n", (1,), 0, 4)
    unit = Encoding(1.0)
    model = Model(
        Program.computing({"y": x, "y.count": count}, [x, count]),
        (Port("x", "int32", x.shape, None, unit), Port("n", "int32", (1,), None, unit)),
        (
            Port("y", "float32", x.shape, None, Encoding(0.5), trim=Trim(1, "y.count")),
            Port("y.count", "int64", (1,), None, unit, is_count=True),
        ),
    )
    export(model, "wasm", tmp_path)
    feed = {"x": np.arange(24, dtype=np.int32).reshape(x.shape), "n": np.array([3], np.int32)}
    assert under_node(tmp_path / "net.mjs", [("run", feed)]) == [flat({"y": feed["x"][:, :3] / 2})]
    export(model, "c", tmp_path)
    assert "as many results count as output1 says" in (tmp_path / "net.h").read_text()


def test_codes_of_64_bits_everywhere(tmp_path, capsys):
    x = variable("x", (8,), -(2**50), 2**50)
    port = Port("x", "float32", x.shape, None, Encoding(3e-9))
    model = Model(
        Program.computing({"y": Value(ops.Add(), x, x)}, []),
        (port,),
        (Port("y", "float32", x.shape, None, Encoding(3e-9)),),
    )
    feed = {"x": np.array([0, -1e-9, 4.5e-9, 0.7, -123.4, 3e6, -1e30, 1e38], np.float32)}
    codes = model.encode(feed)
    export(model, "wasm", tmp_path)
    expected = [flat(codes), flat(Session(model, backend="reference").run(feed))]
    assert under_node(tmp_path / "net.mjs", [("encode", feed), ("run", feed)]) == expected
    assert MACHINES["cortex-m3"].selftest(model, tmp_path) == 0

    model.save(tmp_path / "m.intone")
    codes["x"].tofile(tmp_path / "in")
    cli(capsys, "run", tmp_path / "m.intone", "--raw", tmp_path / "in", "-o", tmp_path / "out")
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out", "<i8"), 2 * codes["x"])


def test_it_gives_a_mask_its_number(tmp_path):
    x, unit = variable("x", (3,), -9, 4), Encoding(1.0)
    output = Port("y", "float32", (3,), None, Encoding(0.5), masked=Masked(-9, -1e9))
    model = Model(
        Program.computing({"y": Value(ops.Max(), x, x)}, [x]),
        (Port("x", "int8", (3,), None, unit),),
        (output,),
    )
    export(model, "wasm", tmp_path / "m.wasm")
    assert under_node(tmp_path / "m.mjs", [("run", {"x": np.array([-9, -8, 4])})]) == [{"y": [-1e9, -4, 2]}]
