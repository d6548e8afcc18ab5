"""Whole files at a path or at any fsspec URL, replaced in one step or not at all."""

import contextlib
import os
import stat
from typing import Any, TypeAlias

from autotape._core import require

Location: TypeAlias = str | os.PathLike[str]

# Here an object appears only when its upload is complete, and a rename would be a second copy.
_OBJECT_STORES = frozenset({"s3", "gs", "gcs", "abfs", "az"})


def _resolve(url: Location, options: dict[str, Any] | None) -> tuple[Any, str]:
    """The file system, which is `None` for a plain path, and the path in it."""
    url = os.fspath(url) if not hasattr(url, "protocol") else str(url)
    if "://" not in url and "::" not in url:
        return None, os.path.expanduser(url)
    return require("fsspec", "io").url_to_fs(url, **options or {})


def read_file(url: Location, options: dict[str, Any] | None = None) -> bytes:
    system, path = _resolve(url, options)
    with system.open(path, "rb") if system else open(path, "rb") as file:
        return file.read()


def write_file(url: Location, data: bytes, options: dict[str, Any] | None = None) -> None:
    """A failure or a crash at any moment leaves the previous file whole."""
    _write(*_resolve(url, options), data)


def _write(system: Any, path: str, data: bytes) -> None:
    if system is None or _protocols(system) & {"file", "local"}:
        _write_local(os.path.realpath(path), data)
    elif hasattr(system, "pop_from_cache"):
        _write(system.fs, system.fs._strip_protocol(path), data)
        system.pop_from_cache(path)
        if isinstance(copy := system._check_file(path), str):  # `simplecache` keeps no index
            os.remove(copy)
    elif "http" in _protocols(system):  # fsspec leaves the request options out of a PUT
        headers = dict(system.kwargs.get("headers", {}))
        system.pipe_file(path, data, **system.kwargs | {"headers": headers})
    elif _protocols(system) & _OBJECT_STORES or not _defines(system, "mv", "cp_file", "_cp_file"):
        system.pipe_file(path, data)
    else:
        _write_and_move(system, path, data)


def _protocols(system: Any) -> set[str]:
    protocol = type(system).protocol
    return {protocol} if isinstance(protocol, str) else set(protocol)


def _defines(system: object, *methods: str) -> bool:
    """Whether the file system has a version of its own of any of these."""
    own = [c for c in type(system).__mro__ if c.__module__ not in ("fsspec.spec", "fsspec.asyn")]
    return any(vars(c).keys() & methods for c in own)


def _draft_of(path: str) -> str:
    return f"{path}.{os.urandom(4).hex()}.partial"


def _write_and_move(system: Any, path: str, data: bytes) -> None:
    draft = _draft_of(path)
    try:
        system.pipe_file(draft, data)
        if _defines(system, "mv"):
            system.mv(draft, path)
        else:  # the inherited `mv` would read brackets in a name as a pattern
            system.cp_file(draft, path)
            system.rm_file(draft)
    except BaseException:
        with contextlib.suppress(Exception):
            system.rm_file(draft)
        raise


def _write_local(path: str, data: bytes) -> None:
    folder, draft = os.path.dirname(path), _draft_of(path)
    _make_folder(folder)
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise
    _sync_folder(folder)


def _make_folder(folder: str) -> None:
    if not os.path.exists(folder):
        _make_folder(parent := os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    """A new name survives a power cut only once its folder is on disk too."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
