"""A raw file that sends what is written straight to the store.

It stands in for a local copy. So when its user overwrites, reads or truncates it, or asks for its
descriptor, the library brings the bytes back into a temporary file, and that takes the rest.
S3 gives no bytes back, so there this works only while the library still has them in memory.
"""

from __future__ import annotations

import ctypes
import fcntl
import io
import os
from typing import Any

from . import _convert
from ._library import lib
from ._options import Options, StoreCall
from ._records import File
from ._stream_handle import StreamHandle, seek_target
from .errors import IncompleteError, InvalidError

# ctypes cannot point into a read-only buffer, so each write copies this much of it at most.
PIECE_BYTES = 1024 * 1024


class NotSeekableError(InvalidError, io.UnsupportedOperation):
    """The second base is what a program expects that only tries whether it can."""


class WriterHandle(StreamHandle):
    """Closing it without a commit leaves the destination as it was."""

    size = 0  # Of what has been sent.
    _has_failed = False

    @staticmethod
    def open(url: str, options: Options) -> WriterHandle:
        with StoreCall(options) as call:
            # The library's writer refers to the draft, so it must end first.
            opened = WriterHandle(options.get("draft") or call.session, url, options)
            with opened._opening() as pointer:
                call.ask(lib.copyhold_writer_open, _convert.path(url), call.options(), pointer)
        return opened

    def write(self, data: bytes) -> None:
        self._check_whole()
        try:
            with self._calling() as (call, pointer):
                call.run(lib.copyhold_writer_write, pointer, data, len(data), call.wait)
                self.size += len(data)
        except BaseException:
            # Ctrl-C can arrive just after the library has taken the bytes. The buffer above would
            # then send them again.
            self._has_failed = True
            raise

    def bring_back(self) -> io.FileIO:
        self._check_whole()
        try:
            return self._local_file(lib.copyhold_writer_descriptor, "r+")
        except InvalidError as error:
            raise NotSeekableError(str(error)) from None

    def commit(self) -> File:
        self._check_whole()
        with self._calling() as (call, _):
            call.run(self._commit, call.wait, *call.file_callback())
        return call.files[0]

    def _commit(self, *arguments: object) -> int:
        """The library frees the writer, whatever the result."""
        pointer, self._pointer = self._pointer, ctypes.c_void_p()
        return int(lib.copyhold_writer_commit(pointer, *arguments))

    def _check_whole(self) -> None:
        if self._has_failed:
            raise IncompleteError(
                f"{self.url} cannot be saved, since a write to it failed or was interrupted; "
                "open it again"
            )

    def _free(self) -> None:
        lib.copyhold_writer_abort(self._pointer)


class RawWriter(io.RawIOBase):
    """Closing it neither commits nor ends the handle."""

    mode = "rb+"

    def __init__(self, handle: WriterHandle, *, appends: bool) -> None:
        self.name = handle.url
        self._handle = handle
        self._appends = appends
        self._position = handle.size
        self._local: io.FileIO | None = None

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.seek(0, os.SEEK_CUR)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Costs nothing. Many programs seek only to learn the size, or whether they can."""
        self._check_open()
        # zipfile tries a seek at once, and overwrites when it would be too late.
        is_early = self._handle.size < PIECE_BYTES and whence != os.SEEK_CUR
        if self._local or (is_early and _convert.is_on_s3(self.name)):
            return self._local_file().seek(offset, whence)
        self._position = seek_target(offset, whence, self._position, self._handle.size)
        return self._position

    def write(self, data: Any) -> int:
        self._check_open()
        if self._local or not (self._appends or self._position == self._handle.size):
            return self._local_file().write(data)
        piece = memoryview(data).cast("B")[:PIECE_BYTES].tobytes()
        self._handle.write(piece)
        self._position = self._handle.size
        return len(piece)

    def readinto(self, buffer: Any) -> int:
        if not self._local and self.tell() >= self._handle.size:
            return 0
        return self._local_file().readinto(buffer)

    def truncate(self, size: int | None = None) -> int:
        size = self.tell() if size is None else size
        if not self._local and size == self._handle.size:
            return size
        return self._local_file().truncate(size)

    def fileno(self) -> int:
        return self._local_file().fileno()

    def close(self) -> None:
        super().close()
        if self._local:
            self._local.close()

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError(f"I/O operation on closed file {self.name}")

    def _local_file(self) -> io.FileIO:
        self._check_open()
        if not self._local:
            local = self._handle.bring_back()
            local.seek(self._position)
            if self._appends:
                fcntl.fcntl(local, fcntl.F_SETFL, fcntl.fcntl(local, fcntl.F_GETFL) | os.O_APPEND)
            self._local = local
        return self._local
