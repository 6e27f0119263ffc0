"""The sdist and the wheels, built as for a release and used outside the checkout."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import intone

from support.language import TEXT, write_folder
from support.machines import link, run
from support.manual import ROOT

LIBRARIES = dict.fromkeys(sysconfig.get_path(kind) for kind in ("purelib", "platlib"))


def build(source, kind, folder):
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", folder, source)
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the two wheels that are built from it."""
    folder = tmp_path_factory.mktemp("dist")
    sdist = build(ROOT, "sdist", folder / "sdist")
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, filter="data")
    source = folder / sdist.name.removesuffix(".tar.gz")
    whole = build(source, "wheel", folder / "whole")
    return sdist, whole, build(source / "intone-runtime", "wheel", folder / "small")


def names_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def install(wheel, folder):
    run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "-t", folder, wheel
    )
    return importlib.metadata.PathDistribution(next(folder.glob(f"{wheel.name.partition('-')[0]}-*-info")))


def python(*words, path):
    """In the first folder of this path. It has no other, and reads no .pth file, so it sees no checkout."""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    command = [sys.executable, "-S", "-P", *map(str, words)]
    return subprocess.run(command, cwd=path[0], env=variables, capture_output=True, text=True)


def test_they_hold_the_sources_and_nothing_else(built):
    sdist, whole, small = built
    files = (file for file in (ROOT / "src").rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    assert names_in(whole) == {file.relative_to(ROOT / "src").as_posix() for file in files}
    assert {name.partition("/")[0] for name in names_in(small)} == {"intone.py", "intone_runtime"}
    with tarfile.open(sdist) as archive:
        assert not [
            x for x in archive.getnames() if re.search(r"/(\.(?!ci/|gitignore)|__pycache__/|build/)", x)
        ]


def test_an_index_takes_them_and_their_page_has_no_dead_link(built, tmp_path):
    run(sys.executable, "-m", "twine", "check", "--strict", *built)
    page = install(built[1], tmp_path).read_text("METADATA")
    assert "pip install intone" in page
    assert not re.search(r"\]\((?!https://)", page)


def test_the_demo_runs_from_the_wheel(built, tmp_path):
    (script,) = install(built[1], tmp_path).entry_points
    program = f"from {script.module} import {script.attr}; {script.attr}()"
    ended = python("-c", program, "demo", "--json", path=[tmp_path, *LIBRARIES])
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["fidelity"]["accuracy"] > 95


@pytest.fixture(scope="module")
def small(built, tmp_path_factory):
    """A folder with the small wheel, and the packages that it asks for."""
    folder = tmp_path_factory.mktemp("small")
    for needed in install(built[2], folder).requires:
        if "extra" not in needed:
            package = importlib.metadata.distribution(re.match(r"[\w-]+", needed)[0])
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                link(folder / top, package.locate_file(top))
    return folder


def test_the_small_install_runs_a_bundle(small, net, tmp_path):
    model = net.quantize(net.MatMul(net.input([1, 8], "x"), net.normal(8, 4)))
    intone.compile(model, tmp_path / "m.bundle", ["portable"])
    x = np.linspace(-1, 1, 8, dtype=np.float32)[None]
    (expected,) = intone.Session(model, backend="reference").run({"x": x}).values()
    program = f"""if True:
        import sys, intone, numpy
        (y,) = intone.Session(sys.argv[1]).run({{"x": numpy.float32({x.tolist()})}}).values()
        print(y.tolist())
    """
    ended = python("-c", program, tmp_path / "m.bundle", path=[small])
    assert ended.stdout == f"{expected.tolist()}\n", ended.stderr


def test_it_generates_ids_and_says_what_text_and_bfloat16_need(small, tmp_path):
    model = intone.quantize(write_folder(tmp_path / "m"), [TEXT[:300]], context=8)
    intone.compile(model, tmp_path / "m.bundle", ["portable"])
    expected = list(intone.Generator(model, backend="reference").generate([5, 9], 4))
    program = """if True:
        import sys, intone
        generator = intone.Generator(sys.argv[1])
        print(list(generator.generate([5, 9], 4)))
        from intone.core import chat, dtypes
        for use in (generator.model.language.encode, dtypes.teach_numpy, lambda x: chat.render(x, [], {})):
            try:
                use("bfloat16")
            except intone.IntoneError as error:
                print(error)
    """
    ended = python("-c", program, tmp_path / "m.bundle", path=[small])
    assert ended.stdout.startswith(f"{expected}\n"), ended.stderr
    assert re.findall(r"pip install (\S+)", ended.stdout) == ["tokenizers", "ml-dtypes", "jinja2"]


@pytest.mark.parametrize("name", sorted({*intone.__all__} - {"Generator", "IntoneError", "Session"}))
def test_it_says_what_to_install_for_the_rest(small, name):
    last = python("-c", f"from intone import {name}", path=[small]).stderr.splitlines()[-1]
    assert last.startswith(f"intone.errors.IntoneError: intone.{name} needs the whole of intone")


def test_it_says_what_to_install_for_the_command_line(small):
    ended = python("-m", "intone", "demo", path=[small])
    assert ended.returncode == 2
    assert ended.stderr.startswith("error: the command line needs the whole of intone")


def test_the_whole_hides_the_small_one_beside_it(built, tmp_path):
    assert install(built[1], tmp_path).version == install(built[2], tmp_path).version == intone.__version__
    found = python("-c", "import intone; print(intone.__file__)", path=[tmp_path]).stdout
    assert Path(found.strip()) == tmp_path / "intone" / "__init__.py"
