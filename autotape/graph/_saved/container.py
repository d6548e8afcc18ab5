"""The bytes of a saved function: a header, a description in JSON, and the arrays."""

import hashlib
import json
import struct
from typing import Any

import numpy as np

from autotape._core import AutotapeError

VERSION = 1
DESCRIPTION_LIMIT = 64 << 20  # bytes

_MAGIC = b"autotape graph\n"
_HEADER = struct.Struct("<B15sQQ32s")  # version, magic, the lengths of the two parts, their SHA-256

DTYPES = {
    dtype.name: dtype
    for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split())
}


class GraphFileError(AutotapeError, ValueError):
    """A saved function is damaged, too large, too new, or not a saved function at all."""


def pack(description: object, data: bytes) -> bytes:
    text = json.dumps(description, separators=(",", ":"), allow_nan=False).encode()
    digest = hashlib.sha256(text + data).digest()
    return _HEADER.pack(VERSION, _MAGIC, len(text), len(data), digest) + text + data


def unpack(file: bytes) -> tuple[Any, memoryview]:
    if not file or not _MAGIC.startswith(file[1 : 1 + len(_MAGIC)]):
        raise GraphFileError("it is not a saved function")
    if len(file) < _HEADER.size:
        raise GraphFileError("it is truncated inside its header")
    version, _, text_size, data_size, digest = _HEADER.unpack_from(file)
    if version != VERSION:
        raise GraphFileError(
            f"its format is version {version}, and this autotape reads only up to {VERSION}; "
            "upgrade autotape"
            if version
            else "it is corrupt: there is no version 0"
        )
    if text_size > DESCRIPTION_LIMIT:
        raise GraphFileError(f"it is oversized: its description claims {text_size:,} bytes")
    body, size = memoryview(file)[_HEADER.size :], text_size + data_size
    if len(body) != size:
        fault = "truncated" if len(body) < size else "corrupt"
        raise GraphFileError(f"it is {fault}: {len(body):,} bytes follow its header, not {size:,}")
    if hashlib.sha256(body).digest() != digest:
        raise GraphFileError("it is corrupt: its checksum does not match")
    try:
        return json.loads(bytes(body[:text_size])), body[text_size:]
    except (ValueError, RecursionError):
        raise GraphFileError("it is corrupt: its description is not JSON") from None
