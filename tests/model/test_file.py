import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import intone
from intone import IntoneError
from intone.ir import Value, format_program, interpret, ops, trace
from intone.model import container
from intone.model.packing import pack
from intone.runtime import runnable_targets

from support.networks import residual_network
from support.programs import as_model, model_of, requantize, samples, variable
from support.random_programs import random_program

KEPT = sorted(Path(__file__).with_name("kept").glob("*.intone"))


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
@pytest.mark.usefixtures("emulated_targets")
def test_files_of_every_version_give_the_same_bits(path):
    """Never regenerate or remove these files: users hold others like them."""
    model, kept = intone.load(path), np.load(path.with_suffix(".npz"))

    def arrays(kind):
        return {name.partition(":")[2]: kept[name] for name in kept if name.startswith(kind)}

    for choice in [{"backend": "reference"}, *({"target": target.name} for target in runnable_targets())]:
        if model.language:
            generator, ids = intone.Generator(model, **choice), model.language.encode(str(kept["text"]))
            np.testing.assert_equal(generator.feed_integer(ids)[-8:], kept["logits"])
            assert list(generator.generate(ids, 20, 0.8, 40, 0.95, seed=1)) == kept["sampled"].tolist()
            continue
        session = intone.Session(model, saturate=True, **choice)
        np.testing.assert_equal(session.run_integer(arrays("input_codes")), arrays("output_codes"))
        np.testing.assert_equal(session.run(arrays("input_reals")), arrays("output_reals"))


def test_the_kept_files_use_every_operator():
    assert {value.op.name for path in KEPT for value in intone.load(path).program.values} == set(
        ops.OPERATORS
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_program_comes_back_whole(seed, tmp_path):
    program = random_program(seed)
    as_model(program).save(tmp_path / "a")
    loaded = intone.load(tmp_path / "a")
    loaded.save(tmp_path / "b")
    assert format_program(loaded.program) == format_program(program)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    for codes in samples(program, seed):
        np.testing.assert_equal(interpret(loaded.program, codes), interpret(program, codes))


def test_the_same_model_and_samples_give_the_same_bytes(net, tmp_path):
    net.quantize(residual_network(net)).save(tmp_path / "a")
    intone.quantize(net.path, net.calibration).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("base", [np.array(-3), np.arange(-40, 0)[:, None] * 9, np.arange(-301, 0)])
def test_constants_are_packed_at_their_own_width(bits, base):
    array = (np.random.default_rng(0).integers(2**bits, size=(40, 301)) + base).astype(np.int16)
    packed = pack(array)
    assert packed.data.nbytes == 40 * 301 * bits // 8
    np.testing.assert_array_equal(packed.unpack(), array)


@pytest.fixture
def saved(tmp_path):
    sums = Value(ops.MatMul(), variable("x", [1, 64]), ops.constant(np.arange(64 * 16).reshape(64, 16) % 4))
    codes = Value(requantize(multiplier=[list(range(1, 17))], shift=9, y_min=0, y_max=7), sums)
    model_of(Value(ops.Gather(0), ops.constant(np.arange(8) * 3), codes)).save(tmp_path / "m.intone")
    return tmp_path / "m.intone"


def test_every_truncation_and_every_altered_byte_is_refused(saved):
    data = saved.read_bytes()
    cut = [data[:size] for size in range(0, len(data), 7)]
    altered = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    for damaged in [*cut, *altered, data + b"\0"]:
        saved.write_bytes(damaged)
        with pytest.raises(IntoneError, match=r"m\.intone is not a valid \.intone file"):
            intone.load(saved)


def tangled(count):
    """A size whose product has 2**count terms."""
    factors = (["+", {"symbol": f"n{index}", "bound": 2}, 1] for index in range(count))
    return functools.reduce(lambda a, b: ["*", a, b], factors)


def step(document, op):
    return next(value for value in document["values"] if value["op"] == op)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: step(d, "requantize")["attributes"].update(multiplier=2**60), "can overflow"),
        (lambda d: step(d, "input")["attributes"].update(high=2**62), "can overflow"),
        (lambda d: step(d, "requantize")["attributes"].update(y_max=8), "out of bounds"),
        (lambda d: step(d, "requantize")["attributes"].update(shift=64), "shift"),
        (lambda d: step(d, "requantize")["attributes"].update(shift=1.5), "Expected `int`"),
        (lambda d: step(d, "requantize")["attributes"].update(offset=2**64), "<= 9223372036854775807"),
        (lambda d: step(d, "input")["attributes"].update(dims=[1, 65]), "do not match"),
        (lambda d: step(d, "input")["attributes"].update(dims=[2**31, 64]), "elements"),
        (
            lambda d: next(v["packed"] for v in d["values"] if "packed" in v).update(shape=[2**20, 2**20]),
            "elements",
        ),
        (lambda d: step(d, "matmul").update(inputs=[0, 9]), "before it is defined"),
        (lambda d: step(d, "matmul").update(op="exec"), "unknown operator"),
        (lambda d: d["outputs"][0].update(shape=[1, 99]), "does not match"),
        (lambda d: d["outputs"][0]["encoding"].update(scale=0.0), "encoding"),
        (lambda d: d.update(guards=[{"condition": ["//", 1, 0], "text": ""}]), "may not be positive"),
        (lambda d: step(d, "input")["attributes"].update(dims=[1, tangled(14)]), "too"),
        (lambda d: d.update(version=99), "Upgrade intone"),
    ],
)
def test_a_valid_checksum_does_not_get_a_bad_program_past_the_proof(saved, change, message):
    document, tensors = container.unseal(saved)
    change(document)
    saved.write_bytes(container.seal(document, tensors))
    with pytest.raises(IntoneError, match=message):
        intone.load(saved)


