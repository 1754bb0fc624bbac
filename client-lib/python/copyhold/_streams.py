"""open(): ordinary file objects, over a local copy in $TMPDIR or over a stream."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import re
import shutil
import tempfile
import warnings
from concurrent.futures import Future
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any, Literal, overload

from . import _convert
from ._background import submit
from ._call import log
from ._convert import PathLike
from ._drafts import OpenFile
from ._files import exists, get, put
from ._leases import Lease, lease
from ._options import Options, choose_session
from ._records import File
from ._stream_reader import Reader, ReaderHandle
from ._stream_writer import PIECE_BYTES, RawWriter, WriterHandle
from ._unwinding import is_quiet
from .errors import AbsentError, ExistsError, InvalidError

if TYPE_CHECKING:
    from typing_extensions import Unpack

_STREAM_BUFFER_BYTES = 256 * 1024


class _Transfer:
    """One open file, and the lease that modes "a" and "x" hold until its commit."""

    def __init__(self, url: str, options: Options) -> None:
        self.url = url
        self.options = options.copy()
        self.options["session"] = session = choose_session(options)
        self._session = session
        self._lease: Lease | None = None
        self._in_draft: OpenFile | None = None
        self.pid = os.getpid()

    def begin_write(self, mode: str) -> io.RawIOBase:
        if os.path.basename(self.url) in ("", ".", ".."):
            raise InvalidError(f"{self.url!r} names no file; add the file's name")
        # A child that was forked meanwhile has the copy open too, but is not its writer.
        self.options["open_sources"] = "ignore"
        timeout = self.options.get("timeout")
        if draft := self.options.get("draft"):
            self._in_draft = OpenFile(draft, self.url, timeout)
        if "w" not in mode and not self.options.get("within"):
            self._lease = lease(self.url, timeout=timeout, session=self._session)
            self.options["within"] = self._lease
        if "x" in mode and exists(self.url, session=self._session):
            raise ExistsError(f'{self.url} already exists; mode "w" replaces it')
        return self._open_raw(appends="a" in mode)

    def commit(self) -> File:
        try:
            return self._commit()
        finally:
            self.drop()

    def drop(self) -> None:
        if self.pid == os.getpid():
            self._delete_content()
            for held in filter(None, (self._lease, self._in_draft)):
                held._abandon()

    def _open_raw(self, *, appends: bool) -> io.RawIOBase:
        raise NotImplementedError

    def _commit(self) -> File:
        raise NotImplementedError

    def _delete_content(self) -> None:
        raise NotImplementedError


class _Spool(_Transfer):
    """Through a local copy."""

    def __init__(self, url: str, options: Options) -> None:
        super().__init__(url, options)
        self._folder = tempfile.mkdtemp(prefix="copyhold-")
        self.path = os.path.join(self._folder, "content")

    def download(self) -> None:
        options = self.options.copy()
        options["draft"] = None
        get(self.url, self.path, **options)
        if os.path.isdir(self.path):
            raise InvalidError(f"{self.url} is a folder; name a file in it")

    def _open_raw(self, *, appends: bool) -> io.RawIOBase:
        if appends:
            with contextlib.suppress(AbsentError):
                self.download()
        return io.FileIO(self.path, "a+" if appends else "w+")

    def _commit(self) -> File:
        return put(self.path, self.url, **self.options)[0]

    def _delete_content(self) -> None:
        # On NFS a file that is deleted while it is open keeps its folder from being removed.
        with contextlib.suppress(OSError):
            if os.path.isfile(self.path):
                os.chmod(self.path, 0o600)
                os.rename(self.path, beside := f"{self._folder}.leaving")
                os.remove(beside)
        shutil.rmtree(self._folder, ignore_errors=True)


class _Stream(_Transfer):
    """Straight to the store."""

    _handle: WriterHandle | None = None

    def _open_raw(self, *, appends: bool) -> io.RawIOBase:
        self._handle = handle = WriterHandle.open(self.url, self.options)
        if appends and (old := self._open_old()):
            with old:
                while piece := old.read(PIECE_BYTES):
                    handle.write(piece)
        return RawWriter(handle, appends=appends)

    def _open_old(self) -> Reader | None:
        try:
            return Reader(ReaderHandle.open(self.url, self.options))
        except AbsentError:
            return None

    def _commit(self) -> File:
        assert self._handle
        return self._handle.commit()

    def _delete_content(self) -> None:
        if self._handle:
            self._handle.close()


class _Committing(io.IOBase):
    """What binary and text writers share. Only a deliberate close commits."""

    _transfer: _Transfer
    _file: io.RawIOBase
    _is_closing = False

    def close(self) -> None:
        """Commits: readers see all of the new bytes from now on, or else this raises."""
        if self._transfer.pid != os.getpid():
            self.discard()
        elif self._is_closing:
            raise InvalidError(
                f"{self._transfer.url} is not saved yet: another close() is under way, in a thread "
                "or in the code that a signal has interrupted; let that one finish"
            )
        elif not self.closed:
            self._is_closing = True
            try:
                self._finish_writing()
                self._transfer.commit()
            finally:
                self._is_closing = False

    def close_in_background(self) -> Future[File]:
        """Closes the file at once, and commits it as copyhold.background() would."""
        self._finish_writing()
        try:
            future = submit(self._transfer.commit, self._transfer.options)
        except BaseException:
            self._transfer.drop()
            raise
        transfer = self._transfer
        future.add_done_callback(lambda _: transfer.drop())  # It may be cancelled.
        return future

    def discard(self) -> None:
        """Closes the file, and leaves the destination as it was."""
        if not self.closed:
            self._file.close()  # Not flushed: a forked child shares the file with its parent.
            self._transfer.drop()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
            return
        if is_quiet(error) and not self.closed and self._transfer.pid == os.getpid():
            log.warning("%s was not saved, since its block ended in %r", self._transfer.url, error)
        self.discard()

    def __del__(self) -> None:
        if hasattr(self, "_file") and not self.closed:
            self.discard()
            if self._transfer.pid == os.getpid():
                message = f"{self._transfer.url} was never closed, so it was not saved"
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _finish_writing(self) -> None:
        try:
            self.flush()
            self._file.close()
        except BaseException:
            self.discard()
            raise


class Writer(_Committing, io.BufferedRandom):
    """A binary file that is committed by a clean close, and discarded by an exception."""

    def __init__(self, transfer: _Transfer, file: io.RawIOBase) -> None:
        io.BufferedRandom.__init__(self, file, _buffer_bytes(file))
        self._transfer, self._file = transfer, file


class TextWriter(_Committing, io.TextIOWrapper):
    """A Writer for text."""

    def __init__(self, transfer: _Transfer, file: io.RawIOBase, **text: Any) -> None:
        io.TextIOWrapper.__init__(self, io.BufferedRandom(file, _buffer_bytes(file)), **text)
        self._transfer, self._file = transfer, file


def _buffer_bytes(file: io.RawIOBase) -> int:
    return _STREAM_BUFFER_BYTES if isinstance(file, RawWriter) else io.DEFAULT_BUFFER_SIZE


def _open_writer(transfer: _Transfer, mode: str, text: dict[str, Any]) -> Writer | TextWriter:
    try:
        file = transfer.begin_write(mode)
        return Writer(transfer, file) if "b" in mode else TextWriter(transfer, file, **text)
    except BaseException:
        transfer.drop()
        raise


def _open_copy(spool: _Spool, mode: str, text: dict[str, Any]) -> IO[Any]:
    try:
        spool.download()
        return builtins.open(spool.path, mode, **text)
    finally:
        spool.drop()


def _open_stream(url: str, mode: str, text: dict[str, Any], options: Options) -> io.IOBase:
    reader: Any = Reader(ReaderHandle.open(url, options))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(reader.close)
        file: io.IOBase = reader if "b" in mode else io.TextIOWrapper(reader, **text)
        cleanup.pop_all()
    return file


# fmt: off
@overload
def open(
    path: PathLike, mode: Literal["rb"], *, stream: Literal[False] = False,
    **options: Unpack[Options],
) -> io.BufferedReader: ...
@overload
def open(  # type: ignore[overload-overlap]  # To mypy a Reader is no IO, though it has all of one.
    path: PathLike, mode: Literal["rb"], *, stream: Literal[True], **options: Unpack[Options]
) -> Reader: ...
@overload
def open(
    path: PathLike, mode: Literal["wb", "xb", "ab"], *, stream: bool = False,
    **options: Unpack[Options],
) -> Writer: ...
@overload
def open(
    path: PathLike, mode: Literal["w", "x", "a", "wt", "xt", "at"], *, encoding: str | None = None,
    errors: str | None = None, newline: str | None = None, stream: bool = False,
    **options: Unpack[Options],
) -> TextWriter: ...
@overload
def open(
    path: PathLike, mode: str = "r", *, encoding: str | None = None, errors: str | None = None,
    newline: str | None = None, stream: bool = False, **options: Unpack[Options],
) -> IO[Any]: ...
# fmt: on


def open(
    path: PathLike,
    mode: str = "r",
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    stream: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Like the built-in, for modes r, w, x and a. Text is UTF-8 unless `encoding` says otherwise.

    A read returns once the whole file is verified. A write reaches the store when it is closed.
    Modes x and a hold the file's lease until then.

    With `stream` there is no local copy. A read fetches and verifies only the part that it needs,
    and a write goes to the store at once, though nobody sees it before the close. A copy is made
    after all for fileno(), and for a writer that overwrites or reads what it has written.
    """
    if not re.fullmatch(r"[rwxa][bt]?", mode):
        raise InvalidError(f"{mode!r} is not a mode; give r, w, x or a, then b for bytes")
    text: dict[str, Any] = {"encoding": encoding, "errors": errors, "newline": newline}
    if "b" not in mode:
        text["encoding"] = encoding or "utf-8"
    elif any(value is not None for value in text.values()):
        raise InvalidError("a binary mode takes no encoding, errors or newline")
    # The working directory may change before the commit.
    url = _convert.anchored(_convert.plain_url(path))
    if "r" in mode and stream:
        return _open_stream(url, mode, text, options)
    if "r" in mode:
        return _open_copy(_Spool(url, options), mode, text)
    # A copier takes a file. And a stream to S3 holds its path, so it cannot read the old bytes.
    needs_file = options.get("copier") or ("a" in mode and _convert.is_on_s3(url))
    kind = _Stream if stream and not needs_file else _Spool
    return _open_writer(kind(url, options), mode, text)
