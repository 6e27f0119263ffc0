"""Greedy decoding, and the word error rate. It is the same code for float and for integer networks."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Arrays = Mapping[str, np.ndarray]
Network = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Rules:
    prompt: Sequence[int]
    end: int
    suppressed: Sequence[int]
    suppressed_first: Sequence[int]
    positions: int  # the most tokens, with the prompt


def greedy(decoder: Network, sound: Arrays, rules: Rules) -> list[int]:
    """The tokens after the prompt. `sound` is what the encoder gave."""
    names = [name.removeprefix("sound_") for name in sound]
    width = sound[f"sound_{names[0]}"].shape[2]
    cache = {f"cache_{name}": np.zeros((1, rules.positions, width), np.float32) for name in names}
    tokens = list(rules.prompt)
    for position in range(rules.positions - 1):
        step = {"token": np.array([[tokens[position]]]), "position": np.array([[position]])}
        outputs = decoder({**step, **sound, **cache})
        for name in names:
            cache[f"cache_{name}"][:, position] = outputs[f"new_{name}"][:, 0]
        if position + 1 < len(rules.prompt):
            continue
        logits = outputs["logits"][0].copy()
        logits[list(rules.suppressed)] = -np.inf
        if len(tokens) == len(rules.prompt):
            logits[list(rules.suppressed_first)] = -np.inf
        if (best := int(logits.argmax())) == rules.end:
            break
        tokens.append(best)
    return tokens[len(rules.prompt) :]


def words(text: str) -> list[str]:
    """Without case and punctuation."""
    return re.findall(r"\w+(?:'\w+)*", text.casefold())


def word_error_rate(reference: str, text: str) -> float:
    """The fewest words to replace, insert or delete, over the words of the reference."""
    wanted, given = words(reference), words(text)
    row = list(range(len(given) + 1))
    for word in wanted:
        above, row = row, [row[0] + 1]
        for index, other in enumerate(given):
            row.append(min(above[index] + (word != other), above[index + 1] + 1, row[index] + 1))
    return row[-1] / max(len(wanted), 1)
