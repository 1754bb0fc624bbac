"""fsspec filesystems for "copyhold+" URLs, such as copyhold+hdfs://.

Installing the package registers them. Reads are verified, and a write is one guarded commit.
Files are streamed, as by copyhold.open(stream=True). Storage options are those of copyhold.Options,
and `stream=False` for a local copy of each file. open() takes that too.
"""

from __future__ import annotations

import contextlib
import functools
import locale
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from glob import has_magic
from pathlib import PurePath
from typing import IO, Any, ClassVar, cast

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.utils import isfilelike, stringify_path

from . import _files, _fsspec_caches, _fsspec_lightning, _fsspec_torch, _streams
from ._convert import plain_url, split_url
from ._fsspec_writer import Compressed, Writer
from ._leases import lease
from ._options import Options
from ._records import File, Progress
from ._session import resolve
from .errors import AbsentError, ExistsError, InvalidError, StorageError


def _adapt_frameworks() -> None:
    """Helps those that need it with these URLs, if the program has imported them."""
    _fsspec_lightning.adapt()
    if _fsspec_torch.MODULE in sys.modules:
        _fsspec_torch.adapt()


class FileSystem(AbstractFileSystem):
    """A name is a bare path where the URL has no host, and otherwise the whole URL.

    Unlike most filesystems, it does not report other errors as "does not exist".
    """

    protocol: ClassVar[str]
    root_marker = "/"

    def __init__(self, **storage_options: Any) -> None:
        super().__init__(**storage_options)
        _adapt_frameworks()  # A process that is sent a writer unpickles this, and sees no URL.
        known = Options.__annotations__
        self._options = cast(Options, {k: v for k, v in storage_options.items() if k in known})
        self._streams: bool = storage_options.get("stream", True)

    # Names

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        name: str = stringify_path(path)
        is_local = cls.protocol == "copyhold+file"
        url = split_url(plain_url(path if isinstance(path, PurePath) else name))
        if url and f"copyhold+{url.scheme}" != cls.protocol:
            raise InvalidError(
                f"{name} is not on the filesystem {cls.protocol}; fsspec.url_to_fs() gives the one "
                'for a URL that starts with "copyhold+" and has "://"'
            )
        if url and url.authority and not is_local:
            return f"{cls.protocol}://{url.authority}{url.path}".rstrip("/")
        if url:
            # To fsspec, "file://a/b" is the relative path a/b.
            name = url.path if url.authority.lower() == "localhost" else url.authority + url.path
        return os.path.abspath(name) if is_local else "/" + name.strip("/")

    @classmethod
    def _parent(cls, path: Any) -> str:
        name: str = cls._strip_protocol(path)
        is_root = not name.startswith("/") and name.count("/") == 2
        return name if is_root else name.rpartition("/")[0] or "/"

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, Any]:
        """fsspec calls this for every URL, even where it has the filesystem cached."""
        _adapt_frameworks()
        return {}

    def _url(self, path: Any) -> str:
        name: str = self._strip_protocol(path)
        if name.startswith("/"):
            return f"{self.protocol}://{name}"
        return name + "/" if name == self._parent(name) else name

    # Looking

    @staticmethod
    def _describe(name: str, file: File) -> dict[str, Any]:
        return {
            "name": name,
            "size": file.size,
            "type": "directory" if file.is_folder else "file",
            "mtime": file.committed or 0.0,
            "state": file.state.name.lower(),
            "token": file.token,
            "crc32c": file.crc32c,
        }

    def info(self, path: Any, **_: Any) -> dict[str, Any]:
        file = _files.stat(self._url(path), **self._options)
        return self._describe(self._strip_protocol(path), file)

    def ls(self, path: Any, detail: bool = True, **_: Any) -> list[Any]:
        entries = [top := self.info(path)]
        if top["type"] == "directory":
            files = _files.list_files(self._url(path), **self._options)
            entries = [self._describe(f"{top['name'].rstrip('/')}/{x.name}", x) for x in files]
        return entries if detail else [entry["name"] for entry in entries]

    def _type(self, path: Any) -> str | None:
        try:
            return str(self.info(path)["type"])
        except AbsentError:
            return None

    def exists(self, path: Any, **_: Any) -> bool:
        return self._type(path) is not None

    def isdir(self, path: Any) -> bool:
        return self._type(path) == "directory"

    def isfile(self, path: Any) -> bool:
        return self._type(path) == "file"

    def walk(self, path: Any, *arguments: Any, **keywords: Any) -> Iterator[Any]:
        if len(arguments) < 3:
            keywords.setdefault("on_error", _ignore_only_missing)
        yield from super().walk(path, *arguments, **keywords)

    def modified(self, path: Any) -> datetime:
        """The time of the last commit. A file that has had none reports the epoch."""
        return datetime.fromtimestamp(self.info(path)["mtime"], timezone.utc)

    # Folders

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        found = self._type(path)
        if found == "file" or (found and not exist_ok):
            raise ExistsError(f"{self._url(path)} already exists")
        if not found:
            options = self._options.copy()
            options["draft"] = None  # A version is made of files alone.
            with tempfile.TemporaryDirectory(prefix="copyhold-") as empty:
                _files.put(empty, self._url(path), **options)

    def mkdir(self, path: Any, create_parents: bool = True, **_: Any) -> None:
        if not create_parents:
            self.info(self._parent(path))
        self.makedirs(path)

    def rmdir(self, path: Any) -> None:
        url, options = self._url(path), self._options.copy()
        with lease(url, timeout=options.get("timeout"), session=options.get("session")) as held:
            if self.ls(path):
                raise StorageError(f"{url} is not an empty folder; rm(recursive=True) removes it")
            options["within"] = held
            _files.remove(url, recursive=True, **options)

    # Files

    def open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **keywords: Any,
    ) -> Any:
        """Left alone, closing a compressed file would not close ours, and so not save it."""
        if "b" not in mode and not keywords.get("encoding"):
            # The same default. Python 3.9 would call fileno() to find it, and so force a copy.
            keywords["encoding"] = locale.getpreferredencoding(False)
        if compression is None or "r" in mode or "b" not in mode:
            return super().open(path, mode, block_size, cache_options, compression, **keywords)
        compress = compr[get_compression(self._strip_protocol(path), compression)]
        file = super().open(path, mode, block_size, cache_options, **keywords)
        return Compressed(compress(file, mode=mode[0]), file)

    def _open(
        self,
        path: str,
        mode: str = "rb",
        autocommit: bool = True,
        stream: bool | None = None,
        **_: Any,
    ) -> IO[bytes]:
        stream = self._streams if stream is None else stream
        if "r" not in mode:
            _fsspec_torch.check_write(self, path)
        file = _streams.open(self._url(path), mode, stream=stream, **self._options)
        if isinstance(file, _streams.Writer):
            return cast(IO[bytes], Writer(file, self._url(path), autocommit))
        if not stream:
            cast(Any, file).size = os.fstat(file.fileno()).st_size  # fsspec's callers expect it.
        return file

    def cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **keywords: Any
    ) -> bytes:
        with self.open(path, "rb", **keywords) as file:
            return _read_range(file, start, end)

    def cat_ranges(
        self,
        paths: list[Any],
        starts: Any,
        ends: Any,
        max_gap: int | None = None,
        on_error: str = "return",
        **keywords: Any,
    ) -> list[Any]:
        """Opens each file once, so all its ranges are of one version."""
        if not isinstance(paths, list):
            raise TypeError(f"paths is a {type(paths).__name__}; give a list")
        starts, ends = (x if isinstance(x, list) else [x] * len(paths) for x in (starts, ends))
        if not len(paths) == len(starts) == len(ends):
            raise InvalidError("give as many starts and as many ends as paths")
        by_file: dict[str, list[int]] = {}
        # In the order of their starts, so that ranges that share a chunk fetch it once.
        for index in sorted(range(len(paths)), key=lambda index: starts[index] or 0):
            by_file.setdefault(self._strip_protocol(paths[index]), []).append(index)
        results: list[Any] = [None] * len(paths)
        for path, indexes in by_file.items():
            with contextlib.ExitStack() as cleanup:
                file = _attempt(on_error, self.open, path, "rb", **keywords)
                if not isinstance(file, Exception):
                    cleanup.enter_context(file)
                for index in indexes:
                    results[index] = (
                        file
                        if isinstance(file, Exception)
                        else _attempt(on_error, _read_range, file, starts[index], ends[index])
                    )
        return results

    def get_file(
        self,
        rpath: Any,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        **keywords: Any,
    ) -> None:
        """The local file appears whole or not at all. fsspec's caches serve whatever is there."""
        if outfile is not None or isfilelike(lpath) or self.isdir(rpath):
            super().get_file(rpath, lpath, callback=callback, outfile=outfile, **keywords)
        elif keywords.get("compression") or (os.path.exists(lpath) and not os.path.isfile(lpath)):
            keywords["stream"] = False  # So nothing is written before all has been verified.
            super().get_file(rpath, lpath, callback=callback, **keywords)
        else:
            options = self._options.copy()
            options["draft"] = None
            options["progress"] = functools.partial(_tell, callback, options.get("progress"))
            size = _files.get(self._url(rpath), os.path.realpath(lpath), **options)[0].size
            callback.set_size(size)
            callback.absolute_update(size)

    def pipe_file(self, path: Any, value: bytes, mode: str = "overwrite", **_: Any) -> None:
        with self.open(path, "xb" if mode == "create" else "wb") as file:
            file.write(value)

    def put_file(
        self,
        lpath: Any,
        rpath: Any,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **_: Any,
    ) -> None:
        if os.path.isdir(lpath):
            self.makedirs(rpath, exist_ok=True)
        elif mode == "create" or self._intrans:
            with (
                open(lpath, "rb") as source,
                self.open(rpath, "xb" if mode == "create" else "wb") as file,
            ):
                shutil.copyfileobj(source, file)
        else:
            size = _files.put(lpath, self._url(rpath), **self._options)[0].size
            callback.set_size(size)
            callback.absolute_update(size)

    def put(
        self, lpath: Any, rpath: Any, recursive: bool = False, *arguments: Any, **keywords: Any
    ) -> None:
        """A whole folder goes in one commit."""
        is_tree = recursive and isinstance(lpath, str) and isinstance(rpath, str)
        if not is_tree or arguments or keywords or self._intrans or not os.path.isdir(lpath):
            super().put(lpath, rpath, recursive, *arguments, **keywords)
            return
        if not lpath.endswith("/") and (rpath.endswith("/") or self.isdir(rpath)):
            rpath = f"{rpath.rstrip('/')}/{os.path.basename(os.path.abspath(lpath))}"
        _files.put(lpath, self._url(rpath), **self._options)

    def cp_file(self, path1: Any, path2: Any, **_: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        elif self._intrans or self._options.get("copier"):
            with self.open(path1, "rb") as source, self.open(path2, "wb") as file:
                shutil.copyfileobj(source, file)
        else:
            _files.copy(self._url(path1), self._url(path2), **self._options)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **keywords: Any,
    ) -> None:
        """A crash leaves a file under one name or both, never neither."""
        if self._intrans:
            raise InvalidError(
                f"cannot move {path1} in a transaction, which defers the copy but not the removal"
            )
        is_one = not isinstance(path1, list) and not isinstance(path2, list)
        # The library's move takes no copier, and brings nothing into a draft.
        can_move = not self._options.get("copier") and not self._options.get("draft")
        if is_one and self.isfile(path1):
            if self.isdir(path2) or str(path2).endswith("/"):
                path2 = f"{str(path2).rstrip('/')}/{os.path.basename(self._strip_protocol(path1))}"
            if self._canonical(path1) == self._canonical(path2):
                return
            if can_move:
                _files.move(self._url(path1), self._url(path2), **self._options)
            else:
                self.cp_file(path1, path2)
                self.rm_file(path1)
            return
        if is_one and self.isdir(path1):
            source = self._canonical(path1)
            if not recursive or f"{self._canonical(path2)}/".startswith(f"{source}/"):
                raise InvalidError(
                    f"{source} is a folder; move it with recursive=True, and not into itself"
                )
            target = self._strip_protocol(path2)
            if not str(path1).endswith("/") and (str(path2).endswith("/") or self.isdir(path2)):
                target = f"{target.rstrip('/')}/{os.path.basename(self._strip_protocol(path1))}"
            # fsspec merges two trees and overwrites, which the library's move refuses.
            if can_move and maxdepth is None and not self.exists(target):
                _files.move(self._url(path1), self._url(target), **self._options)
                return
        super().mv(path1, path2, recursive, maxdepth, **keywords)

    def _canonical(self, path: Any) -> str:
        return resolve(self._url(path), session=self._options.get("session"))

    def rm_file(self, path: Any) -> None:
        _files.remove(self._url(path), **self._options)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """A whole folder goes in one commit. A name that exists is never taken for a pattern."""
        for name in path if isinstance(path, list) else [path]:
            if maxdepth is None and (not has_magic(str(name)) or self.exists(name)):
                _files.remove(self._url(name), recursive=recursive, **self._options)
                continue
            for each in reversed(self.expand_path(name, recursive=recursive, maxdepth=maxdepth)):
                if recursive and self.isdir(each):
                    self.rmdir(each)
                else:
                    self.rm_file(each)


