"""Exports architectures with PyTorch's defaults, quantizes them with intone's, and prints rows for the docs.

    python scripts/architectures/measure.py FOLDER --photos DIR --speech WAV --text LINES [NAME...]

It needs torch and transformers. FOLDER keeps the ONNX and .intone files, which are used again.
"""

import argparse
import itertools
import timeit
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
import transformers as tf
from networks import UNet, Yolo
from PIL import Image, ImageOps

import intone
from intone.importers.onnx.runtime import float_session

CALIBRATION, EVALUATION, ROUNDS = 24, 8, 7
RATE = 16_000
Feed = dict[str, np.ndarray]
Samples = Callable[[argparse.Namespace], Iterator[Feed]]


@dataclass(frozen=True)
class Architecture:
    make: Callable[[], Any]
    samples: Samples
    shape: tuple[int | str, ...] | None = None  # of its first input, where that has open axes
    outputs: int = 1


def photos(*sizes: tuple[int, int]) -> Samples:
    def samples(given: argparse.Namespace) -> Iterator[Feed]:
        for file, size in zip(sorted(given.photos.iterdir()), itertools.cycle(sizes)):
            pixels = np.asarray(ImageOps.fit(Image.open(file).convert("RGB"), size)) / 255
            values = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
            yield {"pixel_values": np.ascontiguousarray(values.transpose(2, 0, 1)[None], np.float32)}

    return samples


def clips(given: argparse.Namespace) -> Iterator[np.ndarray]:
    """Of 1 to 4 seconds. Those that evaluate come from the last quarter, and the others from before it."""
    sound, rate = soundfile.read(given.speech, dtype="float32", always_2d=True)
    sound, rng = soxr.resample(sound.mean(1), rate, RATE), np.random.default_rng(0)
    first, last = np.split(sound, [len(sound) * 3 // 4])
    for part in [first] * CALIBRATION + [last] * EVALUATION:
        length = min(rng.integers(RATE, 4 * RATE), len(part))
        yield part[rng.integers(len(part) - length + 1) :][:length]


def waveforms(given: argparse.Namespace) -> Iterator[Feed]:
    return ({"input_values": ((clip - clip.mean()) / clip.std())[None]} for clip in clips(given))


def spectrograms(given: argparse.Namespace) -> Iterator[Feed]:
    extract = tf.WhisperFeatureExtractor()
    return (dict(extract(clip, sampling_rate=RATE, return_tensors="np")) for clip in clips(given))


def sentences(model: str = "distilbert/distilbert-base-uncased") -> Samples:
    def samples(given: argparse.Namespace) -> Iterator[Feed]:
        tokenizer = tf.AutoTokenizer.from_pretrained(model)
        for line in given.text.read_text("utf-8").splitlines():
            tokens = tokenizer(line, truncation=True, max_length=64, return_tensors="np")
            yield {name: tokens[name] for name in ("input_ids", "attention_mask")}

    return samples


def detr() -> Any:
    """Its backbone as Transformers' own ResNet, so that timm is not needed."""
    config = tf.DetrConfig.from_pretrained("facebook/detr-resnet-50")
    config.backbone_config = tf.ResNetConfig(out_features=["stage1", "stage2", "stage3", "stage4"])
    names = {
        rf"model\.{old}1\.": f"model.embedder.embedder.{new}."
        for old, new in (("conv", "convolution"), ("bn", "normalization"))
    }
    for stage, (at, (old, new)) in itertools.product(range(4), enumerate(_LAYERS)):
        block, named = rf"layer{stage + 1}\.(\d+)", rf"encoder.stages.{stage}.layers.\1"
        names[rf"{block}\.downsample\.{at}\."] = f"{named}.shortcut.{new}."
        names |= {rf"{block}\.{old}{i + 1}\.": f"{named}.layer.{i}.{new}." for i in range(3)}
    model, loaded = tf.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", config=config, key_mapping=names, output_loading_info=True
    )
    assert not loaded["missing_keys"], loaded["missing_keys"]
    return model


_LAYERS = ("conv", "convolution"), ("bn", "normalization")


def untrained(name: str, head: str = "Model", **settings: Any) -> Callable[[], Any]:
    return lambda: getattr(tf, name + head)(getattr(tf, f"{name}Config")(**settings))


def classifier(name: str, side: int = 224, **settings: Any) -> Architecture:
    make = untrained(name, "ForImageClassification", num_labels=100, **settings)
    return Architecture(make, photos((side, side)))


SMALL = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 1024}
PICTURE, SENTENCE = (1, 3, "height<=1024", "width<=1024"), (1, "tokens<=128")
SIZES = photos((256, 256), (192, 320), (288, 160))
ARCHITECTURES = {
    "Whisper-tiny's encoder": Architecture(
        lambda: tf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder, spectrograms
    ),
    "wav2vec2-base": Architecture(
        lambda: tf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"),
        waveforms,
        (1, "time<=160000"),
    ),
    "DETR": Architecture(detr, photos((416, 320)), outputs=2),
    "T5-small's encoder": Architecture(
        lambda: tf.T5EncoderModel.from_pretrained("google-t5/t5-small", attn_implementation="eager"),
        sentences("google-t5/t5-small"),
        SENTENCE,
    ),
    "U-Net": Architecture(UNet, SIZES, PICTURE),
    "YOLO": Architecture(Yolo, photos((320, 320))),
    "ConvNeXt": classifier("ConvNext", layer_scale_init_value=1.0),
    "Swin": classifier("Swin", attn_implementation="eager"),  # PyTorch cannot export its other form
    "SegFormer": Architecture(
        untrained("Segformer", "ForSemanticSegmentation", num_labels=19), SIZES, PICTURE
    ),
    "EfficientNet": classifier(
        "EfficientNet", width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, initializer_range=0.3
    ),
    "RegNet": classifier("RegNet", depths=[1, 3, 6, 6], hidden_sizes=[48, 104, 208, 440], groups_width=8),
    "MobileViT": classifier("MobileViT", 256),
    "LeViT": classifier("Levit"),
    "PoolFormer": classifier("PoolFormer", layer_scale_init_value=1.0),
    "GLPN": Architecture(untrained("GLPN", "ForDepthEstimation"), photos((256, 192))),
    "DeBERTa": Architecture(
        untrained(
            "DebertaV2", **SMALL, vocab_size=30522, relative_attention=True, pos_att_type=["p2c", "c2p"]
        ),
        sentences(),
        SENTENCE,
    ),
    "ModernBERT": Architecture(untrained("ModernBert", **SMALL, local_attention=16), sentences(), SENTENCE),
    "GPT-2": Architecture(
        lambda: tf.GPT2Model.from_pretrained("distilbert/distilgpt2", use_cache=False),
        sentences("distilbert/distilgpt2"),
        SENTENCE,
    ),
    "Conformer": Architecture(
        untrained(
            "Wav2Vec2Conformer",
            **SMALL,
            conv_dim=[128] * 7,
            feat_extract_norm="layer",
            attn_implementation="eager",
        ),
        waveforms,
        (1, "time<=80000"),
    ),
}


