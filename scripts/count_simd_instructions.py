"""Count the instructions of one run on 64-bit Arm and in WebAssembly, for models of fixed sizes.

The inputs are zeros. Needs qemu-aarch64, and the package wasmtime.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import wasmtime

import intone
from intone.codegen import TARGETS
from intone.codegen.toolchain import run_compiler
from intone.export import export

START = """
#include "net.h"
static _Alignas(64) unsigned char arena[%d];
void _start(void)
{
    register long status __asm__("x0") = net_run_in_place(arena), call __asm__("x8") = 93;
    __asm__ volatile("svc 0" : : "r"(status), "r"(call));
}
"""
FUEL = 1 << 60


def on_arm(model: intone.Model, target: str, folder: Path) -> int:
    written = export(model, "c", folder, target=target)
    (folder / "start.c").write_text(START % written.ram_bytes)
    flags = ["-target", "aarch64-freestanding", f"-mcpu={TARGETS[target].cpu}", "-O2", "-nostdlib"]
    run_compiler(["cc", *flags, "net.c", "start.c", "-o", "program"], folder)
    command = ["qemu-aarch64", "-cpu", "max", "-singlestep", "-d", "exec,nochain", folder / "program"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as emulator:
        count = sum(1 for _ in emulator.stderr)  # it logs a line for each
    if emulator.returncode:
        sys.exit(f"the run for {target} ended with the status {emulator.returncode}")
    return count


def in_wasm(model: intone.Model, target: str, folder: Path) -> int:
    export(model, "wasm", folder, target=target)
    (config := wasmtime.Config()).consume_fuel = True
    (store := wasmtime.Store(wasmtime.Engine(config))).set_fuel(FUEL)
    module = wasmtime.Module.from_file(store.engine, str(folder / "net.wasm"))
    if status := wasmtime.Instance(store, module, []).exports(store)["run"](store):
        sys.exit(f"the run for {target} ended with the status {status}")
    return FUEL - store.get_fuel()


if __name__ == "__main__":
    ways = dict.fromkeys(["neon", "neon-dot", "neon-i8mm"], on_arm)
    ways |= dict.fromkeys(["wasm-simd", "wasm-relaxed"], in_wasm)
    print("| model |", " | ".join(ways), "|")
    for path in map(Path, sys.argv[1:]):
        model, cells = intone.load(path), []
        for target, count in ways.items():
            with tempfile.TemporaryDirectory() as folder:
                cells.append(f"{count(model, target, Path(folder)) / 1e6:.3g}")
        print(f"| {path.stem} |", " | ".join(cells), "|", flush=True)
