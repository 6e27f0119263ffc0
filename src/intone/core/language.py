"""What a language model needs beside its numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Language:
    tokenizer: str  # as in tokenizer.json
    end_tokens: tuple[int, ...] = ()  # each ends a text
    chat_template: str | None = None  # Jinja, from a stranger
    special_tokens: Mapping[str, str] = field(default_factory=dict)  # for that template, such as "bos_token"
