"""`eval` and `report` on a detector and a segmenter that are built to be right."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import intone

from support.commands import command_line
from support.machines import need

NAME = "<img src=x onerror=alert(1)>"
QUARTERS = np.array([[0, 0, 8, 8], [8, 0, 16, 8], [0, 8, 8, 16], [8, 8, 16, 16]], float)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Each picture has one light quarter, which is labelled as a box and as a mask."""
    monkeypatch.chdir(tmp_path)
    dataset, rng = (
        {"images": [], "annotations": [], "categories": [{"id": 5, "name": NAME}]},
        np.random.default_rng(0),
    )
    for folder in ("photos", "masks"):
        Path(folder).mkdir()
    for index in range(8):
        left, top, right, bottom = (2 * QUARTERS[index % 4]).astype(int).tolist()
        mask = np.zeros((32, 32), np.uint8)
        mask[top:bottom, left:right] = 1
        Image.fromarray(mask).save(f"masks/{index}.png")
        Image.fromarray(mask * 200 + rng.integers(0, 40, mask.shape, np.uint8)).save(f"photos/{index}.png")
        dataset["images"].append({"id": index, "file_name": f"{index}.png"})
        dataset["annotations"].append({"image_id": index, "category_id": 5, "bbox": [left, top, 16, 16]})
    Path("coco.json").write_text(json.dumps(dataset))
    return command_line(capsys)


def detector(net):
    """With its own suppression, so that the rows of its output vary."""
    light = net.AveragePool(net.input([1, 1, 16, 16]), kernel_shape=[8, 8], strides=[8, 8])
    scores = net.Reshape(light, np.array([1, 1, 4]))
    kept = net.NonMaxSuppression(QUARTERS[None], scores, np.array([4]), np.array([0.5]), np.array([0.5]))
    rows = net.Gather(kept, np.array(2), axis=1)
    columns = QUARTERS, net.Reshape(scores, np.array([4, 1])), np.zeros((4, 1))
    return net.save(net.Unsqueeze(net.Gather(net.Concat(*columns, axis=1), rows), np.array([0])))


def test_a_detector_is_scored_and_its_boxes_are_drawn(net, run):
    run(f"quantize {detector(net)} --data photos -o m.intone")
    arguments = f"m.intone --against {net.path} --data photos --labels coco.json"
    found = run(f"eval {arguments} --json")
    assert found["metrics"] == found["float_metrics"] == pytest.approx({"mAP": 100, "mAP50": 100})
    assert "mAP50    100.00% (the original: 100.00%)" in run(f"report {arguments} -o page.html")
    assert "also reads it" in run(f"report {arguments} -o coco.json", status=2)
    assert "Leave --labels" in run(f"eval {arguments} --restore Gather", status=2)

    browser = need("chromium", "chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page, events = driver.chromium.launch(executable_path=browser).new_page(), []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.goto(Path("page.html").absolute().as_uri())
        assert not events and not page.locator("img, script").count()
        assert page.locator("#examples image").count() == 4 * 3
        for figure in page.locator(".panels").nth(1).locator("figure").all():
            box = [float(figure.locator("rect").get_attribute(key)) for key in ("x", "y", "width", "height")]
            assert box == pytest.approx([256, 0, 256, 256], abs=2)
            assert figure.locator("text").text_content().startswith(NAME)


def test_a_segmenter_is_scored_through_its_tail_and_its_masks_are_shown(net, run):
    logits = net.Conv(net.input([1, 1, 32, 32]), np.array([-4.0, 4]).reshape(2, 1, 1, 1), np.array([2.0, -2]))
    path = net.save(net.Softmax(logits, axis=1))
    body = intone.quantize(path, "photos", cut=[logits], tail="tail.onnx")
    found = intone.evaluate(body, path, "photos", labels="masks", tail="tail.onnx")
    assert found.metrics == found.float_metrics == {"mIoU": 100}
    model = intone.quantize(path, "photos")
    assert intone.evaluate(model, path, "photos/0.png", labels="masks").metrics == {"mIoU": 100}
    intone.report(model, path, "photos", "page.html", labels="masks")
    assert Path("page.html").read_text().count("<figcaption>where they differ: 0.00%") == 4
    for said, message in (({"labels": "masks"}, "is none"), ({"outputs": "mask"}, 'Did you mean "masks"')):
        with pytest.raises(intone.IntoneError, match=message):
            intone.evaluate(model, path, np.zeros((1, 1, 32, 32)), **said)
