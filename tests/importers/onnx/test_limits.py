"""Small files that would take hours or terabytes, and files that are not what they should be."""

import io
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import intone
from intone import IntoneError
from intone.importers.onnx import limits
from intone.importers.onnx.model import read_model
from intone.model import container, file

from support.machines import link
from support.networks import Net
from support.programs import as_model
from support.random_programs import random_program

FLOAT = TensorProto.FLOAT


def value(name, kind=FLOAT, shape=None):
    return helper.make_tensor_value_info(name, kind, shape)


def rewritten(net, change):
    model = onnx.load(net.path, load_external_data=False)
    change(model)
    net.path.write_bytes(model.SerializeToString())


def functions(net, calls):
    """`calls` lists, for each function, those that it calls in a row."""
    net.save(net.f0(net.input([1, 4]), domain="own"))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]

    def function(number, called):
        nodes = [
            helper.make_node(f"f{n}", [f"v{i}"], [f"v{i + 1}"], domain="own") for i, n in enumerate(called)
        ]
        last = helper.make_node("Relu", [f"v{len(nodes)}"], ["y"])
        return helper.make_function("own", f"f{number}", ["v0"], ["y"], [*nodes, last], opsets)

    rewritten(net, lambda model: model.functions.extend(map(function, range(len(calls)), calls)))


def loops(net, depth, steps):
    def body(level):
        i, go, x, y = (f"{name}{level}" for name in ("i", "go", "x", "y"))
        node = (
            helper.make_node("Loop", [count, "", x], [y], body=body(level + 1))
            if level < depth
            else helper.make_node("Relu", [x], [y])
        )
        inputs = [value(i, TensorProto.INT64, []), value(go, TensorProto.BOOL, []), value(x)]
        return helper.make_graph([node], f"body{level}", inputs, [inputs[1], value(y)])

    count = net.constant(np.int64(steps))
    return lambda x: net.Loop(count, "", x, body=body(1))


def stated(net, dims, count=1):
    net.save(net.Add(net.input([1, 4]), np.ones(4)))
    claims = [TensorProto(name=f"w{i}", data_type=FLOAT, dims=dims) for i in range(count)]
    rewritten(net, lambda model: model.graph.initializer.extend(claims))


def many_nodes(net):
    net.save(net.Relu(net.input([1, 4])))
    rewritten(net, lambda model: model.graph.MergeFromString(b"\n\0" * 1_000_000))


def after_a_quantizer(net):
    weights = net.DequantizeLinear(np.ones((1, 4), np.int8), 0.5)
    return net.Tile(
        weights,
        net.Mul(
            net.Shape(net.Quant(weights, 1.0, 0.0, 8.0, domain="qonnx.custom_op.general")), [1 << 20] * 2
        ),
    )


def long_file(net):
    with net.path.open("wb") as handle:
        handle.truncate(3 << 30)


def added(constant):
    return lambda net: net.save(net.Add(net.input([1, 4]), net.ReduceSum(constant(net))))


CASES = {
    "a long file": (long_file, "an ONNX file can have"),
    "many nodes": (many_nodes, "over 100,000 nodes"),
    "functions that multiply": (lambda net: functions(net, [*([n + 1] * 9 for n in range(12)), []]), "nodes"),
    "a function that calls itself": (lambda net: functions(net, [[0]]), "more than 16 deep"),
    "loops that multiply": (
        lambda net: net.save(loops(net, 4, 256)(net.input([1, 4]))),
        "over 100,000 nodes",
    ),
    "deep loops": (lambda net: net.save(loops(net, 20, 1)(net.input([1, 4]))), "more than 16 deep"),
    "an endless constant": (added(lambda net: loops(net, 1, 2**62)(np.ones(4))), "Loop"),
    "a large weight": (lambda net: stated(net, [1 << 20] * 2), 'the tensor "w0"'),
    "many weights": (lambda net: stated(net, [1 << 30], 5), "bytes of constants"),
    "a large input": (lambda net: net.save(net.Relu(net.input([1, 1 << 40]))), 'the tensor "x"'),
    "a large constant": (added(lambda net: net.ConstantOfShape([1 << 20] * 2)), "elements"),
    "a large range": (added(lambda net: net.Range(0.0, 1e12, 1.0)), "elements"),
    "a large quantized constant": (added(after_a_quantizer), "elements"),
    "a large result": (
        lambda net: net.save(net.Resize(net.input([1, 1, 4, 4]), "", [1, 1, 1, 1e10])),
        "elements",
    ),
}

CAPPED = """
import json, resource, sys, time
import intone.quantization.pipeline
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        intone.load(path) if path.endswith(".intone") else intone.quantize(path)
    except intone.IntoneError as error:
        print(json.dumps([str(error), time.process_time() - start]))
"""


@pytest.mark.linux
def test_each_limit_refuses_quickly_under_a_cap_on_memory(tmp_path):
    expected = {}
    for index, (build, message) in enumerate(CASES.values()):
        build(net := Net(tmp_path / f"{index}.onnx"))
        expected[net.path] = message
    as_model(random_program(0)).save(path := tmp_path / "values.intone")
    document, tensors = container.unseal(path)
    path.write_bytes(container.seal({**document, "values": [{}] * (file.MOST_VALUES + 1)}, tensors))
    with (tmp_path / "long.intone").open("wb") as handle:
        handle.truncate(container.MOST_FILE_BYTES + 1)
    expected |= {path: "200000 values", tmp_path / "long.intone": "bytes"}

    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED, *expected]
    lines = subprocess.check_output(command, env=environment, timeout=300).splitlines()
    for (path, wanted), (message, seconds) in zip(expected.items(), map(json.loads, lines), strict=True):
        assert wanted in message and str(path) in message
        assert seconds < 5, message


