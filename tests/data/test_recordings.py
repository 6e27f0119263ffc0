"""Recordings as samples. WAV files are written byte by byte, apart from the library that reads them."""

import struct
import sys

import numpy as np
import pytest
import soundfile

import intone
from intone import IntoneError, data
from intone.core.images import ImagePreparation
from intone.data.recordings import read_recording

from support.commands import command_line

TONE = np.sin(np.arange(100) / 3) * 0.8
PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
GUID_END = bytes.fromhex("000000001000800000aa00389b71")


def write(path, sound, rate=8000, bits=16, kind=PCM, extensible=False):
    """`sound` is [time] or [time, channels]."""
    channels = np.shape(sound)[1] if np.ndim(sound) == 2 else 1
    if kind == FLOAT:
        body = np.asarray(sound, f"<f{bits // 8}").tobytes()
    else:
        codes = np.rint(np.ravel(sound) * 2 ** (bits - 1)).astype(int) + 128 * (bits == 8)
        body = b"".join(code.to_bytes(bits // 8, "little", signed=bits > 8) for code in codes.tolist())
    block = channels * bits // 8
    form = struct.pack(
        "<HHIIHH", EXTENSIBLE if extensible else kind, channels, rate, rate * block, block, bits
    )
    form += struct.pack("<HHIH", 22, bits, 0, kind) + GUID_END if extensible else b""
    chunks = (b"fmt ", form), (b"JUNK", b"an editor's."), (b"data", body)
    content = b"WAVE" + b"".join(name + struct.pack("<I", len(chunk)) + chunk for name, chunk in chunks)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(content)) + content)
    return path


def items(path, shape, integers=False, **options):
    return list(data.read_items(path, {"x": shape}, ImagePreparation(), integers, **options))


def read(path, shape, **options):
    return np.concatenate([item.arrays["x"] for item in items(path, shape, **options)])


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(
    ("bits", "kind"), [(8, PCM), (16, PCM), (24, PCM), (32, PCM), (32, FLOAT), (64, FLOAT)]
)
def test_each_kind_of_wav_file_gives_the_same_sound(tmp_path, bits, kind, extensible):
    path = write(tmp_path / "é a.WAV", TONE, 8000, bits, kind, extensible)
    assert read(path, ("batch", "time")) == pytest.approx(TONE[None], abs=max(2.0**-bits, 1e-7))


@pytest.mark.parametrize("suffix", ["flac", "ogg", "mp3"])
def test_compressed_recordings(tmp_path, suffix):
    sound = np.sin(np.arange(8000) / 6) / 2
    soundfile.write(path := tmp_path / f"a.{suffix}", sound, 16000)
    assert read(path, (1, "time"))[0, 500:-500] == pytest.approx(sound[500:-500], abs=0.05)


def test_an_input_of_integers_takes_16_bit_pcm(tmp_path):
    path = write(tmp_path / "a.wav", [-1.5, -1, 0.25, 1], bits=32, kind=FLOAT)
    assert read(path, (1, "time"), integers=True).tolist() == [[-32768, -32768, 8192, 32767]]


def test_channels_are_mixed_kept_or_repeated(tmp_path):
    both = np.stack([TONE, -TONE / 2], 1)
    stereo, mono = write(tmp_path / "a.wav", both), write(tmp_path / "b.wav", TONE)
    for path, shape, expected in (
        (stereo, (100,), TONE[None] / 4),
        (stereo, (1, 1, "time"), TONE[None, None] / 4),
        (stereo, (1, 100, 1), TONE[None, :, None] / 4),
        (stereo, (1, 2, 100), both.T[None]),
        (stereo, (1, "time", 2), both[None]),
        (mono, (1, 2, "time"), np.stack([TONE, TONE])[None]),
    ):
        assert read(path, shape) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(IntoneError, match='has 2 channels, but input "x" takes 4'):
        read(stereo, (1, 4, 100))


@pytest.mark.parametrize(("length", "frames"), [(300, 1), (100, 1), (70, 1), (60, 2), (25, 4)])
def test_a_fixed_length_cuts_a_recording_into_frames(tmp_path, length, frames):
    expected = np.concatenate([TONE, np.zeros(200)])[: frames * length].reshape(frames, length)
    assert read(write(tmp_path / "a.wav", TONE), (1, length)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [(1, 80, 3000), ("batch", 49, 10, 1), (1, 80, "frames"), (1, 4), None])
def test_a_spectrogram_is_not_made_up(tmp_path, shape):
    with pytest.raises(IntoneError, match=r"a\.wav is a recording.*spectrogram"):
        read(write(tmp_path / "a.wav", TONE), shape)


