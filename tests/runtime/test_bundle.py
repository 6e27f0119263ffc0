"""Compiling a bundle, and running it."""

import copy
import dataclasses
import hashlib
import os
import pickle
import runpy
import shutil
import sys
import zipfile
import zlib

import numpy as np
import pytest

import intone
from intone import Generator, IntoneError, Session
from intone.analysis.random_inputs import random_codes
from intone.core.system import SYSTEMS, this_system
from intone.ir import Value, ops
from intone.model.ports import Masked
from intone.runtime import bundle, manifest, runnable_targets
from intone.runtime.building import source_text

from support.commands import command_line
from support.language import TEXT, write_folder
from support.machines import run
from support.manual import ROOT
from support.models import small_model
from support.programs import model_of, variable
from support.transformers import sentences

BEST = runnable_targets()[-1].name
CODES = np.arange(1024).reshape(1, -1) % 256
not_on_windows = pytest.mark.skipif(
    sys.platform == "win32", reason="Windows lets nobody change a mapped file"
)


def compiled(model, path, targets=(BEST,), systems=None):
    intone.compile(model, path, targets, systems)
    return path


def dense(seed):
    """Large enough to be mapped. With the result for CODES."""
    weights = np.random.default_rng(seed).integers(-60, 60, (1024, 1200))
    return model_of(Value(ops.MatMul(), variable("x", [1, 1024]), ops.constant(weights))), CODES @ weights


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return compiled(small_model("cnn"), tmp_path_factory.mktemp("ünï code") / "small.bundle", None)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return compiled(dense(0)[0], tmp_path_factory.mktemp("large") / "large.bundle")


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    model = intone.quantize(write_folder(folder / "tiny"), [TEXT[:900]], context=64)
    model.save(folder / "tiny.intone")
    return model, compiled(model, folder / "tiny.bundle", {"portable", BEST})


def reals(count, scale=1):
    shape = small_model("cnn").inputs[0].shape[1:]
    return np.random.default_rng(count).normal(size=(count, *shape)).astype(np.float32) * scale


@pytest.mark.parametrize("kind", ["transformer", "picture", "recurrent", "detector", "signed"])
def test_a_bundle_gives_the_interpreters_bits(kind, tmp_path):
    model = small_model(kind)
    session, reference = Session(compiled(model, tmp_path / "m"), 2), Session(model, backend="reference")
    assert session.model.summary == model.summary
    for codes in random_codes(model, 4):
        np.testing.assert_equal(session.run_integer(codes), outputs := reference.run_integer(codes))
        np.testing.assert_equal(session.model.decode(outputs), model.decode(outputs))
    if kind == "transformer":
        np.testing.assert_equal(session.run(feed := sentences([7])[0]), reference.run(feed))


@pytest.mark.parametrize("target", [target.name for target in runnable_targets()])
def test_each_target_runs_batches_of_reals(small, target):
    session, reference = (
        Session(str(small), 2, target=target),
        Session(small_model("cnn"), backend="reference"),
    )
    assert session.target == target
    for count in (0, 1, 5):
        np.testing.assert_equal(session.run(reals(count)), reference.run(reals(count)))


def test_inputs_are_checked_as_for_the_model(small):
    for feed in (reals(2, 1000), reals(1) * np.nan, reals(1)[0], {"wrong": 0}):
        messages = set()
        for source in (small, small_model("cnn")):
            with pytest.raises(IntoneError) as raised:
                Session(source).run(feed)
            messages.add(str(raised.value))
        assert len(messages) == 1
    clipped = (Session(source, saturate=True).run(reals(2, 1000)) for source in (small, small_model("cnn")))
    np.testing.assert_equal(*clipped)


def test_a_session_is_sent_as_its_path(small, monkeypatch):
    monkeypatch.chdir(small.parent)
    session = Session(small.name, target="portable")
    monkeypatch.chdir(ROOT)
    assert len(pickle.dumps(session)) < 1000
    other = copy.deepcopy(session)
    assert other.target == "portable"
    np.testing.assert_equal(other.run(reals(1)), session.run(reals(1)))


def test_the_best_code_that_the_processor_has_is_picked(small, monkeypatch):
    for target in reversed(runnable_targets()):
        monkeypatch.setattr(bundle, "processor_features", lambda target=target: target.features)
        assert Session(small).target == target.name
    with pytest.raises(IntoneError, match=f'cannot run the target "{BEST}"'):
        Session(small, target=BEST)
    with pytest.raises(IntoneError, match='has no target "z80"'):
        Session(small, target="z80")
    monkeypatch.undo()
    monkeypatch.setenv("INTONE_TARGET", "portable")
    assert Session(small).target == "portable"


