"""Pictures for a model whose height or width is open."""

import numpy as np
import pytest
from PIL import Image

from intone import data
from intone.core.images import ImagePreparation

from support.commands import command_line

SIZES = [(16, 8), (8, 24), (32, 16), (12, 12), (20, 28), (8, 8), (28, 4), (4, 16), (24, 24)]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    rng = np.random.default_rng(0)
    for index, (width, height) in enumerate(SIZES):
        Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)).save(f"photos/{index}.png")
    return command_line(capsys)


def test_each_command_takes_pictures_at_their_own_sizes(net, run):
    x = net.input(["batch", "height", "width", 3])
    path = net.save(net.MatMul(x, np.eye(3) * 0.7 + 0.1))
    made = run(f"quantize {path} --data photos -o m.intone --json")
    assert made["open_dimensions"] == {"height": 32, "width": 32}
    (result,) = run("run m.intone photos/1.png --json")
    (got,) = result["outputs"].values()
    pixels = np.asarray(Image.open("photos/1.png"))[None] / 255
    assert np.array(got) == pytest.approx(pixels @ (np.eye(3) * 0.7 + 0.1), abs=0.01)
    assert "warning" not in run("run m.intone photos -o out.npz")
    assert np.load("out.npz")["width.lengths"].tolist() == [width for width, _ in SIZES]
    for command in ("eval", "report"):
        assert "PSNR to the original" in run(f"{command} m.intone --against {path} --data photos")
    Image.new("RGB", (33, 8)).save("wide.png")
    assert 'wide.png: input "x" has the length 33 along "width"' in run("run m.intone wide.png", status=2)


def test_a_picture_of_a_size_that_the_model_cannot_take_is_named(net, run):
    x = net.input(["batch", "height", "width", 3])
    path = net.save(net.MatMul(net.Reshape(x, np.array([0, 0, -1, 12])), net.weights(12, 2)))
    quantize = f"quantize {path} --data photos --shapes x=batch,height<=32,width<=32,3 -o m.intone"
    run(quantize)
    Image.new("RGB", (10, 8)).save("photos/odd.png")
    for line in ("run m.intone photos", f"eval m.intone --against {path} --data photos", quantize):
        message = run(line, status=2)
        assert 'odd.png: input "x" has the length 10 along "width"' in message
        assert "Crop it to 8, or pad it to 12" in message


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 3, 12, "width"), (3, 12, 24)),
        ((1, "height", 4, 1), (2, 4, 1)),
        (("batch_size", "num_channels", "height", "width"), (3, 8, 16)),
    ],
)
def test_an_open_side_keeps_the_proportions(run, shape, expected):
    (item,) = data.read_items("photos/0.png", {"x": shape}, ImagePreparation(), False)
    assert item.arrays["x"].shape == (1, *expected)


@pytest.mark.parametrize(("sides", "expected"), [((64, 64), (64, 64)), (("height", "width"), (8, 16))])
def test_a_mask_beside_the_pixels_hides_nothing(run, sides, expected):
    shapes = {"pixel_values": (1, 3, "height", "width"), "pixel_mask": ("batch", *sides)}
    (item,) = data.read_items("photos/0.png", shapes, ImagePreparation(), False)
    np.testing.assert_array_equal(item.arrays["pixel_mask"], np.ones((1, *expected), np.int64), strict=True)
