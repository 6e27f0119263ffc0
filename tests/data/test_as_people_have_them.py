"""Each file gives what the clean one does, or a message that names the cause."""

import pickle
import unicodedata

import numpy as np
import pytest
from PIL import Image

from intone import IntoneError, data
from intone.core.images import ImagePreparation

from support.commands import cli
from support.machines import link

TABLE = np.array([[1.5, -2, 1234.25], [0.125, 3, -4e-3]], np.float32)
CLEAN = "a,b,c,label\n1.5,-2,1234.25,1\n0.125,3,-4e-3,0\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(path, shape=(1, 3), **preparation):
    items = data.read_items(path, {"x": shape}, ImagePreparation(**preparation), integers=False)
    samples = list(data.split(items, [data.Slot("x", "float32", shape, 0)]))
    return np.concatenate([sample.arrays["x"] for sample in samples]), [sample.label for sample in samples]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("1234.25", '"1,234.25"'),
        "Größen, März\nExported,2024\n\n" + CLEAN,
        CLEAN.replace("label\n", "label\nmm,mm,kg,class\n"),
        "sep=;\n" + GERMAN,
        GERMAN.replace("1234", "1.234"),
        GERMAN.replace("1234", "1 234"),
        'a,b,c,label\n"1,5","-2","1234,25","1"\n"0,125",3,"-0,004",0',
        "# Label,a,b,c\n1,1.5,-2,1234.25\n0.0,.125,+3.,-4E-3",
        ",0,1,2,label\n0,1.5,-2,1234.25,1\n1,0.125,3,-0.004,0",
    ],
)
def test_tables(tmp_path, text, encoding):
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    np.testing.assert_equal(read(path), (TABLE, [1, 0]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,234;5;6\n7;8,100;9", "line 1: '1,234' may have decimals or thousands"),
        ("1.234;5;6", "line 1: '1.234' may have decimals or thousands"),
        ("1,5;5;6\n7;8.5;9", "line 2: '8.5' lacks the decimal mark ','"),
        ("1,x,3\n4,5,6", "line 1: 'x' is not a number"),
        ("a,b,c\n1,,3\n4,5,6", "line 2: column 2 is empty"),
        ("a,b,c,label\n1,2,3,cat\n4,5,6,dog", "line 2: 'cat' is not a number"),
        ("a,b,c,label\n1,2,3,0\n4,5,1", "line 3 has 3 values, but the header names 4"),
        ("a,b,c\n1,2,3\n4,NaN,6", "line 3.*NaN"),
        ("a,b,c\n1,2,3\nTotal,2,3", "line 3: 'Total' is not a number"),
        ("a,b,c\n\n", "holds no samples"),
    ],
)
def test_tables_that_cannot_be_read_for_certain(tmp_path, text, message):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(IntoneError, match=message):
        read(path)


def test_a_later_number_tells_what_an_earlier_one_means(tmp_path):
    for text, first in (("1,234;5;6\n7;0,5;9", 1.234), ("1,234;5;6\n7;0.5;9", 1234), ("1.234,5,6", 1.234)):
        (path := tmp_path / "a.csv").write_text(text)
        assert read(path)[0][0, 0] == np.float32(first)


def photo():
    """Four flat colours, so that no turn or flip leaves it the same."""
    quarters = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 120]]], np.uint8)
    return Image.fromarray(quarters).resize((64, 48), Image.Resampling.NEAREST)


def sixteen_bit(image):
    return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)


@pytest.mark.parametrize(
    ("name", "change", "is_grey"),
    [
        *(
            (f"a.{kind}", None, False)
            for kind in ("JPG", "Jpeg", "bmp", "gif", "TIF", "webp", "ppm", "tga", "jp2")
        ),
        *(("a.png", lambda x, mode=mode: x.convert(mode), mode[0] == "L") for mode in ("L", "LA", "RGBA")),
        ("a.png", lambda x: x.quantize(4), False),
        ("a.png", lambda x: x.convert("RGBA").quantize(4), False),
        ("a.png", lambda x: x.resize((640, 480), Image.Resampling.NEAREST), False),
        *((name, lambda x: x.convert("CMYK"), False) for name in ("a.jpg", "a.tiff")),
        *((name, sixteen_bit, True) for name in ("a.png", "a.tif", "a.pgm")),
    ],
)
def test_photos(tmp_path, name, change, is_grey):
    (photo().convert("L") if is_grey else photo()).save(tmp_path / "clean.png")
    (change(photo()) if change else photo()).save(tmp_path / name, quality=95)
    for shape in ((1, 3, 8, 8), (1, 8, 8, 1)):
        assert np.abs(read(tmp_path / name, shape)[0] - read(tmp_path / "clean.png", shape)[0]).mean() < 0.02


