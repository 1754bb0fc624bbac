"""Local copies of the edge buckets that this process has needed, and the limit on what it keeps."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._files import stat
from .._records import FileState
from . import _scratch, _settings
from ._folder import Folder


class _Copy(NamedTuple):
    local: Path  # The folder that holds it.
    token: int  # Of the commit that wrote it, or 0 if Copyhold did not.
    size: int


_copies: dict[str, _Copy] = {}  # By URL, the last used last.
_reserved_bytes = 0
_lock = threading.Lock()


@contextlib.contextmanager
def copy_of(folder: Folder, name: str) -> Iterator[Path]:
    """Gives a local folder that holds the file as it was last committed."""
    url = folder.path(name)
    with _lock:
        if url not in _copies or not _is_fresh(folder, name, _copies[url]):
            _drop(url)
            _copies[url] = _download(folder, name)
        _copies[url] = _copies.pop(url)
        try:
            yield _copies[url].local
        finally:
            _shrink()


def reserve(size: int) -> bool:
    """Makes room for a partition at the cost of buckets, which are needed less often."""
    global _reserved_bytes
    with _lock:
        if _reserved_bytes + size > _settings.cache_bytes():
            return False
        _reserved_bytes += size
        _shrink()
        return True


def unreserve(size: int) -> None:
    """Takes no lock, since the garbage collector may call it at any moment."""
    global _reserved_bytes
    _reserved_bytes -= size


def _shrink() -> None:
    excess = _reserved_bytes + sum(copy.size for copy in _copies.values()) - _settings.cache_bytes()
    # A pass uses each bucket once, so the one just used is the last to be needed again.
    while excess > 0 and _copies:
        url = next(reversed(_copies))
        excess -= _copies[url].size
        _drop(url)


def _is_fresh(folder: Folder, name: str, copy: _Copy) -> bool:
    if not (copy.local / name).exists():  # Something has cleaned $TMPDIR.
        return False
    now = stat(folder.path(name), session=folder.session)
    return now.state is not FileState.DIRTY and (now.token, now.size) == (copy.token, copy.size)


def _download(folder: Folder, name: str) -> _Copy:
    local = _scratch.new_folder()
    try:
        file = folder.download(name, local)
    except BaseException:
        shutil.rmtree(local, ignore_errors=True)
        raise
    return _Copy(local, file.token, file.size)


def _drop(url: str) -> None:
    if copy := _copies.pop(url, None):
        shutil.rmtree(copy.local, ignore_errors=True)


def _leave_to_parent() -> None:
    global _lock
    _lock = threading.Lock()
    _copies.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
