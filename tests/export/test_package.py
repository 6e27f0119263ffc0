"""The WebAssembly export as a package: packed and installed by npm, then run and type-checked."""

import json
import re
import shutil

import numpy as np
import pytest

import intone
from intone import Generator, Model, Session
from intone.core.dims import symbol
from intone.core.encoding import Encoding
from intone.export import export
from intone.ir import Program, Value, ops
from intone.model import Port

from support.browser import serving
from support.language import TEXT, write_folder
from support.machines import flat, need, run
from support.programs import variable

ODD = 'a"b */ `${c}`\n\N{LINE SEPARATOR}\N{GREEK SMALL LETTER ALPHA}'
FEED = {"x": np.linspace(-20, 30, 12, dtype=np.float32).reshape(4, 3), ODD: np.array([[3], [0], [9], [4]])}
PROMPT = [5, 9, 11]

# As JavaScript it gives the results, and as TypeScript it uses every declared name.
PROGRAM = f"""
import * as net from "net-model";
import * as text from "tiny-text-model";

const model = await net.load(), talker = await text.load(), feed = {json.dumps(flat(FEED))};
const codes = model.runInteger(net.encode(feed), {{ rows: 4 }});
talker.feed({PROMPT});
const logits = [...talker.logits()];
export const results = {{
  codes: Array.from(codes.y, (code) => code.toString()),
  reals: [[...model.run(feed).y], [...net.decode(codes).y]],
  names: [net.inputs[1].name, net.outputs[0].name, net.lengths[0].name, ...net.classes],
  logits,
  tokens: [...talker.generate(Int32Array.from({PROMPT}), {{ maxTokens: 8, temperature: 1, seed: 7n }})],
}};
"""


def small_model():
    rows = symbol("rows", 8)
    x, ids = variable("x", (rows, 3)), variable(ODD, (rows, 1), 0, 9)
    y = Value(ops.Add(), Value(ops.Mul(), x, ops.constant([[1, -7, 2**40]])), ids)
    inputs = (
        Port("x", "float32", x.shape, None, Encoding(0.25, 101)),
        Port(ODD, "int64", ids.shape, None, Encoding(1.0)),
    )
    output = Port("y", "float32", x.shape, None, Encoding(0.3))
    return Model(Program.computing({"y": y}, [x, ids]), inputs, (output,))


def npm(folder, *words):
    alone = ("--offline", "--no-audit", "--no-fund", "--no-update-notifier", f"--cache={folder / 'cache'}")
    return run(need("npm", "npm"), *words, *alone, cwd=folder)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An application's folder with both packages, and the results that they must give."""
    folder = tmp_path_factory.mktemp("application")
    model, talker = small_model(), intone.quantize(write_folder(folder / "llm"), [TEXT[:600]], context=16)
    export(model, "wasm", folder / "one")
    export(talker, "wasm", folder / "two", name="Tiny_Text", target="wasm-simd")
    (folder / "package.json").write_text('{"type": "module"}')
    npm(folder, "pack", "./two")
    shutil.rmtree(folder / "two")
    npm(folder, "install", "./one", "./tiny-text-model-1.0.0.tgz")
    (folder / "program.js").write_text(PROGRAM)

    session, generator = Session(model, backend="reference"), Generator(talker, backend="reference")
    return folder, {
        "codes": list(map(str, flat(session.run_integer(model.encode(FEED)))["y"])),
        "reals": [flat(session.run(FEED))["y"]] * 2,
        "names": [ODD, "y", "rows"],
        "logits": generator.feed_integer(PROMPT)[-1].tolist(),
        "tokens": list(generator.generate(PROMPT, 8, 1, 0, 1, 7)),
    }


def test_node_gives_the_same_bits(installed):
    folder, expected = installed
    script = """
        import { createRequire } from "node:module";
        import { results } from "./program.js";
        createRequire(process.cwd() + "/")("tiny-text-model/tokenizer.json");
        console.log(JSON.stringify(results));
    """
    printed = run(need("node", "nodejs"), "--input-type=module", input=script, cwd=folder)
    assert json.loads(printed) == expected


def test_a_browser_gives_the_same_bits(installed):
    browser = need("chromium", "chromium")
    from playwright.sync_api import sync_playwright

    folder, expected = installed
    imports = {}
    for name in ("net-model", "tiny-text-model"):
        manifest = json.loads((folder / "node_modules" / name / "package.json").read_text())
        imports[name] = f"/node_modules/{name}/{manifest['exports']['.']['default']}"
    (folder / "index.html").write_text(
        f'<script type="importmap">{json.dumps({"imports": imports})}</script>'
    )
    with serving(folder) as address, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser).new_page()
        page.goto(address)
        printed = page.evaluate("import('/program.js').then(({ results }) => JSON.stringify(results))")
    assert json.loads(printed) == expected


def test_bundlers_can_see_each_file_that_a_loader_needs(installed):
    def seen(loader):
        text = (installed[0] / "node_modules" / loader).read_text()
        assert not re.search(r"""["']node:[^"']*["']\s*\)|from ["']node:""", text)
        return re.findall(r"new URL\(([^()]*), import\.meta\.url\)", text)

    assert seen("net-model/net.mjs") == ['"./net.wasm"']
    assert seen("tiny-text-model/Tiny_Text.mjs") == ['"./Tiny_Text.wasm"', '"./Tiny_Text.weights"']


def test_typescript_takes_a_right_program_and_refuses_each_mistake(installed):
    mistakes = [
        "model.run({ ...feed, z: [1] });",
        "model.run({ x: feed.x });",
        "model.run(feed.x);",
        "model.run(feed).z;",
        "model.run(feed, { columns: 4 });",
        "const wide: Int32Array = codes.y;",
        "talker.generate('words');",
        "talker.sampler({ top_k: 4 });",
    ]
    # The compiler fails where such a line has no error.
    program = PROGRAM + "".join(f"// @ts-expect-error\n{line}\n" for line in mistakes)
    (installed[0] / "typed.ts").write_text(program)
    flags = ("--strict", "--noEmit", "--module", "node16", "--target", "es2022")
    run(need("tsc", "node-typescript"), *flags, "typed.ts", cwd=installed[0])


def test_an_export_replaces_its_own_manifest_and_leaves_any_other(tmp_path):
    manifest = tmp_path / "package.json"
    export(small_model(), "wasm", tmp_path / "alone.wasm")
    assert not manifest.exists()
    export(small_model(), "wasm", tmp_path)
    assert str(manifest) in export(small_model(), "wasm", tmp_path, name="other").files
    assert json.loads(manifest.read_text())["name"] == "other-model"
    for text in (manifest.read_text().replace("1.0.0", "1.0.1"), '{"name": "mine"}'):
        manifest.write_text(text)
        (tmp_path / "net.wasm").unlink()
        written = export(small_model(), "wasm", tmp_path)
        assert manifest.read_text() == text
        assert (tmp_path / "net.wasm").exists()
        assert str(manifest) not in written.files
        assert "stays as it is" in written.notes[0]
