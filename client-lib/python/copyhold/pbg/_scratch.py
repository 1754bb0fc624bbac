"""This process's folder in $TMPDIR, where PBG's own readers and writers do their work."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import glob
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path


def _lock(folder: str) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_orphans(prefix: str) -> None:
    """A trainer that was killed leaves gigabytes behind, but not its lock on them."""
    for folder in glob.glob(f"{glob.escape(prefix)}*.locked"):
        with contextlib.suppress(OSError):
            os.close(_lock(folder))
            shutil.rmtree(folder)


@functools.cache
def _home(pid: int) -> str:
    # The host is in the name because a lock may not reach others that share the disk.
    name = f"copyhold-pbg-{os.getuid()}@{socket.gethostname()}@"
    _remove_orphans(os.path.join(tempfile.gettempdir(), name))
    folder = tempfile.mkdtemp(prefix=name)
    with contextlib.suppress(OSError):
        _lock(folder)
        os.rename(folder, f"{folder}.locked")
        folder += ".locked"

    @atexit.register
    def remove() -> None:
        if os.getpid() == pid:
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_home(os.getpid())))


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    made = new_folder()
    try:
        yield made
    finally:
        shutil.rmtree(made, ignore_errors=True)
