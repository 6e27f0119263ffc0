"""Exported language models, against `Generator`."""

import ctypes
import dataclasses
import json
import re
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest

import intone
from intone import Generator, IntoneError
from intone.export import export
from intone.runtime import runnable_targets
from intone.runtime.sampling import ONE, Sampler

from support.commands import cli
from support.language import TEXT, VOCABULARY, write_folder
from support.machines import MACHINES, STRICT, TESTS, need, run

CONTEXT, PROMPT, GENERATED = 150, 11, 12  # the context is longer than one run, and than a span of attention
PIECES = [CONTEXT, *[1] * CONTEXT, 2, 7, 1, 130, 3, 7]  # the text three times
SETTINGS = [(0, 0, 1, 0), (1, 0, 1, 1), (0.75, 40, 0.875, 2**64 - 1), (2.5, 0, 0.5, 3), (1, 3, 1, 4)]
DRIVER = TESTS / "export" / "text.c"


@dataclass
class Case:
    model: intone.Model
    ids: list
    logits: np.ndarray
    texts: list  # one for each of the settings

    def write(self, folder, target="portable"):
        """The project, and what text.c expects of it."""
        export(self.model, "c", folder, target=target)
        arrays = {"ids": self.ids, "logits": self.logits.ravel(), "pieces": PIECES}
        arrays["tokens"] = np.concatenate(self.texts)
        samplers = ", ".join(f"{{{int(t * ONE)}, {k}, {int(p * ONE)}, {x}u}}" for t, k, p, x in SETTINGS)
        lines = [f"static const int32_t {k}[] = {{{', '.join(map(str, x))}}};" for k, x in arrays.items()]
        lines += [
            f"static const net_sampler samplers[] = {{{samplers}}};",
            f"enum {{ {PROMPT=}, {GENERATED=} }};",
        ]
        (folder / "expected.h").write_text("\n".join(lines))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    def case(bits, family, **config):
        folder = write_folder(tmp_path_factory.mktemp("language"), family, **config)
        model = intone.quantize(folder, [TEXT[:1500]], weight_bits=bits, context=CONTEXT)
        generator, ids = Generator(model), model.language.encode(TEXT)[:CONTEXT]
        logits = generator.feed_integer(ids)
        ends = (2, list(generator.generate(ids[:PROMPT], 6, *SETTINGS[1]))[-1])  # so that a text ends early
        model = dataclasses.replace(model, language=dataclasses.replace(model.language, end_tokens=ends))
        generator = Generator(model)
        texts = [list(generator.generate(ids[:PROMPT], GENERATED, *x)) for x in SETTINGS]
        return Case(model, ids, logits, texts)

    return {8: case(8, "qwen2", hidden_size=72, tie_word_embeddings=True), 4: case(4, "llama")}


@pytest.fixture(params=[8, 4], ids=["8 bits", "4 bits"])
def case(request, cases):
    return cases[request.param]


@pytest.fixture(scope="module")
def project(cases, tmp_path_factory):
    export(cases[4].model, "c", folder := tmp_path_factory.mktemp("project"))
    return folder


@pytest.fixture(scope="module")
def loader(cases, tmp_path_factory):
    export(cases[4].model, "wasm", (folder := tmp_path_factory.mktemp("module")) / "a #1.wasm")
    return folder / "a #1.mjs"


def in_node(loader, body, given=None):
    """What the body of an async function returns."""
    script = f"""
        import assert from "node:assert/strict";
        import fs from "node:fs";
        import * as net from {json.dumps(loader.as_uri())};
        const model = await net.load(), given = {json.dumps(given)};
        console.log(JSON.stringify(await (async () => {{ {body} }})() ?? null));
    """
    return json.loads(run(need("node", "nodejs"), "--input-type=module", input=script, cwd=loader.parent))


@pytest.mark.parametrize(("compiler", "is_fastest"), [("gcc", True), ("clang", False)])
def test_the_same_bits_on_this_machine(compiler, is_fastest, case, tmp_path):
    case.write(tmp_path, runnable_targets()[-1].name if is_fastest else "portable")
    output = run(need("make", "make"), "-sC", tmp_path, "test", f"CC={need(compiler, compiler)}")
    assert re.fullmatch("net: passed.*\n", output)  # and no warning
    run(compiler, "-I.", "-DSELFTEST_NO_MAIN", DRIVER, "selftest.c", "net.o", "-o", "text", cwd=tmp_path)
    run(tmp_path / "text")


