"""Size limits and repair of malformed JSON, around a strict decoder."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from claimwatch.agents.parsers.validation import (
    MAX_RECORD_BYTES,
    NOT_UTF8,
    TOO_LARGE,
    InvalidRecordError,
    sanitize_text,
)

MAX_VALUES = 500_000
"""Values per record. A 2-byte value can take 100 bytes when decoded, so `MAX_RECORD_BYTES` does not bound memory."""
_ESCAPED_NUL = re.compile(rb"\\u0000")
_NOT_JSON = "the record is not valid JSON, or is cut short"


def decode_json[T](payload: bytes, parse: Callable[[bytes], T]) -> T:
    """Return `parse(payload)`, retrying once on a repaired copy if `payload` is not strict JSON.

    The repair is slow and rare. It handles NUL, lone surrogates, unescaped control characters, a comma after the
    record, and the NaN that Python's `json` writes.

    Raises:
        InvalidRecordError: For every defect of `payload`.
    """
    if len(payload) > MAX_RECORD_BYTES:
        raise InvalidRecordError(TOO_LARGE)
    if len(payload) > MAX_VALUES and sum(map(payload.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise InvalidRecordError(f"the record holds more than {MAX_VALUES:,} values")
    try:
        if not _ESCAPED_NUL.search(payload):
            try:
                return parse(payload)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError, UnicodeDecodeError:
                pass
        value = json.loads(payload.decode("utf-8-sig", "surrogatepass").rstrip().removesuffix(","), strict=False)
        return parse(msgspec.json.encode(_sanitize_strings(value)))
    except msgspec.ValidationError as error:
        raise InvalidRecordError(f"a field has the wrong type: {error}") from None
    except UnicodeDecodeError as error:
        raise InvalidRecordError(_NOT_JSON if error.reason == "unexpected end of data" else NOT_UTF8) from None
    except ValueError, msgspec.DecodeError:
        raise InvalidRecordError(_NOT_JSON) from None
    except RecursionError:
        raise InvalidRecordError("the record is nested too deeply") from None


def _sanitize_strings(value: Any) -> Any:
    if isinstance(value, str):
        return sanitize_text(value)
    if isinstance(value, list):
        return list(map(_sanitize_strings, value))
    if isinstance(value, dict):
        return dict(zip(map(sanitize_text, value), map(_sanitize_strings, value.values()), strict=True))
    return value
