"""The records of the file are pinned: `kept/records.json` changes only with the format's version."""

import json
from pathlib import Path

import msgspec

from intone.model import format as wire

SNAPSHOT = Path(__file__).with_name("kept") / "records.json"


def records():
    kinds = [wire.Document, *wire.ATTRIBUTES.values()]
    _, found = msgspec.json.schema_components(kinds, schema_hook=lambda kind: {"type": kind.__name__})
    for record in found.values():
        record.pop("description", None)
    return {"version": wire.VERSION, **json.loads(json.dumps(found))}


def test_the_records_are_those_of_the_snapshot():
    assert records() == json.loads(SNAPSHOT.read_text())
