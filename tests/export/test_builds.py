"""The project in each build system, down to firmware under an emulator."""

import re
import shutil

import kconfiglib
import pytest

from intone import IntoneError
from intone.export import export
from intone.runtime import runnable_targets

from support.machines import BOARD, MACHINES, TESTS, need, run
from support.models import small_model

BUILDS = ["cmake", "zephyr", "arduino"]
GCC_FLAGS = {"cortex-m4": "-mcpu=cortex-m4", "cortex-m55": "-mcpu=cortex-m55 -mfloat-abi=hard"}


def emulated(core, firmware):
    need("qemu-system-arm", "qemu-system-arm")
    return run(*MACHINES[core].emulator.split(), firmware)


def cross_build(source, folder, core, *settings):
    """What the firmware prints. The model must be built with -O2, in a build with -Os."""
    cmake, _ = need("cmake", "cmake"), need("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    toolchain = ["--toolchain", BOARD / "cmake" / "arm-gcc.cmake", f"-DCMAKE_C_FLAGS={GCC_FLAGS[core]}"]
    run(cmake, "-S", source, "-B", folder, *toolchain, *settings)
    log = run(cmake, "--build", folder, "--verbose")
    assert "warning" not in log
    for file, level in (("net", "-O2"), ("main", "-Os")):
        (command,) = re.findall(rf"^.* -c .*/{file}\.c\"?$", log, re.M)
        assert re.findall(r" (-O\w)", command)[-1] == level
    return emulated(core, folder / "firmware.elf")


@pytest.mark.parametrize("core", GCC_FLAGS)
def test_cmake_and_gcc_make_firmware(core, tmp_path):
    model = tmp_path / "a model"
    export(small_model("cnn"), "c", model, target=MACHINES[core].target, build="cmake")
    assert "the self-test passed" in cross_build(BOARD / "cmake", tmp_path / "out", core, f"-DMODEL={model}")


def test_the_cmake_library_tests_itself_on_this_machine(tmp_path):
    export(small_model("random"), "c", tmp_path, "test", runnable_targets()[-1].name, build="cmake")
    run(need("cmake", "cmake"), "-S", tmp_path, "-B", tmp_path / "out")
    run("cmake", "--build", tmp_path / "out")
    assert "test: passed" in run("ctest", "--verbose", "--test-dir", tmp_path / "out")


def test_the_zephyr_module_builds_as_its_kconfig_says(tmp_path):
    export(small_model("random"), "c", tmp_path, target="cortex-m-dsp", build="zephyr")
    paths = dict(re.findall(r"^  (\w+): (.+)$", (tmp_path / "zephyr" / "module.yml").read_text(), re.M))
    config = kconfiglib.Kconfig(str(tmp_path / paths["kconfig"]))
    for symbol in config.unique_defined_syms:
        assert symbol.str_value == "n"
        symbol.set_value("y")
    settings = [f"-DCONFIG_{x.name}={x.str_value}" for x in config.unique_defined_syms]
    settings += [f"-DMODULE={tmp_path / paths['cmake']}", f"-DEXAMPLE={BOARD}"]
    printed = cross_build(TESTS / "export" / "zephyr", tmp_path / "out", "cortex-m4", *settings)
    assert "the self-test passed" in printed
    assert config.warnings == []


def sketch(folder, name):
    """What it prints, as Arduino's builder builds it for the platform in arduino/."""
    builder, _ = need("arduino-builder", "arduino-builder"), need("arm-none-eabi-g++", "gcc-arm-none-eabi")
    shutil.copytree(TESTS / "export" / "arduino", folder / "hardware" / "test" / "arm", dirs_exist_ok=True)
    (out := folder / "out").mkdir(exist_ok=True)
    log = run(
        *(builder, "-hardware", "/usr/share/arduino-builder", "-hardware", folder / "hardware"),
        *("-tools", folder / "hardware", "-libraries", folder / "libraries", "-build-path", out),
        *("-fqbn", "test:arm:m4", "-prefs", f"example={BOARD}", "-warnings", "all"),
        folder / "libraries" / "Wake" / "examples" / name / f"{name}.ino",
    )
    assert "warning" not in log.lower()
    return emulated("cortex-m4", out / "firmware.elf")


def test_the_arduino_sketches_run_at_the_speed_of_o2(tmp_path):
    library = tmp_path / "libraries" / "Wake"
    export(small_model("cnn"), "c", library, "Wake", "cortex-m-dsp", build="arduino")
    assert sketch(tmp_path, "Check") == "Wake: passed\n"
    fast = int(sketch(tmp_path, "Run").split("microseconds: ")[1])
    source = library / "src" / "Wake.c"
    source.write_text(source.read_text().replace('#pragma GCC optimize("O2")', ""))
    slow = int(sketch(tmp_path, "Run").split("microseconds: ")[1])
    assert fast < 0.95 * slow


@pytest.mark.parametrize(("folder", "name"), [("my model", "net"), ("_net", "net"), ("net", "ArduinoNet")])
def test_a_name_that_arduino_forbids_is_refused(folder, name, tmp_path):
    with pytest.raises(IntoneError, match="Arduino"):
        export(small_model("random"), "c", tmp_path / folder, name, build="arduino")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("build", BUILDS)
def test_it_replaces_its_own_files_and_none_if_one_was_edited(build, tmp_path):
    def contents():
        return {str(file): file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    export(small_model("detector"), "c", tmp_path, build=build)
    first = contents()
    files = export(small_model("random"), "c", tmp_path, build=build).files
    assert sorted(files) == sorted(second := contents())
    assert second != first
    with (tmp_path / files[-1]).open("a") as file:
        file.write("mine")
    edited = contents()
    with pytest.raises(IntoneError, match="it is there already"):
        export(small_model("detector"), "c", tmp_path, build=build)
    assert contents() == edited