class _Outputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str], count: int) -> None:
        super().__init__()
        self.model, self.names, self.count = model, names, count

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[: self.count]


def export(architecture: Architecture, samples: list[Feed], path: Path) -> None:
    """Untrained batch normalisations get the statistics of some samples, as training would give them."""
    torch.manual_seed(0)
    model = _Outputs(architecture.make(), list(samples[0]), architecture.outputs).eval()
    alike = [x for x in samples[:CALIBRATION] if all(x[name].shape == samples[0][name].shape for name in x)]
    norms = [x for x in model.modules() if isinstance(x, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    with torch.no_grad():
        model(*(torch.tensor(np.concatenate([x[name] for x in alike])) for name in samples[0]))
    axes = {
        i: torch.export.Dim.DYNAMIC for i, dim in enumerate(architecture.shape or ()) if isinstance(dim, str)
    }
    torch.onnx.export(
        model.eval(),
        tuple(map(torch.tensor, samples[0].values())),
        path,
        input_names=list(samples[0]),
        dynamic_shapes=((axes,) * len(samples[0]),) if axes else None,
        external_data=False,
        verbose=False,
    )


def milliseconds(engines: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """Engines take turns, and each keeps its best time."""
    turns = [{name: timeit.timeit(run, number=1) for name, run in engines.items()} for _ in range(ROUNDS)]
    return {name: 1000 * min(turn[name] for turn in turns) for name in engines}


def row(name: str, given: argparse.Namespace) -> str:
    architecture, original = ARCHITECTURES[name], given.folder / f"{name}.onnx"
    samples = list(itertools.islice(architecture.samples(given), CALIBRATION + EVALUATION))
    if not original.exists():
        export(architecture, samples, original)
    if not (saved := original.with_suffix(".intone")).exists():
        shapes = {next(iter(samples[0])): architecture.shape} if architecture.shape else {}
        intone.quantize(original, samples[:CALIBRATION], shapes=shapes).save(saved)
    model, unseen = intone.load(saved), samples[CALIBRATION:]
    sqnr = min(intone.evaluate(model, original, unseen).sqnr.values())
    ours, theirs = intone.Session(model, threads=1), float_session(original, name, 1)
    times = milliseconds(
        {"intone": lambda: ours.run(unseen[0]), "float": lambda: theirs.run(None, unseen[0])}
    )
    return f"| {name} | {sqnr:.1f} | {times['intone']:.3g} | {times['float'] / times['intone']:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES))
    for flag in ("--photos", "--speech", "--text"):
        parser.add_argument(flag, type=Path, required=True)
    given = parser.parse_intermixed_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.names:
        try:
            print(row(name, given), flush=True)
        except intone.IntoneError as error:
            print(f"| {name} | {error} |", flush=True)


if __name__ == "__main__":
    main()
