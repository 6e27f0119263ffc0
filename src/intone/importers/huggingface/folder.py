"""The files of a Hugging Face folder, of which nothing is trusted."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from intone.core.files import reading
from intone.errors import IntoneError

CONFIG = "config.json"
GENERATION = "generation_config.json"
INDEX = "model.safetensors.index.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
CHAT_TEMPLATE = "chat_template.jinja"

MOST_TEXT_BYTES = 256 << 20  # the largest tokenizers have some 35 MB
_WEIGHTS = ".safetensors", ".gguf"
_LFS_POINTER = b"version https://git-lfs"

T = TypeVar("T")


def of(path: Path) -> Path | None:
    """The folder, if the path is that of one, of its configuration or of its weights."""
    with suppress(OSError):
        if path.is_dir():
            suffixes = {x.suffix for x in path.iterdir()}
            is_configured = (path / CONFIG).exists() and ".onnx" not in suffixes
            return path if is_configured or suffixes.intersection(_WEIGHTS) else None
        if path.is_file() and (path.name in (CONFIG, INDEX) or path.suffix in _WEIGHTS):
            return path.parent
    return None


def descriptions(folder: Path) -> list[Path]:
    """What is read there beside the weights."""
    names = CONFIG, GENERATION, INDEX, TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE
    return [folder / name for name in names if (folder / name).is_file()]


def check_present(path: Path) -> None:
    with reading(path):
        if not path.is_file():
            raise IntoneError(f"{path} is missing. Fetch it from where the model came from.")
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise IntoneError(f"{path} only points to a file in Git LFS. Fetch it with: git lfs pull")


def read_text(path: Path) -> str:
    check_present(path)
    with reading(path, (UnicodeError,), lambda _: IntoneError(f"{path} is not in UTF-8. Save it as that.")):
        if path.stat().st_size > MOST_TEXT_BYTES:
            raise IntoneError(f"{path} has over {MOST_TEXT_BYTES:,} bytes. That is past intone's limits.")
        return path.read_text("utf-8-sig")


def read_json(path: Path, kind: type[T]) -> T:
    with reading(path, (msgspec.DecodeError, RecursionError), lambda error: malformed(path, error)):
        return msgspec.json.decode(read_text(path), type=kind)


def malformed(path: Path, problem: object) -> IntoneError:
    return IntoneError(f"{path} is malformed: {str(problem)[:300]}. Correct it, or fetch it again.")