@pytest.mark.parametrize(("orientation", "stored"), [(3, "ROTATE_180"), (6, "ROTATE_90"), (5, "TRANSPOSE")])
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_a_photo_is_turned_as_its_camera_says(tmp_path, name, orientation, stored):
    photo().save(tmp_path / "clean.png")
    (exif := Image.Exif())[0x0112] = orientation
    photo().transpose(Image.Transpose[stored]).save(tmp_path / name, exif=exif)
    turned, clean = (read(tmp_path / file, (1, 3, 8, 8))[0] for file in (name, "clean.png"))
    assert np.abs(turned - clean).mean() < 0.03


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def claiming(path, **header):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, **header})


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.heic", lambda path: path.write_bytes(b"\0"), "Convert them to JPEG"),
        ("a.jpg", lambda path: (photo().save(path), path.write_bytes(path.read_bytes()[:700])), "truncated"),
        ("a.png", lambda path: photo().save(path, "EPS"), "cannot identify"),
        ("a.tif", lambda path: photo().convert("F").save(path), "floats"),
        ("a.pgm", lambda path: path.write_bytes(b"P5 50000 50000 255 "), "exceeds limit"),
        ("a.npy", lambda path: claiming(path, shape=(1 << 40, 3, 8, 8)), "damaged"),
        (
            "a.npy",
            lambda path: claiming(path, shape=(1 << 40, 3, 8, 8), fortran_order=True),
            "memory|damaged",
        ),
        ("a.npy", lambda path: np.save(path, np.array([Payload(path.with_name("ran"))])), "never loaded"),
        ("a.npz", lambda path: np.savez(path, x=[Payload(path.with_name("ran"))]), "never loaded"),
        (
            "a.npy",
            lambda path: path.write_bytes(pickle.dumps(Payload(path.with_name("ran")))),
            "another format",
        ),
        (
            "a.pkl",
            lambda path: path.write_bytes(pickle.dumps(Payload(path.with_name("ran")))),
            "never loaded",
        ),
    ],
)
def test_files_that_cannot_be_read(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(IntoneError, match=f"{name}.*({message})"):
        read(tmp_path / name, (1, 3, 8, 8))
    assert not (tmp_path / "ran").exists()


def test_a_whole_job_among_strays_with_spaces_and_accents(net, tmp_path, capsys):
    folder = tmp_path / unicodedata.normalize("NFD", "mes données (été)")
    for index, kind in enumerate(["chat noir", "éléphant"] * 5):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        photo().rotate(30 * index).save(folder / kind / f"n° {index} [copie].PNG")
    for stray in (".DS_Store", "Thumbs.db", "~$a.csv", "chat noir/._a.jpg", "__MACOSX/a.jpg", ".cache/a.png"):
        (folder / stray).parent.mkdir(exist_ok=True)
        (folder / stray).write_bytes(b"\0")
    link(folder / "chat noir" / "back", folder)
    net.path = tmp_path / "mon modèle.ONNX"
    net.save(net.Flatten(net.conv(net.input([1, 3, 4, 4]), 3, 2, 4, pads=[0] * 4)))
    (config := tmp_path / "réglages 1.toml").write_bytes("# é\r\nweight-bits = 8\r\n".encode("utf-16"))
    assert "10 to calibrate" in cli(capsys, "quantize", net.path, "--data", folder, "--config", config)
    assert "éléphant" in cli(
        capsys, "run", net.path.with_suffix(".intone"), folder / "chat noir" / "n° 0 [copie].PNG"
    )
