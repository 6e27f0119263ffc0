"""Writing options as a file for `--config`."""

import io
from collections.abc import Mapping
from typing import Any

import tomlkit

from intone.core.authorship import stamp_for
from intone.core.files import PathLike, replacing
from intone.quantization.options import plain


def write_config(options: Mapping[str, Any], path: PathLike) -> None:
    text = tomlkit.dumps(plain(options)).encode()
    with replacing(path) as file:
        file.write(stamp_for(io.BytesIO(text), ".toml") + text)
