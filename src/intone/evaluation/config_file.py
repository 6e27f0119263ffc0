"""Writing options as a file for `--config`."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tomlkit

from intone.core.authorship import stamp_for
from intone.core.files import PathLike, replacing


def write_config(options: Mapping[str, Any], path: PathLike) -> None:
    text = tomlkit.dumps(_plain(options)).encode()
    with replacing(path) as file:
        file.write(stamp_for(io.BytesIO(text), ".toml") + text)


def _plain(item: Any) -> Any:
    """What TOML can hold of options that have passed their checks."""
    if isinstance(item, Mapping):
        return {key: _plain(own) for key, own in item.items() if own is not None}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if isinstance(item, type | np.dtype):
        return np.dtype(item).name
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    return item.tolist() if isinstance(item, np.ndarray | np.generic) else item