def _read_range(file: Any, start: int | None, end: int | None) -> bytes:
    """The bounds are those of a slice. A file that is being decompressed has no `size`."""
    if (start or 0) < 0 or (end or 0) < 0:
        start, end, _ = slice(start, end).indices(file.size)
    if start or file.tell():
        file.seek(start or 0)
    return cast(bytes, file.read(-1 if end is None else max(0, end - (start or 0))))


def _attempt(on_error: str, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        if on_error != "return":
            raise
        return error


def _tell(callback: Any, also: Callable[[Progress], object] | None, progress: Progress) -> None:
    callback.set_size(progress.total_bytes)
    callback.absolute_update(progress.done_bytes)
    if also:
        also(progress)


def _ignore_only_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


_fsspec_caches.adapt(FileSystem)


# The entry points in pyproject.toml name one class for each scheme in store/schemes.h.
class LocalFileSystem(FileSystem):
    protocol = "copyhold+file"


class HdfsFileSystem(FileSystem):
    protocol = "copyhold+hdfs"


class WebHdfsFileSystem(FileSystem):
    protocol = "copyhold+webhdfs"


class SecureWebHdfsFileSystem(FileSystem):
    protocol = "copyhold+swebhdfs"


class SftpFileSystem(FileSystem):
    protocol = "copyhold+sftp"


class S3FileSystem(FileSystem):
    protocol = "copyhold+s3"