@pytest.mark.parametrize("machine", ["cortex-a53", "cortex-a76", "cortex-a7", "s390x"])
def test_the_same_bits_under_an_emulator(machine, case, tmp_path):
    case.write(tmp_path, MACHINES[machine].target)
    assert MACHINES[machine].execute(tmp_path, "-Dnet_selftest=check", DRIVER).returncode == 0


def test_an_emulator_reports_one_other_logit(cases, tmp_path):
    logits = cases[4].logits.copy()
    logits[77, 123] += 1
    dataclasses.replace(cases[4], logits=logits).write(tmp_path, "neon")
    assert MACHINES["cortex-a53"].execute(tmp_path, "-Dnet_selftest=check", DRIVER).returncode == 3


@pytest.mark.parametrize("target", ["portable", "wasm-simd"])
def test_the_same_bits_in_webassembly(target, case, tmp_path):
    export(case.model, "wasm", tmp_path, target=target)
    body = f"""
        const logits = given.pieces.map((count) => {{
          if (model.length === net.context) model.reset();
          model.feed(given.ids.slice(model.length, model.length + count));
          return [...model.logits()];
        }});
        const texts = given.settings.map(([temperature, topK, topP, seed]) => [...model.generate(
          given.ids.slice(0, {PROMPT}),
          {{ maxTokens: {GENERATED}, temperature, topK, topP, seed: BigInt(seed) }})]);
        return [logits, texts];
    """
    given = {"ids": case.ids, "pieces": PIECES, "settings": [(*x[:3], str(x[3])) for x in SETTINGS]}
    logits, texts = in_node(tmp_path / "net.mjs", body, given)
    np.testing.assert_array_equal(logits, case.logits[(np.cumsum(PIECES) - 1) % CONTEXT])
    assert texts == case.texts

    text = run(need("wasm2wat", "wabt"), tmp_path / "net.wasm")
    code = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("(data"))
    assert [word for word in ("(import", "f32", "f64", "memory.grow") if word in code] == []
    assert (tmp_path / "net.wasm").stat().st_size < 150_000  # the memory for the weights is not in it


