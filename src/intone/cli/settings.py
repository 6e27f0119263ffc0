"""The flags of the options, and those flags and a TOML file as the keyword arguments of `quantize`."""

import inspect
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import Field
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
import webencodings

from intone.core.files import check_writable
from intone.errors import IntoneError
from intone.quantization.options import FIELDS, type_of

_TABLES = [name for name, option in FIELDS.items() if get_origin(option.type) is Mapping]
_PATHS = [name for name, option in FIELDS.items() if Path in get_args(type_of(option))]
_OPPOSITES = {"bgr": ["--bgr/--rgb"]}


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give it a flag for each option in place of its `**flags`, for Typer to see."""
    *parameters, _ = inspect.signature(command).parameters.values()
    parameters += map(_flag, FIELDS.values())
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _flag(option: Field[Any]) -> inspect.Parameter:
    """It takes text, so that a wrong value gets the same message as in Python."""
    kind, default, words = type_of(option), option.metadata["default"], option.metadata["help"]
    if isinstance(default, bool):
        words += f" Default: {'yes' if default else 'no'}."
    elif isinstance(default, str | float):
        words += f" Default: {default}."
    metavar = option.metadata["metavar"] or "|".join(map(str, get_args(kind))) or None
    flag = typer.Option(*_OPPOSITES.get(option.name, ()), metavar=metavar, help=words)
    taken: Any = bool if kind is bool else list[str] if option.name in _TABLES else str
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[taken | None, flag]
    )


def combined(config: Path | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    options = _underscored(_read(config)) if config else {}
    for name in ("inputs", "layers"):
        if isinstance(options.get(name), dict):
            options[name] = {key: _underscored(table) for key, table in options[name].items()}
    for name, given in flags.items():
        if name in _TABLES:
            for entry in given or ():
                _add_entry(options, name, entry)
        elif name == "cut" and given is not None:
            options[name] = [word.strip() for word in given.split(",")]
        elif given is not None:
            options[name] = _value(given) if isinstance(given, str) and name not in _PATHS else given
    return options


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(webencodings.decode(path.read_bytes(), "utf-8", "strict")[0])
    except OSError as error:
        raise IntoneError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise IntoneError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def _underscored(table: Any) -> Any:
    """Keys may be spelled as the flags are."""
    return (
        {key.replace("-", "_"): value for key, value in table.items()} if isinstance(table, dict) else table
    )


def files_to_keep(
    model: Path, data: Path | None, config: Path | None, options: Mapping[str, Any]
) -> list[Any]:
    """What quantizing reads, and what its options write."""
    from intone.importers.decoders import files_of_decoder
    from intone.importers.onnx.file import files_of

    if isinstance(options.get("tail"), str):
        check_writable(options["tail"], keep=[config])
    return [*files_of(model), *files_of_decoder(model), data, config, *map(options.get, _PATHS)]


def _add_entry(options: dict[str, Any], name: str, entry: str) -> None:
    table = options.setdefault(name, {})
    shape = re.fullmatch(r"(.*?[^<])=(.+)", entry)
    pairs = re.fullmatch(r"(.+):([\w-]+=[^:]+)", entry)
    if not isinstance(table, dict):
        raise IntoneError(f"{name} must be a table.")
    if name == "shapes" and shape:
        table[shape[1]] = list(map(_value, shape[2].split(",")))
    elif name == "state" and (pair := re.fullmatch("(.+)=(.+)", entry)):
        table[pair[1]] = pair[2]
    elif name in ("inputs", "layers") and pairs:
        given = dict(pair.split("=", 1) for pair in re.split(r",\s*(?=[\w-]+=)", pairs[2]))
        earlier = table.pop(pairs[1], None)  # and back in last, since a later pattern wins
        table[pairs[1]] = (earlier if isinstance(earlier, dict) else {}) | _underscored(
            {k: _value(v) for k, v in given.items()}
        )
    else:
        example = {
            "shapes": "image=1,3,224,224",
            "inputs": "image:dtype=uint8,layout=HWC",
            "state": "h_next=h",
        }.get(name, "Conv:weight_bits=4")
        raise IntoneError(f"--{name} cannot be {entry!r}. Write it as in --{name} {example}.")


def _value(word: str) -> Any:
    word = word.strip()
    if "," in word:
        return list(map(_value, word.split(",")))
    for number in (int, float):
        try:
            return number(word)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(word.lower(), word)
