"""Language models, from a Hugging Face folder or from ONNX."""

import gc
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from intone.core.language import Language
from intone.errors import IntoneError
from intone.graph.decoder import Decoder
from intone.importers.huggingface import folder
from intone.importers.huggingface.config import read_config, read_longest
from intone.importers.huggingface.language import check_tokenizer, read_language
from intone.importers.huggingface.llama import assemble
from intone.importers.huggingface.weights import Weights, shards
from intone.importers.onnx.decoder.ports import has_past
from intone.importers.onnx.decoder.read import decoder_in
from intone.importers.onnx.file import files_of
from intone.importers.onnx.model import read_model

_ONNX_FOLDER = "onnx"  # where the Hub keeps exports, below their tokenizer
_USUAL_NAMES = "model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx"


@dataclass(frozen=True)
class Original:
    decoder: Decoder
    language: Language
    files: tuple[Path, ...]  # that were read


def is_decoder(path: Path) -> bool:
    """Whether it is for `read_decoder`, which may yet refuse it."""
    return bool(_exports(path)) or folder.of(path) is not None


def read_decoder(path: Path) -> Original:
    if exports := _exports(path):
        return _read_export(path, exports)
    home = folder.of(path) or path
    if not home.is_dir():
        raise IntoneError(
            f"{path} is not a language model. "
            "Give a Hugging Face folder, or a decoder in ONNX with past keys and values."
        )
    files = shards(home, path)
    config = read_config(home / folder.CONFIG)
    language = read_language(home, config.vocab_size)
    return Original(assemble(config, Weights(home, files)), language, files_of_decoder(path))


def files_of_decoder(path: Path) -> tuple[Path, ...]:
    """To keep them from being overwritten."""
    exports, home = _exports(path), folder.of(path) or path
    files = []
    with suppress(IntoneError, OSError):  # `read_decoder` explains them
        files += folder.descriptions(_home(exports[0]) if exports else home)
        files += [x for export in exports for x in files_of(export)] or shards(home, path)
    return tuple(files)


def _exports(path: Path) -> list[Path]:
    """The decoders in ONNX that it may mean. Of a folder with both, it means the safetensors."""
    with suppress(OSError):
        if not path.is_dir():
            return [path] if has_past(path) else []
        if not any(path.glob("*.safetensors")):
            found = [x for home in (path, path / _ONNX_FOLDER) for x in home.glob("*.onnx") if has_past(x)]
            return [x for name in _USUAL_NAMES for x in found if x.name == name][:1] or sorted(found)
    return []


def _home(export: Path) -> Path:
    """The folder of its tokenizer."""
    beside = export.parent
    is_below = beside.absolute().name == _ONNX_FOLDER and not (beside / folder.TOKENIZER).exists()
    above = beside.parent if beside.name else Path("..")
    return above if is_below and (above / folder.TOKENIZER).exists() else beside


def _read_export(path: Path, exports: list[Path]) -> Original:
    if len(exports) > 1:
        raise IntoneError(f"{path} holds several decoders: {', '.join(x.name for x in exports)}. Give one.")
    check_tokenizer(home := _home(exports[0]))
    longest, model = read_longest(home / folder.CONFIG), read_model(exports[0])
    decoder, files = decoder_in(model, longest), (*folder.descriptions(home), *model.files)
    del model
    gc.collect()  # a graph is full of cycles, and holds a second copy of the weights
    return Original(decoder, read_language(home, len(decoder.embedding)), files)