def test_rates_are_converted_to_a_known_one_and_else_must_agree(tmp_path):
    for name, rate in (("a.wav", 8000), ("b.wav", 22050)):
        write(tmp_path / name, np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate) / 2, rate)
    expected = np.sin(2 * np.pi * 440 * np.arange(1600) / 16000) / 2
    for sound in read(tmp_path, (1, "time"), sample_rate=16000):
        assert sound[200:-200] == pytest.approx(expected[200:-200], abs=1e-3)
    with pytest.raises(IntoneError, match=r"b\.wav is sampled at 22050 Hz, and .*a\.wav at 8000 Hz"):
        read(tmp_path, (1, "time"))


def test_only_converting_a_rate_needs_soxr(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "soxr", None)
    path = write(tmp_path / "a.wav", TONE)
    assert len(read_recording(path, 8000)[0]) == len(TONE)
    with pytest.raises(IntoneError, match=r"needs the package soxr.* at 16,000 Hz"):
        read_recording(path, 16000)


def test_what_is_no_recording_is_named(tmp_path):
    (tmp_path / "text.wav").write_text("RIFF and no more")
    write(tmp_path / "empty.wav", [])
    write(tmp_path / "slow.wav", np.zeros(20000), rate=1)
    for name, message in (("text", "cannot read the recording"), ("empty", "is empty"), ("slow", "has over")):
        with pytest.raises(IntoneError, match=message) as raised:
            read(tmp_path / f"{name}.wav", (1, 100), sample_rate=16000)
        assert f"{name}.wav" in str(raised.value)


def test_a_list_of_recordings_is_no_sample_but_their_features_are(tmp_path):
    write(tmp_path / "a.wav", TONE)
    (tmp_path / "metadata.csv").write_text("file_name,text\na.wav,hello")
    assert [item.name for item in items(tmp_path, (1, 100))] == [str(tmp_path / "a.wav")]
    (tmp_path / "metadata.csv").unlink()
    np.save(tmp_path / "a.npy", np.zeros(100))
    assert [item.name for item in items(tmp_path, (1, 100))] == [str(tmp_path / "a.npy")]


def test_a_mask_beside_the_sound_hides_nothing(tmp_path):
    shapes = {"input_values": ("batch", "time"), "attention_mask": ("batch", "time")}
    (item,) = data.read_items(write(tmp_path / "a.wav", TONE), shapes, ImagePreparation(), False)
    assert item.arrays["attention_mask"].tolist() == [[1] * 100]


def test_class_folders_of_any_lengths_serve_every_command(net, tmp_path, monkeypatch, capsys):
    """The model says whether a recording is mostly above zero."""
    monkeypatch.chdir(tmp_path)
    level = net.ReduceMean(net.input(["batch", "time"]), axes=[1])
    model = net.save(net.MatMul(level, np.array([[-1.0, 1.0]])))
    for take in range(12):
        sound = net.rng.uniform(0.1, 0.9, 40 + take) * (1 if take % 2 else -1)
        write(tmp_path / "sounds" / str(1 if take == 0 else take % 2) / f"{take}.wav", sound)
    run = command_line(capsys)
    made = run(f"quantize {model} --data sounds -o m.intone --json")
    assert (made["sample_rate"], made["open_dimensions"]) == (8000, {"time": 64})
    assert run("run m.intone sounds/1/3.wav --json")[0]["top"][0][0] == 1
    found = run(f"eval m.intone --against {model} --data sounds --json")
    assert found["accuracy"] == pytest.approx(100 * 11 / 12)
    write(tmp_path / "long.wav", TONE)
    assert 'long.wav: input "x" has the length 100' in run("run m.intone long.wav", status=2)


def test_a_model_converts_to_its_rate_or_says_that_it_has_none(net, tmp_path, caplog):
    path = net.save(net.MatMul(net.input([1, 100]), net.weights(100, 3)))
    slow = write(tmp_path / "slow.wav", np.tile(TONE, 10), 8000)
    fast = write(tmp_path / "fast.wav", np.tile(TONE, 10) / 2, 16000)
    assert intone.evaluate(intone.quantize(path, slow), path, fast, saturate=True).samples == 5
    assert "sample rate" not in caplog.text
    assert intone.evaluate(intone.quantize(path, net.samples()), path, fast).samples == 10
    assert "fast.wav goes in at its 16000 Hz" in caplog.text


def test_the_file_keeps_the_rate_that_was_given(net, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path, run = net.save(net.MatMul(net.input([1, 100]), net.weights(100, 3))), command_line(capsys)
    for rate in (8000, 32000):
        write(tmp_path / "sounds" / f"{rate}.wav", net.rng.uniform(-0.5, 0.5, rate // 20), rate)
    assert "--sample-rate" in run(f"quantize {path} --data sounds -o m.intone", status=2)
    made = run(f"quantize {path} --data sounds --sample-rate 16000 -o m.intone --json")
    assert (made["calibration_samples"], intone.load("m.intone").sample_rate) == (16, 16000)
    assert len(run("run m.intone sounds/32000.wav --json")) == 8
