"""Saving on file systems whose `mv` or `cp_file` will not replace a file, or fails half way."""

import errno
import itertools

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import autotape as at

URL = "reluctant://folder/run[1]"


class Reluctant(MemoryFileSystem):
    """Copies only to a free name, and says nothing otherwise."""

    protocol, cachable = "reluctant", False

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("reluctant://"))

    def cp_file(self, source, target):
        if not self.exists(target):
            super().cp_file(source, target)


class Silent(Reluctant):
    """As WebHDFS."""

    def mv(self, source, target):
        if not self.exists(target):
            self.cp_file(source, target)
            self.rm_file(source)


class Loud(Silent):
    """As SMB."""

    def mv(self, source, target):
        if self.exists(target):
            raise OSError(errno.EEXIST, "the name is taken")
        super().mv(source, target)


class Forgetful(Reluctant):
    def mv(self, source, target):
        self.cp_file(source, target)
        self.rm_file(source)


SYSTEMS = [Reluctant, Silent, Loud, Forgetful]


def mount(system, files, **methods):
    mounted = type(system.__name__, (system,), {"store": files, "pseudo_dirs": [""], **methods})
    fsspec.register_implementation("reluctant", mounted, clobber=True)
    return files


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_save_that_returns_has_stored_the_new_file(system):
    files = mount(system, {})
    for value in (1.0, 2.0, 3.0):
        at.io.save(URL, value)
        assert at.io.load(URL) == value
    for value in (1.0, 2.0, 3.0):
        at.graph.save(URL, lambda x, value=value: x * value, (1.0,))
        assert at.graph.load(URL, backend="numpy")(1.0) == value
    assert list(files) == ["/folder/run[1]"]


@pytest.mark.parametrize("lasts", [1, 1000], ids=["once", "for good"])
@pytest.mark.parametrize("method", ["pipe_file", "cp_file", "rm_file", "cat_file", "info"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_a_failure_at_any_step_loses_nothing(system, method, lasts):
    for first in itertools.count():
        calls = itertools.count()

        def failing(self, *args, calls=calls, first=first, **options):
            if first <= next(calls) < first + lasts:
                raise ConnectionError
            return getattr(system, method)(self, *args, **options)

        files = mount(system, {})
        at.io.save(URL, 1)
        mount(system, files, **{method: failing})
        try:
            at.io.save(URL, 2)
            allowed, notes = [2], None
        except ConnectionError as error:
            allowed, notes = [1, 2], getattr(error, "__notes__", [])
        mount(system, files)
        if "/folder/run[1]" in files:
            assert at.io.load(URL) in allowed
        else:
            assert lasts > 1, "the file could have been put back"
            assert at.io.load("reluctant://" + notes[-1].split()[-1].rstrip(".")) == 1
        if next(calls) <= first:
            assert first > 0
            return


def test_a_move_that_never_happens_is_an_error():
    files = mount(Silent, {})
    at.io.save(URL, 1)
    mount(Silent, files, mv=lambda self, source, target: None)
    for url in (URL, URL + "new"):
        with pytest.raises(OSError, match="was not saved"):
            at.io.save(url, 2)
    assert at.io.load(URL) == 1
    assert len(files) == 1


def test_a_copy_that_stops_half_way_leaves_the_draft():
    def cp_file(self, source, target):
        self.pipe_file(target, self.cat_file(source)[:20])
        raise OSError("no space left")

    mount(Reluctant, {}, cp_file=cp_file)
    with pytest.raises(OSError, match="no space") as caught:
        at.io.save(URL, np.ones(2))
    draft = caught.value.__notes__[0].split()[-1].rstrip(".")
    assert at.io.load(f"reluctant://{draft}").tolist() == [1, 1]


def test_a_folder_is_not_moved_aside():
    files = mount(Silent, {})
    at.io.save(URL, 1)
    with pytest.raises(IsADirectoryError):
        at.io.save("reluctant://folder", 2)
    assert list(files) == ["/folder/run[1]"]


@pytest.mark.parametrize("name", ["a" * 248, "a" * 255, "𝑥" * 63 + "abc"], ids=range(3))
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_name_may_be_as_long_as_the_disk_allows(tmp_path, is_wrapped, name):
    url, options = tmp_path / name, None
    if is_wrapped:
        url, options = f"dir://{name}", {"path": str(tmp_path), "fs": fsspec.filesystem("file")}
    for value in (1, 2):
        at.io.save(url, value, storage_options=options)
    assert at.io.load(tmp_path / name) == 2
    at.graph.save(url, np.negative, (1.0,), storage_options=options)
    assert at.graph.load(tmp_path / name, backend="numpy")(1.0) == -1
    assert [path.name for path in tmp_path.iterdir()] == [name]
