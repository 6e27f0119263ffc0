"""The command `generate`."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from intone.cli import text
from intone.cli.app import Json, ModelOrBundle, Threads, app
from intone.cli.opening import model_or_bundle
from intone.core.chat import MOST_CHARACTERS, check_text
from intone.core.language import Language
from intone.errors import IntoneError
from intone.runtime import Generator
from intone.runtime.bundle import Bundle

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: list[int]  # with the end token
    stop: Literal["end_token", "max_tokens", "context"]
    prompt_tokens: int
    prompt_tokens_per_second: float
    tokens_per_second: float | None  # after the first, which comes with the prompt


@app.command()
def generate(
    model: ModelOrBundle,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The text to continue, or - for stdin.")],
    chat: Annotated[
        bool, typer.Option("--chat", help="Answer the prompt, through the model's chat template.")
    ] = False,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system message for --chat.")] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default, until an end token or a full context.")
    ] = None,
    temperature: Annotated[float, typer.Option(metavar="T", help="0 takes the likeliest token.")] = 0,
    top_k: Annotated[int, typer.Option(metavar="K", help="Draw from the K likeliest; 0 is all.")] = 0,
    top_p: Annotated[
        float, typer.Option(metavar="P", help="Draw from the likeliest that have this probability together.")
    ] = 1,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same text anywhere.")] = 0,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Continue a text with a language model, or answer a message."""
    if system is not None and not chat:
        raise IntoneError("--system gives a message of a conversation. Add --chat, or leave it out.")
    if not temperature and (top_k or top_p != 1 or seed):
        _log.warning("--top-k, --top-p and --seed do nothing at --temperature 0, which is the default.")
    loaded = model_or_bundle(model)
    if not (language := loaded.language):
        raise IntoneError(f"{model} is no language model, so it generates nothing. Use `intone run`.")
    said = [("system", system), ("user", prompt := _read(prompt))]
    messages = [{"role": role, "content": words} for role, words in said if words is not None]
    ids = language.chat(messages) if chat else language.encode(prompt)
    request = ids, max_tokens, temperature, top_k, top_p, seed
    if not isinstance(loaded, Bundle):  # this runs nothing, but refuses before we compile
        Generator(loaded, backend="reference").generate(*request)
    generator = Generator(loaded, threads)
    coming = generator.generate(*request)
    tokens, times, written = list[int](), [time.perf_counter()], ""

    def timed() -> Iterator[int]:
        for token in coming:
            tokens.append(token)
            times.append(time.perf_counter())
            if token not in language.end_tokens:
                yield token

    for piece in streamed(language, timed(), () if chat else ids):
        written += piece
        if not json:
            shown = "\t".join(map(text.printable, piece.split("\t")))
            print(
                shown.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding), end="", flush=True
            )
    is_ended = tokens[-1] in language.end_tokens
    completion = Completion(
        written,
        tokens,
        "end_token" if is_ended else "max_tokens" if len(tokens) == max_tokens else "context",
        len(ids),
        len(ids) / (times[1] - times[0]),
        (len(tokens) - 1) / (times[-1] - times[1]) if len(tokens) > 1 else None,
    )
    if json:
        text.show(completion, lambda _: (), json)
    else:
        print(end="" if written.endswith("\n") else "\n", flush=True)
        print(_speeds(completion), file=sys.stderr)
    if completion.stop == "context":
        _log.warning(
            f"the text stops because the context of {generator.context:,} tokens is full. "
            "For more, quantize with a larger --context."
        )


def _read(prompt: str) -> str:
    if prompt == "-":  # a character has up to four bytes
        prompt = sys.stdin.buffer.read(4 * MOST_CHARACTERS + 1).decode("utf-8-sig", "surrogateescape")
    check_text(prompt, "the prompt")
    if not prompt:
        raise IntoneError("the prompt is empty. Give a text to continue, or a message to answer.")
    return prompt


def streamed(language: Language, tokens: Iterable[int], before: Sequence[int]) -> Iterator[str]:
    """The text that follows `before`, in whole characters. A token's leading space depends on the one before.

    The library's DecodeStream loses an unfinished last character, and fails on some runs of byte tokens.
    """
    known, held = list(before), list[int]()

    def added() -> str:
        start, whole = language.decode(known), language.decode(known + held)
        return whole.removeprefix(start) if whole.startswith(start) else language.decode(held)

    for token in tokens:
        held.append(token)
        if (piece := added()) and not piece.endswith("\N{REPLACEMENT CHARACTER}"):
            yield piece
            known, held = held, []
    yield added()


def _speeds(done: Completion) -> str:
    speed = f", {done.tokens_per_second:,.1f} a second" if done.tokens_per_second else ""
    return (
        f"prompt: {text.count(done.prompt_tokens, 'token')}, {done.prompt_tokens_per_second:,.1f} a second; "
        f"generated: {text.count(len(done.tokens), 'token')}{speed}"
    )
