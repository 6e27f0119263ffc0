"""Count the instructions of one run on an emulated Cortex-M4 and M55, and say what memory it takes.

Each model is exported, built by the bundled compiler for the boards of examples/microcontroller, and run in
place on one random input. Its output bytes must be TFLite Micro's, or for a .intone file the reference
interpreter's. Needs qemu-system-arm, and for a .tflite file the package tflite-micro.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

import intone
from intone.codegen.toolchain import zig
from intone.core import dims
from intone.core.authorship import is_model
from intone.export import export
from intone.export.c.cores import CORES
from intone.ir import interpret

BOARD = Path(__file__).resolve().parents[1] / "examples" / "microcontroller"
# QEMU's machine for each core, and the bytes that it has of flash, and also of RAM.
MACHINES = {"cortex-m4": ("mps2-an386", 4 << 20), "cortex-m55": ("mps3-an547", 512 << 10)}
BOARD_FLASH, BOARD_RAM = 4 << 10, 65 << 10  # for the start-up code and the helpers; for the stack
MICRO_ARENA = 64 << 20
COLUMNS = ("instructions", "code", "constants", "RAM", "stack")


@dataclass(frozen=True)
class Case:
    model: intone.Model
    lengths: list[int]
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    oracle: str


def case_of(path: Path) -> Case:
    model = intone.load(path) if is_model(path) else intone.quantize(path, None)
    model.refuse_language("count_instructions.py")
    program, rng = model.program, np.random.default_rng(0)
    lengths = program.lengths_near(program.typical)
    codes = {
        name: rng.integers(x.range.least, x.range.most, dims.resolve(x.shape, lengths), x.dtype, True)
        for name, x in program.inputs.items()
    }
    inputs = [codes[port.name] for port in model.inputs]
    if is_model(path):
        results = interpret(program, codes)
        outputs, oracle = [results[port.name] for port in model.outputs], "the reference interpreter"
    else:
        outputs, oracle = in_tflite_micro(path, inputs, len(model.outputs)), "TFLite Micro"
    return Case(model, [lengths[symbol] for symbol in program.symbols], inputs, outputs, oracle)


def in_tflite_micro(path: Path, inputs: list[np.ndarray], output_count: int) -> list[np.ndarray]:
    advice = "Or give the .intone file that intone quantize makes of it."
    try:
        from tflite_micro.python.tflite_micro import runtime
    except ImportError:
        raise intone.IntoneError(f"checking it needs: pip install tflite-micro. {advice}") from None
    if path.read_bytes()[4:8] != b"TFL3":
        raise intone.IntoneError(f"give a .tflite file. {advice}")
    micro = runtime.Interpreter.from_file(str(path), arena_size=MICRO_ARENA)
    given = [micro.get_input_details(index) for index in range(len(inputs))]
    ports = [*given, *map(micro.get_output_details, range(output_count))]
    if any(np.dtype(port["dtype"]).kind == "f" for port in ports):
        raise intone.IntoneError(f"convert it with integer inputs and outputs. {advice}")
    for index, (x, port) in enumerate(zip(inputs, given, strict=True)):
        micro.set_input(x.astype(port["dtype"]).reshape(port["shape"]), index)
    micro.invoke()
    return [micro.get_output(index).copy() for index in range(output_count)]


def measured(case: Case, core_name: str, max_ram: int | None, folder: Path) -> list[int]:
    """A figure for each of the columns."""
    core, (machine, size) = CORES[core_name], MACHINES[core_name]
    written = export(case.model, "c", folder, target=core.targets[-1], max_ram=max_ram, core=core_name)
    built = written.footprint
    flash = built.code_bytes + built.constant_bytes + sum(x.nbytes for x in case.inputs)
    if flash + BOARD_FLASH > size or written.ram_bytes + BOARD_RAM > size:
        raise intone.IntoneError(
            f"it does not fit {machine}, which has {size:,} bytes each of flash and RAM. See --core."
        )
    main = jinja2.Template(Path(__file__).with_suffix(".c.j2").read_text(), trim_blocks=True)
    (folder / "main.c").write_text(main.render(vars(case)))
    board = [f"-I{BOARD}", "-T", BOARD / "board.ld", "-Wl,--entry,reset", BOARD / "board.c"]
    run([zig(), "cc", *core.flags, *board, "main.c", "net.c", "-o", "firmware"], folder)
    emulator = f"qemu-system-arm -machine {machine} -display none -semihosting -icount shift=0"
    count, *lines = run([*emulator.split(), "-kernel", "firmware"], folder).splitlines()
    if [bytes(map(int, line.split())) for line in lines] != [y.tobytes() for y in case.outputs]:
        raise intone.IntoneError(f"on the {core_name}, its output bytes are not those of {case.oracle}.")
    return [int(count), built.code_bytes, built.constant_bytes, written.ram_bytes, built.stack_bytes]


def run(command: list, folder: Path) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        raise intone.IntoneError(
            f"{Path(command[0]).name} ended with status {result.returncode}: {result.stdout}{result.stderr}"
        )
    return result.stdout + result.stderr


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL", help="a .tflite or .intone file")
    parser.add_argument("--core", choices=MACHINES, help="only this one")
    parser.add_argument("--max-ram", type=int, metavar="BYTES", help="as for intone export")
    options = parser.parse_args(arguments)
    if not shutil.which("qemu-system-arm"):
        sys.exit("error: this needs qemu-system-arm. On Debian: apt-get install qemu-system-arm")
    width = max(len("model"), *(len(path.name) for path in options.models))
    print(f"{'model':{width}}  {'core':10}", *(f"{column:>12}" for column in COLUMNS), " the same bytes as")
    for path in options.models:
        try:
            case = case_of(path)
            for core in [options.core] if options.core else MACHINES:
                with tempfile.TemporaryDirectory() as folder:
                    figures = [f"{x:12,}" for x in measured(case, core, options.max_ram, Path(folder))]
                print(f"{path.name:{width}}  {core:10}", *figures, f" {case.oracle}", flush=True)
        except intone.IntoneError as error:
            sys.exit(f"error: {path}: {error}")
    print("Emulated instructions are not cycles. Sizes are bytes. RAM is the arena, inputs and outputs.")


if __name__ == "__main__":
    main(sys.argv[1:])
