"""One exception for each result of libcopyhold."""

from __future__ import annotations

import errno
from typing import ClassVar


class Error(Exception):
    """The base of Copyhold's errors. `status` is the exit code that the command would give."""

    status: ClassVar[int] = 1
    _errno: ClassVar[int | None] = None

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        if isinstance(self, OSError):
            system_error: OSError = self
            system_error.errno = self._errno


class InvalidError(Error, ValueError):
    """A bad argument, a limit exceeded, or a handle that is closed or from before a fork."""

    status = 64


class IncompleteError(Error):
    """Incomplete, corrupt or dirty data. Not an OSError, which callers often take for "absent"."""

    status = 65


class AbsentError(Error, FileNotFoundError):
    """No such file; no current version."""

    status = 66
    _errno = errno.ENOENT


class UnreachableError(Error, ConnectionError):
    """The server or a store did not answer in time."""

    status = 69
    _errno = errno.EHOSTUNREACH


class NoMemoryError(Error, MemoryError):
    """The library could not allocate memory."""

    status = 71


class ConflictError(Error):
    """A lost switch, a published version, another's draft, a duplicate rank, a deadlock."""

    status = 73


class ExistsError(ConflictError, FileExistsError):
    """A file opened with mode "x" is already there."""

    _errno = errno.EEXIST


class StorageError(Error, OSError):
    """An I/O error."""

    status = 74
    _errno = errno.EIO


class TimedOutError(Error, TimeoutError):
    """The wait for a lease or for ranks reached its deadline."""

    status = 75
    _errno = errno.ETIMEDOUT


class LostError(Error):
    """A lease, session or job member has ended."""

    status = 76


class DeniedError(Error, PermissionError):
    """The server or a store refused this user."""

    status = 77
    _errno = errno.EACCES


class ConfigError(Error):
    """A missing or malformed connect file, or launcher variables that contradict each other."""

    status = 78


class CancelledError(Error):
    """Another thread closed a handle that the call was using. Ctrl-C is KeyboardInterrupt."""

    status = 130


_BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}


def from_status(status: int, message: str) -> Error:
    """The exception for a result of the library, or for an exit code of the command."""
    return _BY_STATUS.get(status, Error)(message)
