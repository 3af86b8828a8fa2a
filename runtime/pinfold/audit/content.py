"""What a record keeps of the values that it is given: no secrets, and large content by its hash."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from pinfold.audit.chain import MAX_LINE, encode
from pinfold.base.redaction import MAX_DEPTH, Redactor

_LIMIT = 4096
_LONG_LIMIT = 256 * 1024
_LONG_FIELDS = ("prompt", "shown", "command")  # what an auditor must be able to read in full
_HEAD = 256
_ROOM = MAX_LINE - 64 * 1024  # the rest is for the log's own fields


def prepare(fields: Mapping[str, object], redactor: Redactor) -> dict[str, Any]:
    is_small = _is_small(fields)
    record: dict[str, Any] = redactor.record(fields if is_small else _shorten(fields, _LIMIT, MAX_DEPTH, redactor))
    if not is_small and len(encode(record)) > _ROOM:  # very many small values
        for name, value in record.items():
            if len(text := encode(value)) > _ROOM // len(record) // 2:
                record[name] = _summary(text, text[:_HEAD])
        if len(encode(record)) > _ROOM:
            raise ValueError("it has too many fields")
    return record


def _is_small(fields: Mapping[str, object]) -> bool:
    """Most records are, and the encoder finds that out much sooner than a walk through them."""
    try:
        return len(encode(fields)) <= _LIMIT
    except (TypeError, ValueError, RecursionError):
        return False


def _shorten(value: object, limit: int, depth: int, redactor: Redactor) -> object:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        if len(value) <= limit:
            return value
        # Redact before the last cut, which could leave half a secret that nothing would recognise.
        kept = _HEAD if limit == _LIMIT else limit
        return _summary(value, redactor.record(redactor.text(value)[: kept + _LIMIT])[:kept])
    if depth and isinstance(value, list | tuple):
        return [_shorten(item, limit, depth - 1, redactor) for item in value]
    if depth and isinstance(value, Mapping):
        return {
            name: _shorten(item, _LONG_LIMIT if name in _LONG_FIELDS else _LIMIT, depth - 1, redactor)
            for name, item in value.items()
        }
    return value


def _summary(text: str, head: str) -> dict[str, object]:
    try:
        data = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        data = text.encode(errors="surrogatepass")
    return {"sha256": sha256(data).hexdigest(), "bytes": len(data), "head": head}
