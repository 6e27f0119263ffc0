"""A conversation as the text that a model was trained on."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from intone.core.system import OUT_OF_TIME
from intone.errors import IntoneError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Messages = Sequence[Mapping[str, str]]

MOST_CHARACTERS = 1 << 20  # of a prompt
_SECONDS = 2  # of processor time, so a busy machine refuses no template
_PATIENCE_SECONDS = 60  # on the clock, for a system that does not keep that limit
_MOST_BYTES = 512 << 20
_SANDBOX = Path(__file__).with_name("chat_sandbox.py")


def check_text(text: str, what: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise IntoneError(f"{what} has over {MOST_CHARACTERS:,} characters. Shorten it.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise IntoneError(
            f"{what} is not valid Unicode, at character {error.start + 1:,}. Give it in UTF-8."
        ) from None


def check_messages(messages: Messages, tokenizer: "Tokenizer", unknown: str | None) -> None:
    """No message may pose as the template. `unknown` is the token for characters that have none."""
    if not (isinstance(messages, Sequence) and messages and all(map(_is_message, messages))):
        raise IntoneError(
            f"{repr(messages)[:60]} is no conversation. "
            'Give a list of messages such as {"role": "user", "content": "Hello"}, with only text in them.'
        )
    check_text("".join(text for message in messages for text in message.values()), "the conversation")
    special = {id: x.content for id, x in tokenizer.get_added_tokens_decoder().items() if x.special}
    for message in messages:
        for text in message.values():
            for token in map(special.get, tokenizer.encode(text, add_special_tokens=False).ids):
                if token and (token != unknown or token in text):
                    raise IntoneError(
                        f"a message of the role {message['role'][:40]!r} holds {token}, which the model "
                        "would read as a control token. Take it out, or spell it another way."
                    )


def _is_message(message: object) -> bool:
    return (
        isinstance(message, Mapping)
        and {"role", "content"} <= message.keys()
        and all(isinstance(text, str) for pair in message.items() for text in pair)
    )


def render(template: str | None, messages: Messages, special_tokens: Mapping[str, str]) -> str:
    """Up to where the assistant's answer starts."""
    if not template:
        raise IntoneError("the model has no chat template. Give it a plain prompt to continue.")
    if not importlib.util.find_spec("jinja2"):  # the sandbox imports it, and the small install lacks it
        raise IntoneError("a chat needs another package. Install it with: pip install jinja2")
    variables = {"messages": list(map(dict, messages)), "tools": None, "documents": None}
    answer = _in_sandbox([template, {**special_tokens, **variables, "add_generation_prompt": True}])
    if "error" in answer:
        raise IntoneError(
            f"the model's chat template failed: {answer['error'].rstrip('.')}. "
            "Change the messages, or write the whole prompt yourself."
        )
    return answer["text"]


def _in_sandbox(request: object) -> dict[str, str]:
    stopped = {"error": f"it was stopped, as happens after {_SECONDS} seconds"}
    try:
        done = subprocess.run(
            [sys.executable, "-P", _SANDBOX, *map(str, (_SECONDS, _MOST_BYTES, MOST_CHARACTERS))],
            input=json.dumps(request).encode(),
            env=os.environ | {"PYTHONHASHSEED": "0"},  # the order of sets
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return stopped
    if done.returncode in OUT_OF_TIME:
        return stopped
    if done.returncode:
        said = done.stderr.decode(errors="replace")[-300:]
        return {"error": f"its process ended with status {done.returncode} {said}".strip()}
    return dict(json.loads(done.stdout))
