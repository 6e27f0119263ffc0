import numpy as np
import pytest
from PIL import Image

from intone import IntoneError, data
from intone.core.images import ImagePreparation

ROWS = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


def read(source, shape=(1, 2, 3), **preparation):
    items = data.read_items(source, {"x": shape}, ImagePreparation(**preparation), integers=False)
    samples = list(data.split(items, [data.Slot("x", "float32", shape, 0)]))
    return np.concatenate([sample.arrays["x"] for sample in samples]), [sample.label for sample in samples]


@pytest.mark.parametrize(
    "given", [ROWS, list(ROWS), [ROWS[:1], ROWS[1:]], ROWS[:, None], {"x": ROWS}, ROWS.astype(float).tolist()]
)
def test_batches_stacks_and_bare_samples(given):
    np.testing.assert_array_equal(read(given)[0], ROWS)


@pytest.mark.parametrize(
    ("name", "write", "labels"),
    [
        ("a.npy", lambda path: np.save(path, ROWS), [None] * 4),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(ROWS, ">f8")), [None] * 4),
        ("a.npz", lambda path: np.savez(path, ROWS), [None] * 4),
        ("a.npz", lambda path: np.savez_compressed(path, x=ROWS, labels=[3, 1, 0, 2]), [3, 1, 0, 2]),
        ("a.csv", lambda path: np.savetxt(path, ROWS.reshape(4, 6), delimiter=","), [None] * 4),
        (
            "a.CSV",
            lambda path: np.savetxt(
                path,
                np.c_[[3, 1, 0, 2], ROWS.reshape(4, 6)],
                delimiter=",",
                header="Label,a,b,c,d,e,f",
                comments="",
            ),
            [3, 1, 0, 2],
        ),
    ],
)
def test_files(tmp_path, name, write, labels):
    write(tmp_path / name)
    for source in (tmp_path / name, str(tmp_path)):
        np.testing.assert_equal(read(source), (ROWS, labels))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: None, "does not exist"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "pickled"),
        ("a.npy", lambda path: (np.save(path, ROWS), path.write_bytes(path.read_bytes()[:-5])), "damaged"),
        ("a.npz", lambda path: path.write_text("no"), "damaged"),
        ("a.npz", lambda path: np.savez(path, a=ROWS, b=ROWS), 'inputs are "x"'),
        ("a.npz", lambda path: np.savez(path, x=ROWS, y=[1], label=[2]), '"y", "label", but'),
        ("a.npz", lambda path: np.savez(path, x=ROWS, labels=[1]), "one class number for each"),
        ("a.csv", lambda path: path.write_text("1,2,3,4,5,6\n1,2,x,4,5,6"), "line 2: 'x' is not a number"),
        ("a.csv", lambda path: path.write_text("1,2,3,4,5,6\n1,2"), "line 2.*shape"),
        ("a.txt", lambda path: path.write_text(""), "not a kind of file"),
        ("a.png", lambda path: Image.new("L", (2, 2)).save(path), "not that of a picture"),
        ("a", lambda path: path.mkdir(), "holds no samples"),
    ],
)
def test_bad_files(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(IntoneError, match=message):
        read(tmp_path / name, shape=(1, 6) if name == "a.png" else (1, 2, 3))


def test_subfolders_that_hold_samples_are_classes(tmp_path):
    for name in ("dog", "cat"):
        (folder := tmp_path / name).mkdir()
        Image.new("RGB", (5, 5)).save(folder / "photo.JPG")
        (folder / "._photo.jpg").write_text("not a photo")
        (folder / "notes.txt").write_text("")
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations" / "boxes.csv").write_text("file,left\nphoto.JPG,3")
    assert data.names_in(tmp_path, 2) == data.Names(("cat", "dog"))
    assert data.names_in(tmp_path, 3) == data.Names(())
    items = data.read_items(tmp_path, {"x": (1, 3, 4, 4)}, ImagePreparation(), False, numbering={"dog": 7})
    assert [item.labels for item in items] == [None, 7]


@pytest.mark.parametrize("key", ["label", "Labels", "y", "Y_test", "target", "test_labels"])
@pytest.mark.parametrize("stored", [np.array, np.vstack, np.float32, lambda labels: np.eye(5)[labels]])
def test_labels_under_other_names_and_in_other_forms(tmp_path, key, stored):
    np.savez(tmp_path / "a.npz", images=ROWS, **{key: stored([3, 1, 0, 2])})
    np.testing.assert_equal(read(tmp_path / "a.npz"), (ROWS, [3, 1, 0, 2]))


@pytest.mark.parametrize("targets", [ROWS, ROWS[:, 0], [0.5, 1, 2, 3]])
def test_the_targets_of_a_regression_are_no_labels(tmp_path, targets):
    np.savez(tmp_path / "a.npz", x=ROWS, y=targets)
    np.testing.assert_equal(read(tmp_path / "a.npz"), (ROWS, [None] * 4))
    np.savez(tmp_path / "a.npz", x=ROWS, label=targets)
    with pytest.raises(IntoneError, match="one class number for each"):
        read(tmp_path / "a.npz")


def test_an_input_named_y_is_no_label():
    (item,) = data.read_items(
        {"x": [1], "y": [2], "label": [3]}, {"x": (1,), "y": (1,)}, ImagePreparation(), False
    )
    np.testing.assert_equal((item.arrays, item.labels), ({"x": [1], "y": [2]}, [3]))


def test_a_photo_is_prepared_in_the_models_layout(tmp_path):
    Image.new("RGB", (9, 7), (255, 51, 0)).save(path := tmp_path / "a.png")
    assert read(path, (1, 3, 4, 5))[0][0, :, 0, 0] == pytest.approx([1, 0.2, 0])
    assert read(path, (1, 4, 5, 3), bgr=True, mean=(0.5, 0, 0), std=(0.5,))[0][0, 0, 0] == pytest.approx(
        [-1, 0.4, 2]
    )
    Image.fromarray(np.full((4, 4), 13107, np.uint16)).save(path)
    assert read(path, (1, 1, 4, 4))[0] == pytest.approx(np.full((1, 1, 4, 4), 0.2))


@pytest.mark.parametrize(
    ("resize", "corner", "side"), [("crop", 255, 255), ("stretch", 0, 0), ("letterbox", 114, 0)]
)
def test_resize(tmp_path, resize, corner, side):
    pixels = np.zeros((20, 80), np.uint8)
    pixels[:, 22:58] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    got = np.rint(read(tmp_path / "a.png", (1, 1, 16, 16), resize=resize)[0][0, 0] * 255)
    assert (got[0, 0], got[8, 0], got[8, 8]) == (corner, side, 255)
