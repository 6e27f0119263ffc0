"""mAP, mean IoU and PSNR against figures worked out by hand, on outputs that the tests write down."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from intone import IntoneError, data
from intone.core.encoding import Encoding
from intone.core.images import ImagePreparation
from intone.data.label_files import LabelIndex
from intone.evaluation.metrics import fidelity_of
from intone.evaluation.tasks.judge import Judge
from intone.evaluation.tasks.kinds import Judging
from intone.model import Port
from intone.quantization.verification import Compared

SIDE = 64  # of the input
CELLS = 8 * 8 + 4 * 4 + 2 * 2  # of YOLO's grids at that size

# Pictures of 200 x 100. A box is its class, its corners in pixels and its score.
LABELLED = {"a": [(0, 60, 10, 100, 50), (2, 100, 50, 140, 90)], "b": [(0, 70, 20, 130, 80)], "c": []}
FOUND = {
    "a": [(0, 60, 10, 100, 50, 0.9), (2, 100, 50, 140, 78.8, 0.8)],
    "b": [(0, 70, 20, 130, 80, 0.5)],
    "c": [(0, 80, 30, 120, 70, 0.7)],
}
# Class 0 is hit, missed, hit: of 101 recalls, 51 have the precision 1 and 50 have 2/3. Class 2 is hit with an
# IoU of 0.72, which passes 5 of the 10 thresholds.
FIRST_AP = (51 + 50 * 2 / 3) / 101
EXPECTED = {"mAP": 100 * (FIRST_AP + 0.5) / 2, "mAP50": 100 * (FIRST_AP + 1) / 2}
# From the picture's pixels to the input's.
PLACED = {
    "stretch": lambda x, y: (x * 0.32, y * 0.64),
    "letterbox": lambda x, y: (x * 0.32, y * 0.32 + 16),
    "crop": lambda x, y: ((x - 50) * 0.64, y * 0.64),
}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for name in LABELLED:
        Image.linear_gradient("L").resize((200, 100)).save(f"images/{name}.png")


def judged(theirs, ours=None, shape=(1, 3, SIDE, SIDE), preparation=None, labels=None, **said):
    """`theirs` and `ours` give the outputs of a picture's name and its input."""
    preparation, compared = preparation or ImagePreparation(resize="stretch"), []
    items = data.read_items("images", {"x": shape}, preparation, False)
    for sample in data.split(items, [data.Slot("x", "float32", shape, 0)]):
        given = sample.placement.path.stem, sample.arrays["x"]
        compared.append(Compared(sample, theirs(*given), (ours or theirs)(*given)))
    ports = [Port(name, "float32", (1,), None, Encoding(1.0)) for name in compared[0].expected]
    model = SimpleNamespace(inputs=[SimpleNamespace(name="x")], outputs=ports, images=preparation)
    judge = Judge(model, "images", Judging(labels and Path(labels), **said))
    return judge.scored(fidelity_of(model, judge.passing(compared)))


def centred(corners):
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def detector(layout, resize="stretch", found=FOUND):
    def outputs(name, _):
        rows = np.array(found[name], float).reshape(-1, 6)
        corners = np.stack(PLACED[resize](rows[:, [1, 3]], rows[:, [2, 4]]), 2).reshape(-1, 4)
        return LAYOUTS[layout](corners, rows[:, 5], rows[:, 0].astype(int))

    return outputs


def dense(corners, scores, classes, count, twice=True):
    """With a weaker copy of each box, for suppression to drop, and boxes of nothing up to `count`."""
    boxes, table = np.tile([40.0, 30, 44, 34], (count, 1)), np.full((count, 3), 1e-5)
    for copy in range(1 + twice):
        rows = copy * len(scores) + np.arange(len(scores))
        boxes[rows], table[rows, classes] = corners, scores - 0.01 * copy
    return boxes, table


def yolov5(*found, count=3 * CELLS):
    boxes, table = dense(*found, count)
    objectness = np.sqrt(table.max(1, keepdims=True))
    return {"output0": np.hstack([centred(boxes), objectness, table / objectness])[None]}


def yolov8(*found):
    boxes, table = dense(*found, CELLS)
    return {"output0": np.hstack([centred(boxes), table]).T[None]}


def ssd(*found, form=lambda boxes: boxes):
    boxes, table = dense(*found, 50)
    return {
        "scores": np.hstack([1 - table.sum(1, keepdims=True), table])[None],
        "boxes": form(boxes)[None] / SIDE,
    }


def detr(*found, softmax=True):
    boxes, table = dense(*found, 20, twice=False)
    with_none = np.hstack([table, 1 - table.sum(1, keepdims=True)])
    logits = np.log(with_none) + 5 if softmax else np.log(table / (1 - table))
    return {"logits": logits[None], "pred_boxes": centred(boxes)[None] / SIDE}


