"""The tokenizer, the chat template and the end tokens that lie beside a model."""

from pathlib import Path
from typing import Any

from msgspec import Struct
from tokenizers import Tokenizer

from intone.core.files import reading
from intone.core.language import Language
from intone.errors import IntoneError, suggestion
from intone.importers.huggingface import folder
from intone.importers.links import belongs


class _Model(Struct):
    vocab: dict[str, int] | list[tuple[str, float]]  # the list is Unigram's, with scores


class _AddedToken(Struct):
    content: str
    id: int


class _Tokens(Struct):
    model: _Model
    added_tokens: tuple[_AddedToken, ...] = ()

    def ids(self) -> dict[str, int]:
        vocab = self.model.vocab
        plain = vocab if isinstance(vocab, dict) else {token: i for i, (token, _) in enumerate(vocab)}
        return plain | {x.content: x.id for x in self.added_tokens}


class _Ends(Struct):
    eos_token_id: int | list[int] | None = None


class _NamedTemplate(Struct):
    name: str
    template: str


class _Chat(Struct):
    chat_template: str | list[_NamedTemplate] | None = None


def check_tokenizer(home: Path) -> None:
    if not (path := home / folder.TOKENIZER).exists():
        raise IntoneError(
            f"{path} is missing. Fetch it from where the model came from, or make it in Python: "
            f"transformers.AutoTokenizer.from_pretrained(name).save_pretrained({str(home)!r})"
        )


def read_language(home: Path, vocabulary: int) -> Language:
    """`vocabulary` counts the rows of the model's embedding."""
    check_tokenizer(home)
    text = folder.read_text(path := home / folder.TOKENIZER)
    with reading(path, (Exception,), lambda error: folder.malformed(path, error)):  # it has no narrower one
        Tokenizer.from_str(text)
    tokens = folder.read_json(path, _Tokens).ids()
    if (count := max(tokens.values(), default=0) + 1) > vocabulary:
        raise IntoneError(
            f"{path} has {count:,} tokens, and the model has an embedding for {vocabulary:,}. "
            "Use the tokenizer that the model was trained with."
        )
    special = _special_tokens(home)
    ends = _end_tokens(home) | {tokens.get(special.get("eos_token", ""), -1)}
    # Configurations write -1 for none, and a token without a logit is never sampled.
    return Language(text, tuple(sorted(x for x in ends if 0 <= x < vocabulary)), _template(home), special)


def _present(home: Path, *names: str) -> list[Path]:
    return [home / name for name in names if (home / name).exists()]


def _end_tokens(home: Path) -> set[int]:
    paths = _present(home, folder.CONFIG, folder.GENERATION)
    named = [folder.read_json(path, _Ends).eos_token_id for path in paths]
    return {x for ids in named for x in (ids if isinstance(ids, list) else [ids]) if x is not None}


def _special_tokens(home: Path) -> dict[str, str]:
    settings: dict[str, Any] = {}
    for path in _present(home, folder.TOKENIZER_CONFIG, folder.SPECIAL_TOKENS):
        if "added_tokens_decoder" not in settings:  # only then does transformers read the second
            settings |= folder.read_json(path, dict[str, Any])
    texts = {name: x.get("content") if isinstance(x, dict) else x for name, x in settings.items()}
    return {name: text for name, text in texts.items() if name.endswith("_token") and isinstance(text, str)}


def _template(home: Path) -> str | None:
    if (path := home / folder.CHAT_TEMPLATE).exists():
        if not belongs(path.resolve(), home.resolve()):
            raise IntoneError(f"{path} links outside the model's folder and is not read. Copy it there.")
        return folder.read_text(path)
    path = home / folder.TOKENIZER_CONFIG
    template = folder.read_json(path, _Chat).chat_template if path.exists() else None
    if not isinstance(template, list):
        return template
    named = {x.name: x.template for x in template}
    if named and "default" not in named:
        raise IntoneError(
            f'{path} has no chat template with the name "default". Give one that name.'
            + suggestion("", list(named))
        )
    return named.get("default")
