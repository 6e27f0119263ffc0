"""Calling the command line."""

import json

import pytest

from intone.cli import main


def cli(capsys, *words, status=0):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    out, err = capsys.readouterr()
    assert ended.value.code == status, err
    return out + err


def command_line(capsys):
    """Runs a whole line, and gives its text or its JSON."""

    def run(line, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out) if "--json" in line else out + err

    return run
