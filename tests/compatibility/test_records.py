"""Kafka records that 0.1.0 wrote decode to the same values, and encode to the same bytes."""

import msgspec
import pytest

from claimwatch.schemas.messages import Change, ItemBatch, Snapshot, Verdict
from claimwatch.schemas.serialization import encode_record, pack_records, unpack_records
from tests.compatibility.support import load_fixture

RECORDS = load_fixture("records.json.xz")
MESSAGE_TYPES = {"posts": ItemBatch, "threads": Change, "snapshots": Snapshot}


def convert_to_lists(value):
    """Replace each struct by a list of its tag, if it has one, and its field values in order."""
    if isinstance(value, msgspec.Struct):
        tag = value.__struct_config__.tag
        return ([] if tag is None else [tag]) + convert_to_lists(msgspec.structs.astuple(value))
    return [convert_to_lists(element) for element in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("topic", MESSAGE_TYPES)
def test_packed_records_round_trip(topic):
    decoder = msgspec.msgpack.Decoder(list[MESSAGE_TYPES[topic]])
    for record in RECORDS[topic]:
        value = bytes.fromhex(record["hex"])
        messages = unpack_records(value, decoder)
        assert convert_to_lists(messages) == record["fields"]
        assert list(pack_records(map(encode_record, messages))) == [value]


def test_verdict_records_round_trip():
    for record in RECORDS["verdicts"]:
        value = bytes.fromhex(record["hex"])
        verdict = msgspec.json.decode(value, type=Verdict)
        *released_fields, readable = msgspec.to_builtins(msgspec.structs.astuple(verdict))
        assert (released_fields, readable) == (record["fields"], None)
        assert msgspec.json.encode(verdict) == value
