"""Whole files at a path or at any fsspec URL, replaced in one step or not at all."""

import contextlib
import errno
import os
import stat
from typing import Any, TypeAlias

from autotape._core import require

Location: TypeAlias = str | os.PathLike[str]

# Here an object appears only when its upload is complete, and a rename would be a second copy.
_OBJECT_STORES = frozenset({"s3", "gs", "gcs", "abfs", "az"})
_NAME_KEPT = 48  # characters, of at most 4 bytes each; most file systems allow 255 bytes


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
    """If this returns, the new file is stored. A failure or a crash leaves a whole file."""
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


def _beside(path: str, ending: str) -> str:
    """A new name in the same folder, which is short even if that of `path` is at the limit."""
    name = os.path.basename(path)
    return f"{path.removesuffix(name)}{name[:_NAME_KEPT]}.{os.urandom(4).hex()}.{ending}"


def _write_and_move(system: Any, path: str, data: bytes) -> None:
    if _upload(system, path, data):
        return
    # Some systems, such as WebHDFS, never move onto a file, and need not say so.
    previous = _beside(path, "previous")
    try:
        if _size(system, path) is not None:
            _move(system, path, previous)
        if not _upload(system, path, data):
            raise OSError(
                f"{path} was not saved: {type(system).__name__} did not move a file there"
            )
    except BaseException as error:
        _put_back(system, previous, path, error)
        raise
    _discard(system, previous)


def _upload(system: Any, path: str, data: bytes) -> bool:
    """Move a draft onto `path`, and say whether `data` is now there."""
    draft, size = _beside(path, "partial"), _size(system, path)
    try:
        system.pipe_file(draft, data)
    except BaseException:
        _discard(system, draft)
        raise
    try:
        _move(system, draft, path)
    except BaseException as error:
        if _size(system, path) != size and _size(system, draft) == len(data):
            error.add_note(f"{path} may be damaged. The new file is whole, at {draft}.")
            raise
        if getattr(error, "errno", None) != errno.EEXIST and type(error) is not FileExistsError:
            _discard(system, draft)
            raise
    _discard(system, draft)
    return _size(system, path) is not None and system.cat_file(path) == data


def _put_back(system: Any, previous: str, path: str, error: BaseException) -> None:
    with contextlib.suppress(Exception):
        if _size(system, previous) is not None and _size(system, path) is None:
            _move(system, previous, path)
        if _size(system, previous) is None:
            return
    error.add_note(f"The file that was at {path} may now be at {previous}.")


def _move(system: Any, source: str, target: str) -> None:
    if _defines(system, "mv"):
        system.mv(source, target)
    else:  # the inherited `mv` would read brackets in a name as a pattern
        system.cp_file(source, target)
        if _size(system, target) is not None:
            system.rm_file(source)


def _size(system: Any, path: str) -> int | None:
    """`None` if there is no such file."""
    system.invalidate_cache(path)
    try:
        info = system.info(path)
    except FileNotFoundError:
        return None
    if info["type"] == "directory":
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    return info["size"] or 0


def _discard(system: Any, path: str) -> None:
    with contextlib.suppress(Exception):
        system.rm_file(path)


def _write_local(path: str, data: bytes) -> None:
    folder, draft = os.path.dirname(path), _beside(path, "partial")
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