LAYOUTS = {
    "yolov5": yolov5,
    "yolov8": yolov8,
    "ssd": ssd,
    "detr": detr,
    "rt-detr": lambda *found: detr(*found, softmax=False),
    "end to end": lambda *found: {"output0": np.column_stack(found)[None]},
    "torchvision": lambda boxes, scores, classes: {"boxes": boxes, "labels": classes + 1, "scores": scores},
    "tensorflow": lambda boxes, scores, classes: {
        "detection_boxes": boxes[None, :, [1, 0, 3, 2]] / SIDE,
        "detection_classes": classes[None] + 1.0,
        "detection_scores": scores[None],
        "num_detections": np.array([len(scores)], float),
    },
    "yolox": lambda *found: yolov5(*found, count=CELLS),
    "centres": lambda *found: ssd(*found, form=centred),
}
CLEAR = list(LAYOUTS)[:-2]


def write_yolo(form="{} {} {} {} {}\n", **options):
    for name, boxes in LABELLED.items():
        rows = [form.format(c, *centred(np.array([box]) / [200, 100, 200, 100])[0]) for c, *box in boxes]
        if rows:
            with Path(f"labels/{name}.txt").open("w", **options) as file:
                file.writelines(rows)
    return "labels"


def write_coco(ids=(1, 2, 3), change=lambda dataset: None, encoding="utf-8"):
    dataset = {
        "images": [
            {"id": at, "file_name": f"{name}.png", "width": 200, "height": 100}
            for at, name in enumerate(LABELLED)
        ],
        "annotations": [
            {"id": 0, "image_id": at, "category_id": ids[index], "bbox": [x, y, right - x, bottom - y]}
            for at, boxes in enumerate(LABELLED.values())
            for index, x, y, right, bottom in boxes
        ],
        "categories": [{"id": number, "name": f"kind {number}"} for number in reversed(ids)],
    }
    change(dataset)
    Path("coco.json").write_text(json.dumps(dataset), encoding)
    return "coco.json"


@pytest.mark.parametrize("resize", PLACED)
@pytest.mark.parametrize("layout", CLEAR)
@pytest.mark.parametrize("write", [write_yolo, write_coco])
def test_map_in_each_layout_however_the_picture_was_resized(layout, resize, write):
    perfect = {name: [(*box, 0.9) for box in boxes] for name, boxes in LABELLED.items()}
    theirs, ours = detector(layout, resize, perfect), detector(layout, resize)
    found = judged(theirs, ours, preparation=ImagePreparation(resize=resize), labels=write())
    assert found.metrics == pytest.approx(EXPECTED)
    assert found.float_metrics == pytest.approx({"mAP": 100, "mAP50": 100})


@pytest.mark.parametrize(
    ("layout", "flag", "said"),
    [
        ("yolox", "--outputs yolov5", {"outputs": "yolov5"}),
        ("centres", "--box-format", {"box_format": "cxcywh"}),
    ],
)
def test_an_unclear_layout_is_asked_for(layout, flag, said, caplog):
    with pytest.raises(IntoneError, match=flag):
        judged(detector(layout), labels=write_coco())
    assert judged(detector(layout), labels=write_coco(), **said).metrics == pytest.approx(EXPECTED)
    assert judged(detector(layout)).read_as is None and flag in caplog.text


def test_outputs_that_are_not_what_was_said_are_refused():
    with pytest.raises(IntoneError, match="sizes must be positive"):
        judged(detector("yolov8"), labels=write_coco(), box_format="xyxy")
    with pytest.raises(IntoneError, match="not clear how the outputs"):
        judged(lambda *_: {"scores": np.ones((1, 10))}, labels=write_coco())


def each(part, **fields):
    return lambda dataset: [
        entry.update({k: f(entry[k]) for k, f in fields.items()}) for entry in dataset[part]
    ]


def doubled(dataset):
    each("images", width=lambda n: 2 * n, height=lambda n: 2 * n)(dataset)
    each("annotations", bbox=lambda box: [2 * n for n in box])(dataset)


@pytest.mark.parametrize(
    "options",
    [
        {"ids": (0, 1, 2)},
        {"ids": (3, 17, 90)},
        {"change": lambda dataset: dataset["categories"].append({"id": 0, "name": "a supercategory"})},
        {"change": each("images", file_name=lambda name: f"C:\\data\\images\\{name[0]}.JPG", id=str)},
        {"change": each("annotations", bbox=lambda box: list(map(str, box)))},
        {"change": doubled},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
    ],
)
def test_coco_files_as_people_have_them(options):
    assert judged(detector("yolov8"), labels=write_coco(**options)).metrics == pytest.approx(EXPECTED)


