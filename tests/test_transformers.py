"""Whole text encoders: accuracy at every length, padding, pooling, and the same bits in any company."""

import numpy as np
import pytest

import intone
from intone import IntoneError, Session
from intone.runtime.backends import native_of
from intone.runtime.declarations import ffi

from support.networks import Net, assert_same_bits
from support.transformers import STYLES, WORDS, batched, dense, encoder, padded, sentences

BOUND = 20
OPTIONS = {"shapes": {"ids": ("batch", f"tokens<={BOUND}")}, "pooling": "mean", "normalize": True}
LENGTHS = [2, 6, 11] * 12


def decibels(want, got):
    assert got.shape == want.shape
    return 10 * np.log10(np.square(want).sum() / np.square(want - got).sum())


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """The network and its model in each style, from unpadded sentences."""
    made = {}
    for style in STYLES:
        net = Net(tmp_path_factory.mktemp(style) / "m.onnx")
        made[style] = net, net.quantize(encoder(net, style), samples=sentences(LENGTHS), **OPTIONS)
    return made


@pytest.fixture
def model(quantized):
    return quantized["optimum"][1]


@pytest.mark.parametrize("style", STYLES)
def test_every_length_follows_the_float_model(quantized, style):
    net, model = quantized[style]
    session = Session(model, backend="reference")
    for length in range(1, BOUND + 1):
        feed = batched(sentences([length] * 3, seed=length))
        (want,), (tokens, embedding) = net.run(feed).values(), session.run(feed).values()
        assert decibels(want, tokens) > 30
        assert decibels(unit(want.mean(1)), embedding) > 30


@pytest.mark.parametrize(
    ("style", "backend"), [*((own, "reference") for own in STYLES), ("optimum", "native")]
)
def test_the_same_bits_alone_padded_and_in_a_batch(quantized, style, backend):
    session, rng = Session(quantized[style][1], backend=backend), np.random.default_rng(0)
    for count in (1, 5, 16):
        sentence, *others = sentences([count, 3, 9], seed=count)
        tokens, embedding = session.run_integer(sentence).values()
        for length in range(count, BOUND + 1, 1 if backend == "native" else 3):
            feeds = [padded(sentence, length, rng.integers(0, WORDS, length))]
            feeds += [padded(own, length) for own in others if own["ids"].size <= length]
            for batch, row in ((feeds[:1], 0), (feeds[::-1], -1)):
                own_tokens, own_embedding = session.run_integer(batched(batch)).values()
                np.testing.assert_array_equal(own_tokens[row, :count], tokens[0])
                np.testing.assert_array_equal(own_embedding[row], embedding[0])


def test_a_sentence_without_tokens_has_a_defined_result(model):
    feed = {"ids": np.ones((1, 4), np.int64), "mask": np.zeros((1, 4), np.int64)}
    assert not Session(model, backend="reference").run(feed)["sentence_embedding"].any()
    assert_same_bits(model, feed)


@pytest.mark.parametrize("style", STYLES)
def test_ids_have_their_table_and_masks_both_values(quantized, style):
    ranges = {name: (x.range.least, x.range.most) for name, x in quantized[style][1].program.inputs.items()}
    assert ranges == {"ids": (0, WORDS - 1), "mask": (0, 1)}


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_integers_of_any_type_are_taken_and_checked(model, backend):
    session, feed = Session(model, backend=backend), batched([padded(own, 5) for own in sentences([3, 5])])
    expected = model.decode(session.run_integer(model.encode(feed)))
    for other in (
        feed,
        {name: x.tolist() for name, x in feed.items()},
        {"ids": feed["ids"].astype(np.int32), "mask": feed["mask"].astype(bool)},
    ):
        np.testing.assert_equal(session.run(other), expected)
    for name, value in (("ids", WORDS), ("ids", -1), ("ids", 256), ("ids", 2**32 + 1), ("mask", 2)):
        wrong = feed | {name: feed[name].copy()}
        wrong[name][1, 4] = value
        with pytest.raises(IntoneError, match=f'input "{name}" has a value outside'):
            session.run(wrong)
    with pytest.raises(IntoneError, match='length 21 along "tokens", but the model takes 1 to 20'):
        session.run(sentences([BOUND + 1])[0])
    with pytest.raises(IntoneError, match="the same sizes as the other inputs"):
        session.run(feed | {"mask": feed["mask"][:, :4]})


