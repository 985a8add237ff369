"""Splits a stream of JSON or of server-sent events into records, each with the number of its first line."""

import re
from collections.abc import Iterator

from claimwatch.agents.parsers.json_decoding import MAX_VALUES
from claimwatch.agents.parsers.validation import MAX_RECORD_BYTES
from claimwatch.pipeline.archives.streams import CHUNK_BYTES, PeekableStream

# Matches up to the next bracket outside a string. A string cannot span lines, so an unmatched quote affects one line.
_NEXT_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\\n]++|\\.)*+["\n])*+([{}\[\]])?')
# An object that starts a line where JSON allows no value: the previous object was truncated.
_OBJECT_AFTER_TRUNCATION = re.compile(rb"[^\s,:\[][ \t\r]*\n\s*\{\Z")
_TRUNCATION_LOOKBEHIND_BYTES = 64
_NEXT_VALUE = re.compile(rb"[^\s,\[\]]")
_NON_OBJECT = re.compile(rb"[^{\n]*")


class ObjectTooLargeError(Exception):
    """The object that starts at `line_number` exceeds a record limit, so the start of the next cannot be found."""

    def __init__(self, line_number: int) -> None:
        super().__init__(line_number)
        self.line_number = line_number


def iter_json_lines(stream: PeekableStream) -> Iterator[tuple[int, bytes]]:
    for line_number, line in enumerate(stream.iter_lines(), 1):
        if not line.isspace() or len(line) > MAX_RECORD_BYTES:
            yield line_number, line


def iter_json_objects(stream: PeekableStream) -> Iterator[tuple[int, bytes]]:
    """Yield the objects of an array of any length, or concatenated objects, whatever their line breaks."""
    buffer, start, line_number = b"", 0, 1
    while True:
        value = _NEXT_VALUE.search(buffer, start)
        line_number += buffer.count(b"\n", start, value.start() if value else None)
        if value is None:
            buffer, start = stream.read(CHUNK_BYTES), 0
            if not buffer:
                return
            continue
        start = value.start()
        if value[0] != b"{":
            non_object = _NON_OBJECT.match(buffer, start)
            assert non_object
            yield line_number, non_object[0]
            start = non_object.end()
            continue
        end, depth, bracket_count = start, 0, 0
        while True:
            match = _NEXT_BRACKET.match(buffer, end)
            assert match
            end = match.end()
            if (
                depth
                and match[1] == b"{"
                and _OBJECT_AFTER_TRUNCATION.search(buffer, max(start, end - _TRUNCATION_LOOKBEHIND_BYTES), end)
            ):
                end -= 1
                break
            if match[1]:
                depth += 1 if match[1] in b"{[" else -1
                bracket_count += 1
                if depth == 0:
                    break
                if bracket_count > 2 * MAX_VALUES:
                    raise ObjectTooLargeError(line_number)
                continue
            buffered_bytes = len(buffer) - start
            if buffered_bytes > MAX_RECORD_BYTES:
                raise ObjectTooLargeError(line_number)
            if not (chunk := stream.read(max(CHUNK_BYTES, buffered_bytes // 2))):
                yield line_number, buffer[start:]
                return
            buffer, start, end = buffer[start:] + chunk, 0, end - start
        yield line_number, buffer[start:end]
        line_number += buffer.count(b"\n", start, end)
        start = end


def iter_server_sent_events(stream: PeekableStream) -> Iterator[tuple[int, tuple[str, bytes]]]:
    """Yield each event's name and data. The name is empty for a malformed line or a truncated event.

    The blank line between events is optional, because edited files may lack it.
    """
    first_line_number, name, data = 0, "", bytearray()
    for line_number, line in enumerate(stream.iter_lines(), 1):
        field, _, value = line.partition(b":")
        if first_line_number and ((field == b"event" and name) or line.isspace()):
            yield first_line_number, (name, bytes(data))
            first_line_number, name, data = 0, "", bytearray()
        if field == b"event":
            first_line_number, name = first_line_number or line_number, value.strip().decode(errors="replace")
        elif field == b"data":
            first_line_number = first_line_number or line_number
            if len(data) <= MAX_RECORD_BYTES:
                data += value
        elif field.strip() and field not in (b"id", b"retry"):
            yield line_number, ("", line)
    if first_line_number:
        # A truncated id in a delete event would identify another post.
        yield first_line_number, (name if data.endswith((b"\n", b"}")) else "", bytes(data))
