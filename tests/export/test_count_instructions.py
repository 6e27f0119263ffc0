"""scripts/count_instructions.py. The manual's test also runs it, on both cores."""

import dataclasses
import runpy

import pytest

from intone import IntoneError

from support.machines import TESTS, need
from support.models import small_model

M4 = "cortex-m4"


@pytest.fixture(scope="module")
def script():
    need("qemu-system-arm", "qemu-system-arm")
    return runpy.run_path(str(TESTS.parent / "scripts" / "count_instructions.py"))


@pytest.fixture
def spotter(tmp_path):
    pytest.importorskip("tflite_micro")
    from support.keywords import write_keyword_spotter

    return write_keyword_spotter(tmp_path / "wake.tflite")


def test_it_counts_both_kinds_of_file(script, spotter, tmp_path, capsys):
    small_model("recurrent").save(own := tmp_path / "steps.intone")
    script["main"]([str(spotter), str(own), "--core", M4])
    _, first, second, caveat = capsys.readouterr().out.splitlines()
    products = 24 * 10 * 16 * (9 + 9 + 2) + 4 * 480
    assert products / 2 < int(first.split()[2].replace(",", "")) < 10 * products
    assert first.endswith("TFLite Micro")
    assert second.endswith("the reference interpreter")
    assert "not cycles" in caveat


def test_other_bytes_and_too_little_ram_are_errors(script, spotter, tmp_path):
    case = script["case_of"](spotter)
    wrong = dataclasses.replace(case, outputs=[case.outputs[0] ^ 1])
    with pytest.raises(IntoneError, match="not those of TFLite Micro"):
        script["measured"](wrong, M4, None, tmp_path)
    with pytest.raises(SystemExit, match="--max-ram cannot be 9"):
        script["main"]([str(spotter), "--max-ram", "9"])