def test_the_c_function_reports_what_the_proof_does_not_cover(model):
    native, c = native_of(model, "native", None, 1), ffi
    network = c.cast(
        "int (*)(void *, void *, void *, void *, void *, void *, void *)", native.library.intone_run
    )

    def status(length, word=0, flag=1):
        inputs = [np.full(BOUND + 1, own, np.uint8) for own in (word, flag)]
        outputs = [np.zeros(value.nbytes, np.uint8) for value in model.program.outputs.values()]
        given, results = (c.new("void *[]", [c.from_buffer(x) for x in own]) for own in (inputs, outputs))
        lengths, constants = c.new("int32_t[]", [length]), c.from_buffer(native.weights)
        arena = c.new("uint8_t[]", native.working_bytes(c.new("int32_t[]", [BOUND])))
        return network(given, results, lengths, constants, arena, c.NULL, c.NULL)

    assert [status(n) for n in (0, 1, BOUND, BOUND + 1)] == [-1, 0, 0, -1]
    assert [status(3, word=WORDS), status(3, flag=2)] == [1, 2]


def test_padded_positions_do_not_enter_calibration(net, tmp_path):
    y, files = encoder(net), []
    for fill in (0, 7):
        samples = [padded(own, 12, fill) for own in sentences(LENGTHS[:12])]
        net.quantize(y, samples=samples, pooling="mean").save(tmp_path / "m.intone")
        files.append((tmp_path / "m.intone").read_bytes())
    assert files[0] == files[1]


@pytest.mark.parametrize(
    ("pooling", "normalize", "pool"),
    [
        ("mean", False, lambda x: x.mean(1)),
        ("cls", False, lambda x: x[:, 0]),
        ("cls", True, lambda x: unit(x[:, 0])),
        (None, True, unit),
    ],
)
def test_pooling_without_a_mask(net, tmp_path, pooling, normalize, pool):
    y = dense(net, net.input(["batch", "n", 8] if pooling else ["batch", 8]), 8, 8)
    samples = [{"x": net.normal(2, *[n] * bool(pooling), 8).astype(np.float32)} for n in (1, 3, 6, 4) * 3]
    net.quantize(y, samples=samples, pooling=pooling, normalize=normalize).save(tmp_path / "m.intone")
    session = Session(intone.load(tmp_path / "m.intone"), backend="reference")
    for feed in samples[:4]:
        assert decibels(pool(net.run(feed)[y]), session.run(feed)["sentence_embedding"]) > 33


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (["batch", 8], {"pooling": "mean"}, r"needs a first output of \[batch, tokens, channels\]"),
        (["batch", 2, 3, 8], {"pooling": "cls"}, "without its head"),
        (["batch", 3, 8], {"normalize": True}, "Add the option pooling"),
        (["batch", 3, 8], {"pooling": "max"}, "one of 'mean', 'cls'"),
    ],
)
def test_pooling_that_does_not_fit(net, shape, options, message):
    with pytest.raises(IntoneError, match=message):
        net.quantize(net.Relu(net.input(shape)), **options)


def test_pooling_keeps_clear_of_an_embedding_that_is_there(net):
    net.Relu(net.input(["batch", 3, 8]))
    net.nodes[-1].output[0] = "sentence_embedding"
    with pytest.raises(IntoneError, match="already"):
        net.quantize("sentence_embedding", pooling="mean")
