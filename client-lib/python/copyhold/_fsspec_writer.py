"""A file that is being written, with the ways of ending that fsspec expects."""

from __future__ import annotations

import io
import sys
from typing import Any

from . import _streams
from ._call import log


class Writer(io.BufferedIOBase):
    """Committed by close(), or in a transaction by commit()."""

    def __init__(self, file: _streams.Writer, url: str, autocommit: bool) -> None:
        self._file = file
        self._autocommit = autocommit
        self._error_at_open = sys.exc_info()[1]
        self.path = url

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError(f"{self.path} is closed")
        return self._file.write(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def truncate(self, size: int | None = None) -> int:
        return self._file.truncate(size)

    def fileno(self) -> int:
        return self._file.fileno()

    def flush(self) -> None:
        if not self._file.closed:
            self._file.flush()

    def close(self) -> None:
        if self.closed:
            return
        # fsspec.open(), and the wrappers for text and compression, call a plain close() however
        # their block ends. Half a file must not replace a whole one.
        error = sys.exc_info()[1]
        if error is not None and error is not self._error_at_open:
            log.warning("%s was not saved, since it was closed during %r", self.path, error)
            self.discard()
        super().close()
        if self._autocommit:
            self.commit()

    def commit(self) -> None:
        self._file.close()

    def discard(self) -> None:
        self._file.discard()

    def __del__(self) -> None:
        """Leaves a file that was never closed to warn of that, and to discard itself."""
