"""Calling the command line."""

import json
import tempfile

import pytest

from intone.cli import main


def call(*words):
    """Its exit status."""
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    return ended.value.code


def _printed(capsys, words, status):
    code = call(*words)
    out, err = capsys.readouterr()
    assert code == status, err
    return out, err


def cli(capsys, *words, status=0):
    return "".join(_printed(capsys, words, status))


def command_line(capsys):
    """Runs a whole line, and gives its text or its JSON."""

    def run(line, status=0):
        capsys.readouterr()
        scratch = tempfile.gettempdir()  # on Windows it has the user's name, which may have a space
        words = line.replace(scratch, scratch.replace(" ", "\0")).split()
        out, err = _printed(capsys, [word.replace("\0", " ") for word in words], status)
        return json.loads(out) if "--json" in line else out + err

    return run
