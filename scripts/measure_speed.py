"""The rows of docs/performance.md's table of speed, for the models in a folder.

Each NAME.onnx has its samples beside it in NAME.npz or a folder NAME, unless it came quantized.
Any options are in NAME.toml.
"""

import argparse
import ctypes
import itertools
import os
import statistics
import sys
import tempfile
import time
import timeit
import tomllib
from pathlib import Path

import numpy as np

import intone
from intone.benchmark.timing import benchmark, beside_peers
from intone.codegen.toolchain import run_compiler
from intone.core.system import processor_features
from intone.evaluation.samples import read_samples
from intone.runtime.cache import build_library
from intone.runtime.processor import pick_target

TURNS, SUMS = 1_000_000, 12
# One step of a vector of sums, from registers alone.
STEPS = {
    "avx2": r"vpmaddubsw %ymm12,%ymm13,%ymm15; vpmaddwd %ymm14,%ymm15,%ymm15; vpaddd %ymm15,%ymm\r,%ymm\r",
    "avx-vnni": r"{vex} vpdpbusd %ymm12, %ymm13, %ymm\r",
    **dict.fromkeys(["avx512-vnni", "avx512-vpopcnt"], r"vpdpbusd %zmm12, %zmm13, %zmm\r"),
}


def bare_rate() -> float | None:
    """Multiply-accumulates of bytes in a second, on one core that does nothing else. Only for x86-64."""
    if (target := pick_target(None)).name not in STEPS:
        return None
    step = STEPS[target.name].replace("\\", "\\\\")
    turn = f'__asm__(".irp r, {",".join(map(str, range(SUMS)))}\\n{step}\\n.endr");'
    source = f"EXPORT void spin(void) {{ for (int i = 0; i < {TURNS}; i++) {turn} }}"
    spin = ctypes.CDLL(str(build_library({"spin.c": source}, target.cpu))).spin
    return TURNS * SUMS * 4 * target.lanes / min(timeit.repeat(spin, number=1, repeat=300))


def ratio(milliseconds: dict[str, float]) -> float:
    return min(time for name, time in milliseconds.items() if name != "intone") / milliseconds["intone"]


def batches(model: intone.Model, data: Path, size: int) -> list[dict[str, np.ndarray]]:
    """Each is padded with zeros to its longest sample, as a tokenizer pads."""

    def joined(arrays: list[np.ndarray]) -> np.ndarray:
        shape = np.max([x.shape for x in arrays], 0)
        return np.concatenate([np.pad(x, [(0, n) for n in shape - x.shape]) for x in arrays])

    samples = [sample.arrays for sample in itertools.islice(read_samples(model, data), 8 * size)]
    groups = (samples[start : start + size] for start in range(0, len(samples) - size + 1, size))
    return [{name: joined([x[name] for x in group]) for name in group[0]} for group in groups]


def row(path: Path, batch: int | None) -> tuple[str, list[float]]:
    beside = map(path.with_suffix, (".npz", "", ".toml"))
    file, folder, settings = (x if x.exists() else None for x in beside)
    data = file or folder
    start = time.perf_counter()
    model = intone.quantize(path, data, **tomllib.loads(settings.read_text("utf-8")) if settings else {})
    seconds = time.perf_counter() - start
    if batch and data:
        times = [beside_peers(model, path, batches(model, data, batch), True, n) for n in (1, 2)]
    else:
        times = [benchmark(model, path, data, n).milliseconds for n in (1, 2)]
    cells = [path.stem, *(f"{x['intone']:.3g} | {ratio(x):.2f}" for x in times), f"{seconds:.0f}"]
    if not model.program.symbols and not batch and (rate := bare_rate()):
        products = sum(value.cost for value in model.program.values if value.op.is_product)
        cells.append(f"{1000 * products / times[0]['intone'] / rate:.0%} of {rate / 1e9:.0f} G")
    return f"| {' | '.join(cells)} |", list(map(ratio, times))


def held_to_avx2() -> int:
    """This command again, in a process that sees no later extension."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).resolve().with_name("only_avx2.c")
        run_compiler(["cc", "-O2", "-shared", "-fPIC", str(source), "-o", "only_avx2.so"], Path(folder))
        words = [sys.executable, *(word for word in sys.argv if word != "--avx2")]
        return os.spawnve(
            os.P_WAIT, sys.executable, words, os.environ | {"LD_PRELOAD": f"{folder}/only_avx2.so"}
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--avx2", action="store_true", help="hold every engine to AVX2, on Linux")
    parser.add_argument("--batch", type=int, help="time batches of so many samples")
    given = parser.parse_args()
    if not (paths := sorted(given.folder.glob("*.onnx"))):
        parser.error(f"{given.folder} has no .onnx file")
    if given.avx2 and processor_features() & {"avx512f", "avxvnni"}:
        return held_to_avx2()
    print(
        f"| on {pick_target(None).name} | ms, 1 thread | ratio | ms, 2 threads | ratio "
        "| s to quantize | bare rate |"
    )
    ratios = []
    for path in paths:
        text, both = row(path, given.batch)
        print(text, flush=True)
        ratios.append(both)
    print("geometric mean:", *(f"{statistics.geometric_mean(x):.2f}" for x in zip(*ratios, strict=True)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
