"""What a language model needs beside its numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from intone.errors import IntoneError, needing

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from intone.core.chat import Messages


@dataclass(frozen=True)
class Language:
    tokenizer: str = field(repr=False)  # as in tokenizer.json
    end_tokens: tuple[int, ...] = ()  # each ends a text
    chat_template: str | None = None  # Jinja, from a stranger
    special_tokens: Mapping[str, str] = field(default_factory=dict)  # for that template, such as "bos_token"

    @cached_property
    def parsed(self) -> "Tokenizer":
        with needing("text", "two more packages. Install them with: pip install tokenizers jinja2"):
            from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_str(self.tokenizer)
        except Exception as error:  # it has no narrower one
            raise IntoneError(f"the model's tokenizer is malformed: {error}") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def encode(self, text: str, marked: bool = True) -> list[int]:
        """`marked` adds what the tokenizer puts round a text, such as a first token."""
        return list(self.parsed.encode(text, add_special_tokens=marked).ids)

    def chat(self, messages: "Messages") -> list[int]:
        """The prompt for the answer to messages such as `{"role": "user", "content": "Hello"}`."""
        from intone.core.chat import check_messages, render

        check_messages(messages, self.parsed, self.special_tokens.get("unk_token"))
        return self.encode(render(self.chat_template, messages, self.special_tokens), marked=False)

    def decode(self, ids: Sequence[int]) -> str:
        """Without the special tokens."""
        return str(self.parsed.decode(list(ids)))
