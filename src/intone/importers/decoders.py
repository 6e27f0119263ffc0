"""Language models, from a Hugging Face folder or from ONNX."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from intone.core.language import Language
from intone.errors import IntoneError
from intone.graph.decoder import Decoder
from intone.importers.huggingface import folder
from intone.importers.huggingface.config import read_config
from intone.importers.huggingface.language import read_language
from intone.importers.huggingface.llama import assemble
from intone.importers.huggingface.weights import Weights, shards


@dataclass(frozen=True)
class Original:
    decoder: Decoder
    language: Language
    files: tuple[Path, ...]  # that were read


def is_decoder(path: Path) -> bool:
    """Whether it is for `read_decoder`, which may yet refuse it."""
    return folder.of(path) is not None


def read_decoder(path: Path) -> Original:
    home = folder.of(path) or path
    files = shards(home, path)
    config = read_config(home / folder.CONFIG)
    language = read_language(home, config.vocab_size)
    return Original(assemble(config, Weights(home, files)), language, files_of_decoder(path))


def files_of_decoder(path: Path) -> tuple[Path, ...]:
    """To keep them from being overwritten."""
    home = folder.of(path) or path
    files = []
    with suppress(IntoneError, OSError):  # `read_decoder` explains them
        files += folder.descriptions(home)
        files += shards(home, path)
    return tuple(files)
