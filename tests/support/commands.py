"""Calling the command line."""

import pytest

from intone.cli import main


def cli(capsys, *words, status=0):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    out, err = capsys.readouterr()
    assert ended.value.code == status, err
    return out + err
