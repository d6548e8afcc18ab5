"""The symbols that an object file needs from outside. llvmlite has no call that lists them.

LLVM's JIT takes Mach-O on macOS and ELF elsewhere, Windows included; both 64-bit, little-endian.
"""

import struct
from collections.abc import Iterator

_ELF_SYMBOL_TABLE = _MACH_SYMBOL_TABLE = 2
_MACH_UNDEFINED = 1  # external, and in no section


def undefined_symbols(image: bytes) -> set[str]:
    """By their names in C."""
    names = _of_elf(image) if image.startswith(b"\x7fELF") else _of_mach(image)
    return set(names) - {"", "_GLOBAL_OFFSET_TABLE_"}  # the loader makes that table itself


def _string(image: bytes, start: int) -> str:
    return image[start : image.index(0, start)].decode()


def _of_elf(image: bytes) -> Iterator[str]:
    first, step, count = struct.unpack_from("<40xQ10xHH", image)
    sections = [struct.unpack_from("<4xI16xQQI", image, first + i * step) for i in range(count)]
    for kind, start, size, names in sections:
        if kind == _ELF_SYMBOL_TABLE:
            for name, section in struct.iter_unpack("<I2xH16x", image[start : start + size]):
                if not section:
                    yield _string(image, sections[names][1] + name)


def _of_mach(image: bytes) -> Iterator[str]:
    (commands,), command = struct.unpack_from("<16xI", image), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", image, command)
        if kind == _MACH_SYMBOL_TABLE:
            start, count, names = struct.unpack_from("<8xIII", image, command)
            for name, flags in struct.iter_unpack("<IB11x", image[start : start + 16 * count]):
                if flags == _MACH_UNDEFINED:
                    yield _string(image, names + name).removeprefix("_")
        command += size