@pytest.mark.parametrize("seed", range(12))
def test_any_change_to_the_json_is_refused_or_runs(seed, tmp_path):
    as_model(random_program(seed)).save(path := tmp_path / "m.intone")
    original, tensors = container.unseal(path)
    rng, others = (
        np.random.default_rng(seed),
        [None, -1, 0, 1, 2, 7, 2**40, 0.5, "t0", "t1", "x", [], [1], {}, True],
    )
    for _ in range(60):
        document = item = json.loads(json.dumps(original))
        while isinstance(item, dict | list) and item and (item is document or rng.random() < 0.9):
            holder, keys = item, list(item) if isinstance(item, dict) else range(len(item))
            key = "values" if item is document and rng.random() < 0.7 else keys[rng.integers(len(keys))]
            item = holder[key]
        holder[key] = others[rng.integers(len(others))]
        path.write_bytes(container.seal(document, tensors))
        try:
            program = intone.load(path).program
        except IntoneError as error:
            assert "m.intone" in str(error)
        else:
            for value, array in trace(program, next(samples(program, 0))):
                assert value.range.least <= array.min() <= array.max() <= value.range.most


def test_other_files_get_a_clear_error(tmp_path):
    safetensors.numpy.save_file({"weights": np.ones(3)}, tmp_path / "weights")
    for name, message in (("weights", "no intone program"), ("missing", "No such file"), ("", "directory")):
        with pytest.raises(IntoneError, match=message):
            intone.load(tmp_path / name)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_save_leaves_the_earlier_file_whole(saved, monkeypatch, failure):
    def fail(_):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((KeyboardInterrupt, IntoneError)):
        as_model(random_program(0)).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_loading_and_running_import_no_onnx(saved):
    script = (
        "import sys, intone; intone.Session(intone.load(sys.argv[1])).run([[0] * 64]);"
        "print([name for name in sys.modules if name.startswith('onnx')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved], text=True) == "[]\n"


def test_version_1_keeps_its_task_and_its_slices_from_the_end(tmp_path):
    document, tensors = container.unseal(next(path for path in KEPT if path.stem == "v1-open-dimension"))
    last = {"op": "slice", "attributes": {"starts": [-1, 0], "sizes": [1, 4], "strides": [1, 1]}}
    document["values"].append({**last, "inputs": [0], "origin": {}})
    embedding = {"pooling": "cls", "normalize": False}
    document["outputs"][0].update(shape=[1, 4], is_cut=True, embedding=embedding)
    document.update(results=[len(document["values"]) - 1], classes=list("abcd"))
    (tmp_path / "old").write_bytes(container.seal(document, tensors))
    intone.load(tmp_path / "old").save(tmp_path / "new")
    for model in map(intone.load, (tmp_path / "old", tmp_path / "new")):
        (port,) = model.outputs
        assert (model.classes, port.is_cut, port.embedding.pooling) == (tuple("abcd"), True, "cls")
        assert intone.Session(model).run(np.arange(12).reshape(3, 4))["y0"].tolist() == [[8, 9, 10, 11]]
