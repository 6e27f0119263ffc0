#!/usr/bin/env bash
# Runs Windows's Python under Wine, on this checkout:   scripts/wine.sh -m intone demo
# The first call sets up 1.5 GB in $INTONE_WINE. It needs Debian's wine, micromamba, and the .venv of `make lint`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=${INTONE_WINE:-$HOME/.cache/intone-wine}
native=${PYTHON:-$root/.venv/bin/python}
odd="a b пример 例" # Python and temporary files lie in such a folder
windows="$home/$odd"

# Wine 8's own ucrtbase lacks crealf, which NumPy calls at import. conda-forge's package `ucrt` has Microsoft's.
export WINEPREFIX=$home/prefix WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winedbg.exe=" LC_ALL=C.UTF-8
export WINEDEBUG=${WINEDEBUG:--all}

if [ ! -f "$home/ready" ]; then
    mkdir -p "$home"
    rm -rf "$home/python" "$windows"
    micromamba create -y -q -p "$home/python" --platform win-64 --override-channels -c conda-forge python=3.11 ucrt
    mv "$home/python" "$windows"
    "$native" -m pip install --quiet --no-compile --no-warn-conflicts --target "$windows/Lib/site-packages" \
        --platform win_amd64 --python-version 3.11 --only-binary :all: "$root" \
        colorama hypothesis kconfiglib lief pytest wasmtime
    rm -r "$windows/Lib/site-packages/intone" # the checkout takes its place

    # Nor has it ProcessPrng, which safetensors and tokenizers want, as all Rust programs do.
    cat >"$home/random.c" <<'END'
unsigned char SystemFunction036(void *, unsigned);
int ProcessPrng(void *data, unsigned long long size) { return SystemFunction036(data, size); }
int DllMainCRTStartup(void) { return 1; }
END
    "$native" -m ziglang cc -target x86_64-windows-gnu -O2 -g0 -shared -nostdlib "$home/random.c" -ladvapi32 \
        -o "$windows/bcryptprimitives.dll"

    wine winecfg -v win10
    mkdir -p "$WINEPREFIX/drive_c/$odd"
    for name in TEMP TMP; do wine reg add 'HKCU\Environment' /v $name /d "C:\\$odd" /f >/dev/null; done
    touch "$home/ready"
fi

cp "$root/scripts/wine_compiler.py" "$windows/Lib/site-packages/sitecustomize.py"
LINUX_ZIG=$("$native" -c "import ziglang; print(ziglang.__path__[0])")/zig
export LINUX_ZIG LINUX_DRIVES=$WINEPREFIX/dosdevices

# Under Wine, Python starts only where its streams are pipes or a terminal.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPATH="Z:$root/src" PYTHONPYCACHEPREFIX="Z:$home/bytecode"
true | wine "$windows/python.exe" "$@" 2>&1 | cat