def test_another_system_processor_or_version_is_refused(large, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        other = next(system for system in SYSTEMS.values() if system != this_system())
        patch.setattr(bundle, "this_system", lambda: other)
        with pytest.raises(IntoneError, match=f"compiled for {this_system().name}.*--system {other.name}"):
            Session(large)
    with monkeypatch.context() as patch:
        patch.setattr(bundle, "processor_features", frozenset)
        with pytest.raises(IntoneError, match=f"only for {BEST}, which this processor cannot run"):
            Session(large)
    newer = large.read_bytes()[:-8].replace(b"intone bundle 1 ", b"intone bundle 7 ")
    (tmp_path / "newer").write_bytes(newer + b"%08x" % zlib.crc32(newer))
    with pytest.raises(IntoneError, match=r"another version of intone.*format 7"):
        Session(tmp_path / "newer")


@pytest.mark.parametrize("which", ["small", "large"])
def test_no_damaged_bundle_is_loaded(which, request, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "load_from_memory", pytest.fail)
    whole = request.getfixturevalue(which).read_bytes()
    places = [0, 40, *np.random.default_rng(0).integers(len(whole), size=30), *range(-40, 0, 3)]
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at:][1:] for at in places)
    for index, data in enumerate((*flipped, b"", whole[:100], whole[:-1], whole + b"\n")):
        (path := tmp_path / f"{index}.bundle").write_bytes(data)
        with pytest.raises(IntoneError, match="truncated, damaged or altered"):
            Session(path)