def test_constants_that_are_each_small_enough_are_counted_together(net, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ELEMENTS", 1000)
    parts = [net.ReduceSum(net.ConstantOfShape([400 + n])) for n in range(3)]
    with pytest.raises(IntoneError, match="computes constants"):
        net.quantize(net.Sum(net.input([1, 4]), *parts))


def test_functions_and_loops_within_the_limits_work(net):
    functions(net, [[1, 1], [2, 2], []])
    assert len(read_model(net.path).model.graph) == 7
    other = Net(net.path)
    assert other.sqnr(other.quantize(loops(other, 2, 3)(other.input([1, 4])))) > 30


@pytest.mark.parametrize("holder", ["initializer", "attribute", "function"])
@pytest.mark.parametrize("location", ["../secret", "absolute", "link", "inner/../../secret", "inner/weights"])
def test_external_data_comes_only_from_the_models_folder(tmp_path, monkeypatch, holder, location):
    (folder := tmp_path / "models" / "inner").mkdir(parents=True)
    for path in (tmp_path / "secret", folder / "weights"):
        np.arange(4, dtype="<f4").tofile(path)
    if location == "link":
        link(folder.parent / "link", tmp_path / "secret")
    monkeypatch.chdir(folder.parent)  # a bare name has no folder, which once switched the check off
    tensor = TensorProto(name="w", data_type=FLOAT, dims=[4], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location.replace("absolute", str(tmp_path / "secret")))
    net = Net(folder.parent / "m.onnx")
    constant = helper.make_node("Constant", [], ["w"], value=tensor)
    net.nodes += {"attribute": [constant], "function": [helper.make_node("f", [], ["w"], domain="own")]}.get(
        holder, []
    )
    net.save(net.Add(net.input([1, 4]), "w"))
    function = helper.make_function("own", "f", [], ["w"], [constant], [helper.make_opsetid("", 17)])
    rewritten(net, lambda model: model.graph.initializer.extend([tensor] * (holder == "initializer")))
    rewritten(net, lambda model: model.functions.extend([function] * (holder == "function")))
    if location != "inner/weights":
        with pytest.raises(IntoneError, match="outside the model's folder"):
            read_model("m.onnx")
        return
    outputs = intone.Session(intone.quantize("m.onnx", net.samples()), backend="reference").run([[0] * 4])
    np.testing.assert_allclose(*outputs.values(), [range(4)], atol=0.05)
    (folder / "weights").write_bytes(b"short")
    with pytest.raises(IntoneError, match="ends before"):
        read_model("m.onnx")


@pytest.mark.parametrize(
    ("place", "is_read"),
    [
        ("models--a--b/blobs/" + "b" * 64, True),
        ("blobs/bb/" + "b" * 64, True),
        ("blobs/se/secret", False),
        ("models--a--other/blobs/" + "b" * 64, False),
        ("models--a--b/refs/main", False),
        ("token", False),
    ],
)
def test_in_a_hub_cache_links_lead_only_to_blobs(net, tmp_path, place, is_read):
    (folder := tmp_path / "models--a--b" / "snapshots" / "0123" / "onnx").mkdir(parents=True)
    net.save(net.MatMul(net.input([1, 32]), weights := net.normal(32, 32)))
    onnx.save(onnx.load(net.path), folder / "m.onnx", save_as_external_data=True, location="data")
    for name, target in (("m.onnx", "models--a--b/blobs/" + "a" * 40), ("data", place)):
        (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
        link(folder / name, (folder / name).rename(tmp_path / target))
    if is_read:
        (value,) = read_model(folder / "m.onnx").model.graph.initializers.values()
        np.testing.assert_array_equal(value.const_value.numpy(), np.float32(weights))
        blobs = tmp_path / place.partition("blobs")[0] / "blobs"
        link(blobs, blobs.rename(tmp_path / "private"))
    with pytest.raises(IntoneError, match="outside the model's folder"):
        read_model(folder / "m.onnx")


def test_the_default_domain_may_have_its_other_name(net):
    net.save(net.Softmax(net.input([1, 3, 4]), axis=1))
    samples = net.samples()
    (expected,) = net.run(samples[0]).values()

    def rename(model):
        for holder in (*model.graph.node, *(x for x in model.opset_import if not x.domain)):
            holder.domain = "ai.onnx"

    rewritten(net, rename)
    (got,) = intone.Session(intone.quantize(net.path, samples), backend="reference").run(samples[0]).values()
    np.testing.assert_allclose(got, expected, atol=0.01)


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("my net.pb", b"\x1c\0\0\0", "--graphdef 'my net.pb' --output 'my net.onnx'"),
        ("net.keras", b"PK\3\4", "load_model('net.keras'); model(example_input); model.export('net.onnx'"),
        ("net.pt2", b"PK\3\4", "torch.onnx.export(torch.export.load('net.pt2'), f='net.onnx')"),
        ("net.pt", zipped("net/constants.pkl"), "torch.jit.load('net.pt')"),
        ("net.pt", zipped("net/data.pkl"), "checkpoint"),
        ("net.H5", b"\x89HDF", "Keras"),
        ("net.pt", b"cbuiltins\nopen\n(S'opened'\nS'w'\ntR.", "torch.onnx.export"),
        ("saved_model.pb", b"\x08\x01", "--saved-model ."),
        ("net.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_other_formats_get_the_command_that_converts_them(tmp_path, monkeypatch, name, content, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(IntoneError) as caught:
        intone.quantize(name)
    assert advice in str(caught.value)
    assert len(list(tmp_path.iterdir())) == 1
