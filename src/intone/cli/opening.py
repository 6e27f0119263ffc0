"""The file that `run` and `generate` take."""

from pathlib import Path

from intone import model
from intone.core.authorship import is_bundle, is_model
from intone.core.files import reading
from intone.runtime.bundle import Bundle


def model_or_bundle(path: Path) -> model.Interface:
    with reading(path):
        is_compiled = is_bundle(path) and not is_model(path)
    return Bundle(path) if is_compiled else model.load(path)