def test_each_kind_of_file_is_told_where_it_belongs(small, language, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for use, message in (
        (lambda: Session(tmp_path / "missing.bundle"), "cannot read"),
        (lambda: Session(tmp_path), "cannot read"),
        (lambda: Session(tmp_path / "notes.txt"), "is no bundle"),
        (lambda: Session(language[1].with_suffix(".intone")), r"intone.load\(\)"),
        (lambda: Session(language[1]), "does not take a language model"),
        (lambda: Session(small, backend="reference"), "holds no program"),
        (lambda: Generator(small), "no language model"),
        (lambda: intone.load(small), "is a bundle"),
        (lambda: intone.compile(small, tmp_path / "again"), "is no model"),
    ):
        with pytest.raises(IntoneError, match=message):
            use()


@pytest.mark.parametrize(
    ("targets", "systems", "message"),
    [
        (["avx3"], None, 'no target "avx3". Did you mean "avx2"'),
        (["cortex-m-dsp"], None, "no target"),
        ([], None, "is empty"),
        (3, None, "no target"),
        (None, ["amiga"], 'no system "amiga"'),
        (["avx2"], ["macos"], "none of the targets runs on macos-aarch64"),
        (["avx2", "neon"], "linux-x86_64", '"neon" runs on none'),
    ],
)
def test_bad_choices(targets, systems, message, tmp_path):
    with pytest.raises(IntoneError, match=message):
        intone.compile(small_model("cnn"), tmp_path / "m.bundle", targets, systems)
    assert not list(tmp_path.iterdir())


@not_on_windows
def test_a_bundle_may_be_replaced_or_deleted_while_in_use(large, tmp_path):
    old = Session(path := shutil.copy(large, tmp_path / "m"))
    new = Session(compiled(dense(1)[0], path))
    path.unlink()
    for seed, session in enumerate((old, new)):
        np.testing.assert_equal(session.run_integer(CODES)["y0"], dense(seed)[1])


@not_on_windows
def test_a_bundle_that_is_overwritten_gives_no_wrong_result(small, large, tmp_path):
    session = Session(path := shutil.copy(small, tmp_path / "small"))
    expected = session.run(reals(1))
    path.write_bytes(b"")
    np.testing.assert_equal(session.run(reals(1)), expected)

    session, whole = Session(path := shutil.copy(large, tmp_path / "large")), large.read_bytes()
    for data in (b"", whole[:9000] + bytes(99) + whole[9099:]):
        path.write_bytes(data)
        os.utime(path, (1, 1))  # a file's times may be coarser than this test is long
        with pytest.raises(IntoneError, match="overwritten while it was in use"):
            session.run_integer(CODES)
    path.write_bytes(whole)
    np.testing.assert_equal(session.run_integer(CODES)["y0"], dense(0)[1])


def test_weights_are_mapped_read_only(large):
    weights = bundle.Bundle(large).artifact(None).weights
    assert not weights.flags.writeable and weights.ctypes.data % 64 == 0 and weights.size > 1024 * 1200


def test_equal_weights_are_stored_once(language, tmp_path):
    def weight_bytes(model, *targets):
        with zipfile.ZipFile(compiled(model, tmp_path / "m", targets, ["linux-x86_64"])) as archive:
            assert archive.testzip() is None
            return archive.getinfo("weights.bin").file_size

    one = weight_bytes(dense(0)[0], "avx512-vnni")
    assert weight_bytes(dense(0)[0], "avx512-vnni", "avx512-vpopcnt") == one
    with zipfile.ZipFile(language[1]) as archive:
        weights = archive.read("weights.bin")
    packed = [x.op.weights.codes for x in language[0].program.values if isinstance(x.op, ops.Blocked)]
    assert {weights.count(codes.tobytes()) for codes in packed} == {1}


def test_the_same_model_gives_the_same_bytes(large, tmp_path):
    assert compiled(dense(0)[0], tmp_path / "again").read_bytes() == large.read_bytes()


def test_a_generator_takes_a_bundle(language):
    model, path = language
    ids, reference = model.language.encode(TEXT[:60]), Generator(model, backend="reference")
    expected = reference.feed_integer(ids), list(reference.generate(ids[:4], 8, temperature=0.9))
    for target in ("portable", BEST):
        generator = Generator(path, 2, target=target)
        assert generator.model.language == model.language
        found = generator.feed_integer(ids), list(generator.generate(ids[:4], 8, temperature=0.9))
        np.testing.assert_equal(found, expected)


def test_the_commands(language, tmp_path, monkeypatch, capsys):
    cli = command_line(capsys)
    monkeypatch.chdir(tmp_path)
    small_model("cnn").save("m.intone")
    np.save("x.npy", reals(3))
    made = cli(f"compile m.intone -o served --target portable,{BEST} --json")
    assert made["targets"] == {this_system().name: ["portable", BEST]}
    assert made["bytes"] == (tmp_path / "served").stat().st_size
    assert cli("run served x.npy --json") == cli("run m.intone x.npy --json")
    assert "does not hold" in cli("run served x.npy --trace golden", status=2)
    assert "is a bundle" in cli("inspect served", status=2)
    assert "also reads it" in cli("compile m.intone -o m.intone", status=2)
    monkeypatch.chdir(language[1].parent)
    texts = (
        cli(f"generate tiny.{kind} the --max-tokens 5 --json")["tokens"] for kind in ("bundle", "intone")
    )
    assert next(texts) == next(texts)


IMPORTS = """
import sys, numpy
before = set(sys.modules)
import intone
intone.Session(sys.argv[1]).run_integer(numpy.zeros((1, 1024), int))
list(intone.Generator(sys.argv[2]).generate([1, 2], 3, temperature=1))
print(*(set(sys.modules) - before))
"""


def test_a_bundle_needs_numpy_and_cffis_backend_alone(large, language, tmp_path):
    cacheless = os.environ | {"INTONE_CACHE": str(tmp_path / "cache")}
    modules = run(sys.executable, "-c", IMPORTS, large, language[1], env=cacheless).split()
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert packages - {"numpy"} == {"intone", "_cffi_backend"}
    parts = {name.split(".")[1] for name in modules if name.startswith("intone.")}
    assert parts == {"core", "errors", "model", "runtime"}
    assert not {"hashlib", "shutil", "subprocess", "zipfile"}.intersection(modules) or sys.platform != "linux"
    assert not (tmp_path / "cache").exists()


def test_the_manifest_keeps_odd_names_and_numbers():
    port = dataclasses.replace(small_model("cnn").outputs[0], name='is"\ud800', masked=Masked(3, -np.inf))
    found = manifest.loads(manifest.dumps({"is": port}))["is"]
    assert (found.name, found.masked) == (port.name, port.masked)
    np.testing.assert_equal(found.encoding.scale, port.encoding.scale)


def test_the_declarations_are_current():
    script = runpy.run_path(ROOT / "scripts/declarations.py")
    assert script["MODULE"].read_text("utf-8") == script["module"](), "run scripts/declarations.py"


def test_the_format_changes_with_what_a_bundle_and_the_runtime_share():
    """Else a bundle that is out there would be misread. Raise FORMAT, and then note both here."""
    fields = [(kind.__name__, [x.name for x in dataclasses.fields(kind)]) for kind in manifest.RECORDS]
    shared = repr([fields, source_text("host.h"), source_text("interface.h", "intone.codegen")])
    assert (bundle.FORMAT, hashlib.sha256(shared.encode()).hexdigest()[:12]) == (1, "7e4c33904ca9")
