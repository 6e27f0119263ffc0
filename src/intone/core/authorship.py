"""Telling the files that intone wrote, which it may replace unasked, from those of the user.

Slow imports wait for their use, since a process that runs a bundle imports this.
"""

import io
import re
from pathlib import Path

_WORDS = "Written by intone, which replaces it unless it was edited. Checksum: "
_STAMP = re.compile(rf'(?:\S+ |{{ "//": "){re.escape(_WORDS)}(\w+).*\n\n'.encode())
_COMMENTS = {".c": "/* {} */", ".h": "/* {} */", ".mjs": "// {}", ".ino": "// {}"}
_COMMENTS |= {".mts": "// {}", ".json": '{{ "//": "{}",'}  # npm keeps that key for comments
_HEAD_BYTES = 1 << 16

_MODEL = re.compile(rb'.{8}\{"__metadata__":\{"intone":', re.S)
_BUNDLE = re.compile(rb"PK\x03\x04.{26}weights\.bin", re.S)
_UNSTAMPED = re.compile(
    rb"|".join(
        [
            _MODEL.pattern,
            rb"\s*<!doctype html>.{,999}<title>intone: ",
            rb"\0asm.*\x06memory\x02\0\x05input\0.{1,3}\x06output\0.{1,3}\x03run\0",
            rb"\0asm.*\x06memory\x02\0\x07weights\0.{1,3}\x04open\0.{1,3}\x05reset\0",
        ]
    ),
    re.S,
)


def checksum(file: io.BufferedIOBase) -> str:
    """Of the rest of the file."""
    import hashlib

    return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def stamp_for(text: io.BufferedIOBase, suffix: str) -> bytes:
    """A comment to put before this text, by which any later edit shows."""
    return f"{_COMMENTS.get(suffix, '# {}').format(_WORDS + checksum(text))}\n\n".encode()


def stamp(path: Path) -> None:
    import shutil
    import tempfile

    with path.open("r+b") as file, tempfile.TemporaryFile(dir=path.parent) as text:
        comment = stamp_for(file, path.suffix)
        file.seek(0)
        shutil.copyfileobj(file, text)
        file.seek(0)
        text.seek(0)
        file.write(comment)
        shutil.copyfileobj(text, file)


def is_model(path: Path) -> bool:
    """Whether it is named as a .intone file, or begins as one."""
    if path.suffix.lower() == ".intone" or not path.is_file():
        return path.suffix.lower() == ".intone"
    with path.open("rb") as file:
        return bool(_MODEL.match(file.read(_HEAD_BYTES)))


def is_bundle(path: Path) -> bool:
    """Whether it is named as a bundle, or begins as one."""
    if path.suffix.lower() == ".bundle" or not path.is_file():
        return path.suffix.lower() == ".bundle"
    with path.open("rb") as file:
        return bool(_BUNDLE.match(file.read(_HEAD_BYTES)))


def is_generated(path: Path) -> bool:
    """Whether intone wrote this file and, where that can be told, nobody has changed it."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if found := _STAMP.match(head):
            file.seek(found.end())
            return checksum(file).encode() == found[1]
    return bool(_UNSTAMPED.match(head))