def test_c_samples_as_python_does_from_any_logits(project, tmp_path):
    checked = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    run(need("gcc", "gcc"), *checked, "-shared", "-fPIC", project / "net.c", "-o", tmp_path / "net.so")
    sample, rng = ctypes.CDLL(str(tmp_path / "net.so")).net_sample, np.random.default_rng(0)
    layout, token = (
        np.dtype([("settings", np.int32, 3), ("state", np.uint64)], align=True),
        np.zeros(1, np.int32),
    )
    for seed in range(3000):
        step, spread = 2 ** rng.integers(20), 2 ** rng.uniform(0, 32)  # coarse steps make ties
        logits = np.round(rng.normal(0, spread, VOCABULARY) / step) * step
        logits = logits.clip(-(2**31), 2**31 - 1).astype(np.int32)
        temperature = rng.choice([0, 1, 1000 * ONE, *[min(int(spread * rng.uniform(0, 3)), 1000 * ONE)] * 5])
        top_k = rng.choice([0, 0, 1, 2, 40, VOCABULARY - 1, VOCABULARY, 2**31 - 1])
        top_p = rng.choice([0, 1, ONE // 2, ONE - 1, ONE, ONE, *rng.integers(ONE, size=3)])
        sampler = np.array([((temperature, top_k, top_p), seed)], layout)
        expected = Sampler(temperature / ONE, top_k, top_p / ONE, seed)
        for _ in range(3):
            assert sample(sampler.ctypes, logits.ctypes, token.ctypes) == 0
            assert token[0] == expected(logits), (seed, temperature, top_k, top_p)


def test_c_refuses_bad_calls_and_changes_nothing(project, tmp_path):
    (tmp_path / "main.c").write_text("""
        #include <assert.h>
        #include <stdio.h>
        #include <string.h>
        #include "net.h"

        static uint8_t weights[NET_WEIGHTS_BYTES];
        static uint8_t arena[NET_ARENA_BYTES] __attribute__((aligned(NET_ARENA_ALIGNMENT)));
        static uint8_t before[NET_ARENA_BYTES];
        static int32_t ids[NET_CONTEXT + 1], token, ends[NET_END_TOKEN_COUNT] = NET_END_TOKENS;
        static net_text text;

        int main(void)
        {
            net_sampler good = {NET_ONE, 0, NET_ONE, 0};
            net_sampler bad[] = {{.temperature = 1000 * NET_ONE + 1}, {.temperature = -1},
                                 {.top_k = -1}, {.top_p = NET_ONE + 1}};
            assert(net_feed(&text, ids, 1) == NET_ERROR_ARGUMENT);
            assert(net_open(&text, weights, sizeof weights, arena) == NET_ERROR_WEIGHTS);
            assert(fread(weights, sizeof weights, 1, stdin) == 1 && getchar() == EOF);
            assert(net_open(&text, weights, sizeof weights - 1, arena) == NET_ERROR_WEIGHTS);
            assert(net_open(&text, weights, sizeof weights, arena + 1) == NET_ERROR_ARGUMENT);
            assert(net_open(&text, NULL, sizeof weights, arena) == NET_ERROR_ARGUMENT);
            assert(net_open(&text, weights, sizeof weights, arena) == NET_OK);
            assert(net_feed(&text, NULL, 0) == NET_OK && !net_logits(&text));
            assert(net_sample(&good, net_logits(&text), &token) == NET_ERROR_ARGUMENT);
            assert(net_feed(&text, ids, 2) == NET_OK);
            memcpy(before, arena, sizeof arena);
            assert(net_feed(&text, ids, NET_CONTEXT - 1) == NET_ERROR_LENGTH);
            assert(net_feed(&text, ids, SIZE_MAX) == NET_ERROR_LENGTH);
            assert(net_feed(&text, NULL, 1) == NET_ERROR_ARGUMENT);
            ids[140] = NET_VOCABULARY;
            assert(net_feed(&text, ids, 141) == NET_ERROR_INPUT);
            ids[140] = -1;
            assert(net_feed(&text, ids, 141) == NET_ERROR_INPUT);
            for (int i = 0; i < 4; i++)
                assert(net_sample(bad + i, net_logits(&text), &token) == NET_ERROR_ARGUMENT);
            assert(text.length == 2 && !memcmp(before, arena, sizeof arena));
            ids[140] = NET_VOCABULARY - 1;
            assert(net_feed(&text, ids, NET_CONTEXT - 2) == NET_OK);
            assert(net_feed(&text, ids, 1) == NET_ERROR_LENGTH);
            assert(net_is_end(ends[0]) && net_is_end(ends[1]) && !net_is_end(0));
        }
    """)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", *STRICT, f"-I{project}"]
    run(need("gcc", "gcc"), *flags, "main.c", project / "net.c", "-o", "main", cwd=tmp_path)
    with (project / "net.weights").open("rb") as weights:
        run(tmp_path / "main", stdin=weights)


def test_the_self_test_notices_other_weights(cases, tmp_path):
    export(cases[4].model, "c", tmp_path, name="story")
    run(need("make", "make"), "-sC", tmp_path, "CFLAGS=-O0")
    data = (tmp_path / "story.weights").read_bytes()
    for changed, message in [
        (data[:-4096] + bytes(4096), "case 1 differs"),
        (data[:-1], "not the whole file"),
        (data + b"\0", "not the whole file"),
        (data.replace(b"Checksum: ", b"Checksum: x")[:-1], "not the whole file"),
    ]:
        (tmp_path / "other").write_bytes(changed)
        result = subprocess.run([tmp_path / "selftest", tmp_path / "other"], capture_output=True, text=True)
        assert result.returncode == 1 and message in result.stdout


def test_the_loader_refuses_bad_calls_and_changes_nothing(loader):
    body = """
        assert.throws(() => model.logits(), /no tokens/);
        assert.throws(model.sampler(), /no tokens/);
        model.feed(new BigInt64Array([5n, 6n]));
        const before = model.logits();
        for (const id of [300, -1, 0.5, 2 ** 32, NaN, "7", null]) {
          assert.throws(() => model.feed([1, id]), /no token/);
        }
        assert.throws(() => model.feed("hello"), /array of token ids/);
        assert.throws(() => model.feed(Array(149).fill(1)), /151 tokens.*room for 150/);
        assert.throws(() => model.generate([]), /no tokens/);
        const bad = { temperature: NaN, topK: 1.5, topP: 2, seed: 2 ** 60, maxTokens: -1, top_k: 4 };
        for (const name in bad) assert.throws(() => model.generate([1], { [name]: bad[name] }), RegExp(name));
        assert.deepEqual([model.length, model.logits()], [2, before]);

        const [first, second] = [model.generate([5, 6]), model.generate([7])];
        first.next(), second.next();
        assert.throws(() => first.next(), /while it was generating/);

        const [code, weights] = ["wasm", "weights"].map((suffix) => fs.readFileSync(`a #1.${suffix}`));
        for (const other of [weights.subarray(0, -1), Buffer.concat([weights, code]), weights.map(() => 0)]) {
          await assert.rejects(net.load(code, other), /not the whole file/);
        }
        const again = await net.load(code, new Uint8Array(weights).buffer);
        again.feed([5, 6]);
        assert.deepEqual(again.logits(), before);
    """
    in_node(loader, body)


def test_the_loader_stops_and_rounds_its_settings_as_python_does(cases, loader):
    body = """
        const settings = { temperature: 0.7, topP: 0.9, seed: 5 };
        const full = [...model.generate(given, settings)], [a, b] = [1, 2].map(() => model.sampler(settings));
        model.reset(), model.feed(given);
        return [full, [a(), b(), a(), b()], net.vocabulary, net.context, net.endTokens];
    """
    case = cases[4]
    full, drawn, *constants = in_node(loader, body, case.ids[:-2])
    assert full == list(Generator(case.model).generate(case.ids[:-2], None, 0.7, 0, 0.9, 5))
    sample = Sampler(0.7, 0, 0.9, 5)
    assert drawn == np.repeat([sample(case.logits[-3]) for _ in range(2)], 2).tolist()
    assert constants == [VOCABULARY, CONTEXT, list(case.model.language.end_tokens)]


@pytest.mark.parametrize("to", ["c", "wasm"])
def test_an_export_replaces_its_own_files_and_no_others(to, cases, tmp_path):
    export(cases[8].model, to, tmp_path)
    written = export(cases[4].model, to, tmp_path)
    assert sorted(written.files) == sorted(map(str, tmp_path.iterdir()))
    assert (tmp_path / "tokenizer.json").read_text("utf-8") == cases[4].model.language.tokenizer
    for name, message in ("net.weights", "did not write it"), ("tokenizer.json", "another tokenizer"):
        (tmp_path / name).write_text("mine")
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        with pytest.raises(IntoneError, match=f"{name}: .*{message}"):
            export(cases[8].model, to, tmp_path)
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_short_context_and_no_end_token(tmp_path):
    model = intone.quantize(write_folder(tmp_path / "m"), [TEXT[:300]], context=4)
    model = dataclasses.replace(model, language=dataclasses.replace(model.language, end_tokens=()))
    export(model, "c", tmp_path / "c")
    assert "passed" in run(need("make", "make"), "-sC", tmp_path / "c", "test", "CFLAGS=" + " ".join(STRICT))


def test_the_command_reports_sizes_and_refuses_onnx(cases, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases[4].model.save("m.intone")
    for to in ("onnx", "qdq"):
        assert "Use --to c or --to wasm" in cli(capsys, "export", "m.intone", "--to", to, "-o", "x", status=2)
    written = json.loads(cli(capsys, "export", "m.intone", "--to", "c", "-o", "c", "--json"))
    assert f"NET_ARENA_BYTES {written['arena_bytes']}\n" in (tmp_path / "c" / "net.h").read_text()
    assert written["flash_bytes"] == pytest.approx(cases[4].model.cost().constant_bytes, rel=0.1)