def test_pictures_and_regions_without_labels_count_neither_way(caplog):
    crowd = {"image_id": 2, "category_id": 1, "bbox": [0, 0, 200, 100], "iscrowd": 1}
    for change in (
        lambda dataset: dataset["images"].pop(),
        lambda dataset: dataset["annotations"].append(crowd),
    ):
        found = judged(detector("yolov8"), labels=write_coco(change=change))
        assert found.metrics == pytest.approx({"mAP": 75, "mAP50": 100})
    assert caplog.text.count("no label for 1 of the pictures, such as images/c.png") == 1


def test_an_object_that_a_crop_cuts_off_is_no_miss(caplog):
    outside = {"image_id": 0, "category_id": 1, "bbox": [20, 10, 40, 40]}
    labels = write_coco(change=lambda dataset: dataset["annotations"].append(outside))
    found = judged(detector("yolov8", "crop"), preparation=ImagePreparation(), labels=labels)
    assert found.metrics == pytest.approx(EXPECTED) and "--resize letterbox" in caplog.text


def test_categories_that_follow_no_usual_numbering_get_a_warning(caplog):
    judged(detector("yolov8"), labels=write_coco(ids=(1, 3, 2)))
    assert "another class than its label" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dataset: dataset.pop("categories"), "missing required field `categories`"),
        (each("annotations", category_id=lambda _: 7), "no category 7"),
        (each("annotations", bbox=lambda box: box[:3]), r"annotations\[0\].bbox"),
        (each("images", width=lambda _: 100, height=lambda _: 200), "a.png is 200x100 when upright"),
        (each("images", file_name=lambda name: f"x{name}"), "no label for any of the pictures"),
        (each("images", file_name=lambda _: "a.png"), "a.png has the labels"),
        (lambda dataset: dataset["annotations"].clear(), "no box in these pictures"),
    ],
)
def test_a_wrong_coco_file_is_explained(change, message):
    with pytest.raises(IntoneError, match=message):
        judged(detector("yolov8"), labels=write_coco(change=change))


@pytest.mark.parametrize(
    "options",
    [
        {"form": " {}.0\t{:e}  {} {} {} \n\n", "newline": "\r\n", "encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
    ],
)
def test_yolo_files_as_people_have_them(options, tmp_path):
    labels = write_yolo(**options)
    (tmp_path / "labels/classes.txt").write_text("cat\ndog\nbird")
    (tmp_path / "labels/b.txt").write_text("0 0.35 0.2 0.65 0.5 0.5 0.8")  # a polygon
    assert judged(detector("yolov8"), labels=labels).metrics == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 70 20 60 60", "outside 0 to 1"),
        ("0 0.5 0.5 0.3 0.6 0.9", "has 6 numbers"),
        ("0 0,5 0,5 0,3 0,6", "not a row of numbers"),
        ("cat 0.5 0.5 0.3 0.6", "not a row of numbers"),
        ("0.5 0.5 0.3 0.6 0", "not a class number"),
        ("0 nan 0.5 0.3 0.6", "outside 0 to 1"),
    ],
)
def test_a_wrong_line_of_a_yolo_file_is_named(line, message, tmp_path):
    labels = write_yolo()
    (tmp_path / "labels/b.txt").write_text(f"\n{line}")
    with pytest.raises(IntoneError, match=rf"b\.txt, line 2.*{message}"):
        judged(detector("yolov8"), labels=labels)


def test_a_label_is_found_by_its_subfolders_and_serves_one_picture():
    index = LabelIndex((Path(name), name) for name in ("train/a.txt", "val/a.txt", "val/b.txt", "c.txt"))
    assert index.find(Path("images/val/a.jpg"), Path("images/val")) == "val/a.txt"
    assert index.find(Path("images/train/a.jpg"), Path("images")) == "train/a.txt"
    assert index.find(Path("images/train/b.jpg"), Path("images")) is None
    assert index.find(Path("images/train/c.jpg"), Path("images")) == "c.txt"
    with pytest.raises(IntoneError, match=r"c\.txt may be that of images/train/c\.jpg or images/val/c\.jpg"):
        index.find(Path("images/val/c.jpg"), Path("images"))


def stripes(edges, values, width=200, height=100):
    """Upright bands, which change their value at these fractions of the width."""
    return np.tile(np.array(values)[np.digitize((np.arange(width) + 0.5) / width, edges)], (height, 1))


def write_masks(mask, mode="L", ending=""):
    for name in LABELLED:
        image = Image.fromarray(mask.astype(np.uint8))
        if mode == "P":
            image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
        image.convert(mode).save(f"labels/{name}{ending}.png")
    return "labels"


def segmenter(edges, form, values=(0, 1, 2), side=16):
    return lambda *_: {"y": form(stripes(edges, values, side, side))}


