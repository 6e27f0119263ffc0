"""The examples, built as their Makefiles say."""

import contextlib
import functools
import http.server
import sys
import threading

import numpy as np
import pytest

from intone.export import export
from intone.ir import Value, ops

from support.machines import BOARD, MACHINES, TESTS, need, run
from support.programs import model_of, requantize, variable, window

# Strokes on the page's canvas, from its centre.
CIRCLE = [(round(50 * np.sin(turn)), round(-85 * np.cos(turn))) for turn in np.linspace(0, 2 * np.pi, 17)]
DRAWINGS = {
    0: [CIRCLE],
    2: [[(-45, -55), (-25, -85), (15, -85), (30, -50), (0, 20), (-45, 80), (60, 80)]],
    7: [[(-50, -80), (50, -80), (-15, 85)], [(-35, 0), (55, 0)]],
}


def make(example, tmp_path, *goals):
    return run(
        need("make", "make"),
        "-sC",
        BOARD.with_name(example),
        f"PYTHON={sys.executable}",
        f"BUILD={tmp_path}",
        *goals,
    )


@pytest.mark.parametrize("core", ["m4", "m55"])
def test_the_firmware_classifies_its_digit(core, tmp_path):
    need("qemu-system-arm", "qemu-system-arm")
    output = make("microcontroller", tmp_path, "run", f"CORE={core}")
    assert "the self-test passed\nthe digit is 7, after " in output
    assert "warning" not in output


def test_a_convolution_takes_under_two_instructions_a_product_on_a_cortex_m4(tmp_path):
    x, weights = variable("x", [1, 16, 16, 32]), np.random.default_rng(0).integers(-127, 128, (32, 3, 3, 32))
    sums = Value(ops.Conv(window([3, 3], pad=1), np.array([0])), x, ops.constant(weights))
    model = model_of(Value(requantize(multiplier=37, shift=17, zero_point=128, y_min=0, y_max=255), sums))
    export(model, "c", tmp_path, target="cortex-m-dsp")
    result = MACHINES["cortex-m4"].execute(tmp_path, "-DOWN_MAIN", TESTS / "export" / "count.c")
    assert result.returncode == 0
    assert 0.5 < int(result.stdout + result.stderr) / model.cost().multiply_accumulates < 2


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def test_the_page_classifies_drawn_digits(tmp_path):
    browser = need("chromium", "chromium")
    from playwright.sync_api import expect, sync_playwright

    make("web", tmp_path)
    with serving(tmp_path) as address, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser).new_page()
        page.goto(address)
        box = page.locator("#pad").bounding_box()
        for digit, strokes in DRAWINGS.items():
            expect(page.locator("#answer")).to_have_text("Ready.", timeout=30_000)
            for stroke in (np.add(own, (box["x"] + 128, box["y"] + 128)).tolist() for own in strokes):
                page.mouse.move(*stroke[0])
                page.mouse.down()
                for point in stroke[1:]:
                    page.mouse.move(*point)
                page.mouse.up()
            expect(page.locator("#answer")).to_have_text(f"It is a {digit}.")
            page.click("#clear")
