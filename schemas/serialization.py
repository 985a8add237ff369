"""Packs many messages into one Kafka value: `MAGIC_BYTES`, `FORMAT_VERSION`, then a MessagePack array."""

from collections.abc import Iterable, Iterator

import msgspec

from claimwatch.schemas.errors import ClaimwatchError

MAGIC_BYTES = b"\xc1cw"
"""0xC1 is invalid as the first byte of both UTF-8 and MessagePack, so no platform's payload has this prefix."""
FORMAT_VERSION = b"\x01"
MAX_PACKED_BYTES = 64 * 1024

encode_record = msgspec.msgpack.Encoder().encode


def pack_records(encoded_records: Iterable[bytes]) -> Iterator[bytes]:
    """Yield Kafka values with up to `MAX_PACKED_BYTES` of `encoded_records` each. A larger record is sent alone."""
    buffered: list[msgspec.Raw] = []
    byte_count = 0
    for record in encoded_records:
        if buffered and byte_count + len(record) > MAX_PACKED_BYTES:
            yield MAGIC_BYTES + FORMAT_VERSION + encode_record(buffered)
            buffered, byte_count = [], 0
        buffered.append(msgspec.Raw(record))
        byte_count += len(record)
    if buffered:
        yield MAGIC_BYTES + FORMAT_VERSION + encode_record(buffered)


def unpack_records[T](value: bytes, decoder: msgspec.msgpack.Decoder[list[T]]) -> list[T]:
    """Decode the records in the Kafka value `value`.

    Raises:
        msgspec.DecodeError: `value` is not a packed value of the type that `decoder` expects.
        ClaimwatchError: `value` has a newer format version, so it must not be skipped.
    """
    if not value.startswith(MAGIC_BYTES):
        raise msgspec.DecodeError("not a claimwatch record")
    if (format_version := value[len(MAGIC_BYTES) : len(MAGIC_BYTES) + 1]) > FORMAT_VERSION:
        raise ClaimwatchError(
            f"A topic contains records in format {format_version[0]}, from a newer claimwatch. "
            f"This worker reads format {FORMAT_VERSION[0]}: upgrade it."
        )
    return decoder.decode(memoryview(value)[len(MAGIC_BYTES) + 1 :])