FORMS = {
    "scores": lambda classes: np.eye(4)[classes].transpose(2, 0, 1)[None] * 7 - 2,
    "three scores": lambda classes: np.eye(3)[classes].transpose(2, 0, 1)[None] * 7 - 2,
    "channels last": lambda classes: np.eye(4)[classes][None],
    "numbers": lambda classes: classes[None],
}


@pytest.mark.parametrize(("mode", "ending"), [("L", ""), ("P", "_mask"), ("RGB", "")])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_mean_iou_leaves_out_what_is_ignored(form, mode, ending):
    labels = write_masks(stripes([0.25, 0.5, 0.9], [0, 1, 2, 255]), mode, ending)
    found = judged(segmenter([0.25, 0.5], form), segmenter([0.25, 0.75], form), labels=labels)
    assert found.float_metrics == {"mIoU": 100}
    assert found.metrics == pytest.approx({"mIoU": 100 * (1 + 0.25 / 0.5 + 0.15 / 0.4) / 3})


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("form", [lambda x: x[None, None] * 1.0, lambda x: x[None, None] * 6.0 - 3])
def test_one_channel_is_the_foreground(form, white):
    found = judged(segmenter([0.75], form), labels=write_masks(stripes([0.5], [0, white])))
    assert found.metrics == pytest.approx({"mIoU": 100 * (0.5 / 0.75 + 0.25 / 0.5) / 2})


@pytest.mark.parametrize("resize", PLACED)
def test_masks_and_targets_follow_the_resizing(resize):
    """The model tells light from dark. Its padding, at 114, would count as dark."""
    pattern = np.zeros((100, 200), np.uint8)
    pattern[:25], pattern[:, 125:] = 255, 255
    write_masks(pattern)
    for name in LABELLED:
        Image.fromarray(pattern).save(f"images/{name}.png")
    options = {"preparation": ImagePreparation(resize=resize), "labels": "labels"}
    assert judged(lambda _, x: {"y": x[:, :1] - 0.5}, **options).metrics["mIoU"] > 99
    assert judged(lambda _, x: {"y": x}, outputs="picture", **options).metrics["PSNR"] > 45


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (stripes([0.5], [0, 4]), r"a\.png has the value 4, but the model's classes are 0 to 3"),
        (np.dstack([stripes([0.5], [0, 128])] * 2 + [np.zeros((100, 200))]), r"a\.png is in colours"),
        (stripes([0.5], [0, 1], 100, 200), r"the mask labels/a\.png is 100x200"),
        (stripes([], [255]), "hold only 255"),
    ],
)
def test_a_wrong_mask_is_explained(mask, message):
    with pytest.raises(IntoneError, match=message):
        judged(segmenter([0.5], FORMS["scores"]), labels=write_masks(mask, "RGB"))


def test_masks_among_the_samples_are_refused():
    with pytest.raises(IntoneError, match="read as samples too"):
        judged(segmenter([0.5], FORMS["scores"]), labels="images")


@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize(
    ("mean", "std", "words"),
    [(0, 1, "0 to 1"), (0.5, 0.5, "-1 to 1"), (0, 1 / 255, "0 to 255"), (0.4, 0.25, "as the input")],
)
def test_psnr_in_each_scale(mean, std, words, bgr):
    target = np.random.default_rng(0).integers(30, 220, (100, 200, 3), np.uint8) // np.uint8([1, 1, 2])
    for name in LABELLED:
        Image.fromarray(target).save(f"labels/{name}.png")

    def upscaler(errors):
        planes = target.transpose(2, 0, 1)[None, :: -1 if bgr else 1] / 255
        return lambda name, _: {"y": (planes + errors[name] - mean) / std}

    theirs, ours = upscaler({"a": 0.01, "b": 0.01, "c": 0.01}), upscaler({"a": 0.1, "b": 0.001, "c": -0.01})
    preparation = ImagePreparation((0.4,), (0.25,), bgr)
    found = judged(theirs, ours, (1, 3, 50, 100), preparation, "labels")
    between = -20 * np.log10([0.09, 0.009, 0.02]).mean()
    assert found.metrics == pytest.approx(
        {"PSNR": (20 + 60 + 40) / 3, "PSNR to the original": between}, abs=0.01
    )
    assert found.float_metrics == pytest.approx({"PSNR": 40}, abs=0.01) and words in found.read_as


def test_without_labels_only_what_is_like_its_input_counts_as_a_picture():
    found = judged(lambda _, x: {"y": x * 0.9}, lambda _, x: {"y": x * 0.9 + 0.01})
    assert found.metrics == pytest.approx({"PSNR to the original": 40}, abs=0.01)
    noise = np.random.default_rng(0).normal
    for shape in ((1, 3, SIDE, SIDE), (1, 1, SIDE, SIDE), (1, 32, 8, 8), (1, 10), (1, 6), (1, 50, 16)):
        assert judged(lambda *_, shape=shape: {"y": noise(size=shape)}).read_as is None
