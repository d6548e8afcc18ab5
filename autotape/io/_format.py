"""Named arrays to the bytes of a safetensors file, and back."""

import difflib
import json
import zlib
from typing import Any

import numpy as np

from autotape._core import ArgumentError, AutotapeError, require
from autotape._core.types import NDArray

Arrays = dict[str, NDArray]

_VERSION = "1"
_HEADER_CHECKSUM = "autotape.header_crc32"  # the first release neither writes nor reads it
_DTYPES = {
    "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4",
    "U64": "<u8", "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8", "C64": "<c8",
}  # fmt: skip


class CheckpointError(AutotapeError, ValueError):
    """A file is damaged, is of another kind, or does not fit what it is restored into."""


def _e4m3(data: Any) -> Any:
    bits = np.frombuffer(data, "u1").astype("u2")
    # The same fields as a float16 whose exponent is 8 too small, subnormal numbers included.
    values = ((bits & 128) << 8 | (bits & 127) << 7).view("f2").astype("f4") * 256
    return np.where(bits & 127 == 127, np.nan, values)


# NumPy lacks these types, and float32 holds each of their values exactly.
_WIDENED = {
    "BF16": lambda data: (np.frombuffer(data, "<u2").astype("u4") << 16).view("f4"),
    "F8_E5M2": lambda data: (np.frombuffer(data, "u1").astype("u2") << 8).view("f2").astype("f4"),
    "F8_E4M3": _e4m3,
}


def _checksum(arrays: Arrays) -> str:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view("u1").data, total)
    return f"{total:08x}"


def _header_checksum(arrays: Arrays, metadata: dict[str, str]) -> str:
    """Of what the header means and not of its bytes, which each writer orders in its own way."""
    entries = [[name, arrays[name].dtype.name, arrays[name].shape] for name in sorted(arrays)]
    text = json.dumps([entries, metadata["autotape.structure"], metadata["autotape.complex128"]])
    return f"{zlib.crc32(text.encode()):08x}"


def _verify(arrays: Arrays, metadata: dict[str, str]) -> None:
    if metadata["autotape.crc32"] != _checksum(arrays):
        raise ValueError("it is damaged: its data does not match its checksum")
    # Damage to the key itself must not pass the file off as one that never had it.
    has_checksum = difflib.get_close_matches(_HEADER_CHECKSUM, metadata, cutoff=0.9)
    if has_checksum and metadata[_HEADER_CHECKSUM] != _header_checksum(arrays, metadata):
        raise ValueError("it is damaged: its header does not match its checksum")


def encode(arrays: Arrays, structure: object) -> bytes:
    stored, pairs = {}, []
    for name, array in arrays.items():
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        if array.dtype == "<c16":
            array = array.reshape(*array.shape, 1).view("<f8")
            pairs.append(name)
        if array.dtype not in _DTYPES.values():
            raise ArgumentError(f"cannot save {name!r}: safetensors has no dtype {array.dtype}")
        stored[name] = array
    metadata = {
        "autotape.version": _VERSION,
        "autotape.structure": json.dumps(structure),
        "autotape.complex128": json.dumps(pairs),
        "autotape.crc32": _checksum(stored),
    }
    metadata[_HEADER_CHECKSUM] = _header_checksum(stored, metadata)
    return require("safetensors.numpy", "io").save(stored, metadata)


def _array(name: str, dtype: str, shape: list[int], data: Any) -> Any:
    if dtype in _WIDENED:
        return _WIDENED[dtype](data).reshape(shape)
    if dtype not in _DTYPES:
        raise ValueError(f"{name!r} has the dtype {dtype}, which NumPy lacks")
    return np.frombuffer(data, _DTYPES[dtype]).reshape(shape)


def _diagnosis(data: bytes) -> str:
    if data[8:9] == b"{" or not data:
        return "it is truncated or damaged"
    if data.startswith((b"PK", b"\x80")):
        return (
            "it is a pickle or a zip archive, as from torch.save or np.savez, and not in the "
            "safetensors format; write it with safetensors.torch.save_file or at.io.save"
        )
    return "it is not in the safetensors format"


def decode(data: bytes) -> tuple[Arrays, str | None]:
    """The arrays, and the structure as JSON if `encode` wrote them. Raises `ValueError`."""
    safetensors = require("safetensors", "io")
    try:
        entries = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{_diagnosis(data)} ({error})") from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = header.get("__metadata__") or {}
    is_ours = metadata.keys() & {"autotape.version", "autotape.crc32"}
    version = metadata["autotape.version"] if is_ours else None
    if version not in (None, _VERSION):
        raise ValueError(
            f"it has format version {version}, and this autotape reads version {_VERSION}; "
            "upgrade autotape"
        )
    arrays = {name: _array(name, **entry) for name, entry in sorted(entries)}
    if version is None:
        return arrays, None
    _verify(arrays, metadata)
    for name in json.loads(metadata["autotape.complex128"]):
        arrays[name] = arrays[name].view("<c16").reshape(arrays[name].shape[:-1])
    return arrays, metadata["autotape.structure"]
