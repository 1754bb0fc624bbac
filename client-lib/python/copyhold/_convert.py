"""Turns arguments into C values. Left alone, ctypes cuts text at a NUL and wraps numbers round."""

from __future__ import annotations

import ctypes
import math
import operator
import os
import re
from collections.abc import Iterable
from datetime import timedelta
from pathlib import PurePath
from typing import NamedTuple, Union

from ._library import SCHEMES, check, lib
from .errors import InvalidError

PathLike = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
Paths = Union[PathLike, Iterable[PathLike]]
Duration = Union[float, timedelta, str]  # Seconds, or text such as "500ms" or "5m".
Bytes = Union[bytes, bytearray, memoryview]

_OUR_SCHEMES = "|".join(SCHEMES)
_REMOTE_SCHEMES = "|".join(name for name in SCHEMES if name != "file")
_HDFS_SCHEMES = "|".join(name for name in SCHEMES if name.endswith("hdfs"))
_OTHER_SCHEMES = "abfss?|dbfs|gs|https?|maprfs|ofs|s3[an]|viewfs|wasbs?"
_SCHEMES = f"{_OUR_SCHEMES}|{_OTHER_SCHEMES}"
_PREFIX = re.compile(r"copyhold\+(?=[a-z0-9]+:)", re.IGNORECASE)
# As the library reads it. Hadoop prints "hdfs:/a" with one slash, so that is a URL too.
_URL = re.compile(rf"([^:/]+)://([^/]*)(.*)|({_SCHEMES}):(/.*)", re.IGNORECASE | re.DOTALL)
# "hdfs:a", and "hdfs:/host:8020/a", which is what is left of a URL that went through pathlib.
_BROKEN_URL = re.compile(
    rf"({_REMOTE_SCHEMES}):(?!/)|({_HDFS_SCHEMES}):/[^/:]+:[0-9]+(/|$)|s3:/(?!/)", re.IGNORECASE
)
_FOREVER_MS = 2**53


def text(value: str) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise InvalidError(f"{value!r} has a NUL in it")
    return encoded


def optional_text(value: str | None) -> bytes | None:
    return None if value is None else text(value)


class Url(NamedTuple):
    scheme: str  # In lower case.
    authority: str
    path: str


def split_url(name: str) -> Url | None:
    """The parts of what plain_url() returned. None for a local path, even with "://" further on."""
    if not (match := _URL.fullmatch(name)):
        return None
    return Url((match[1] or match[4]).lower(), match[2] or "", match[3] or match[5] or "")


def local_name(name: str) -> str | None:
    """The local path that a path or a file URL stands for. None for any other URL."""
    url = split_url(name)
    if url is None:
        return name
    is_local = url.scheme == "file" and url.authority.lower() in ("", "localhost")
    return url.path if is_local else None


def is_on_s3(name: str) -> bool:
    url = split_url(name)
    return url is not None and url.scheme == "s3"


def anchored(name: str) -> str:
    """The same file, whatever the working directory becomes."""
    is_relative = name and not name.startswith("/") and split_url(name) is None
    return os.path.join(os.getcwd(), name) if is_relative else name


def plain_url(value: PathLike) -> str:
    """A path or URL as text, without the "copyhold+" by which frameworks know to hand it to us."""
    whole = os.fsdecode(value)
    prefix = _PREFIX.match(whole)
    name = whole[prefix.end() :] if prefix else whole
    if isinstance(value, PurePath) and (prefix or split_url(name)):
        raise InvalidError(f'pathlib has dropped a "/" from the URL {whole!r}; give URLs as str')
    if _BROKEN_URL.match(name) or (prefix and not split_url(name)):
        raise InvalidError(
            f"{whole!r} is not a whole URL; write one such as hdfs:///path or hdfs://host/path, "
            'or put "./" before a local name'
        )
    return name


def path(value: PathLike) -> bytes:
    return text(plain_url(value))


def optional_path(value: PathLike | None) -> bytes | None:
    return None if value is None else path(value)


def paths(values: Paths) -> ctypes.Array[ctypes.c_char_p]:
    several = [values] if isinstance(values, (str, bytes, os.PathLike)) else list(values)
    return (ctypes.c_char_p * len(several))(*map(path, several))


def number(value: int | None, what: str, bits: int, default: int = 0) -> int:
    if value is None:
        return default
    if not 0 <= operator.index(value) < 2**bits:
        raise InvalidError(f"{what} is {value}; it must be from 0 to {2**bits - 1}")
    return operator.index(value)


def milliseconds(value: Duration | None, what: str, default: int = 0) -> int:
    if value is None:
        return default
    if isinstance(value, str):
        parsed = ctypes.c_int64()
        check(lib.copyhold_parse_duration(text(value), parsed))
        return parsed.value
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not seconds >= 0:
        raise InvalidError(f"{what} is {value}; it must be 0 or more seconds")
    return math.ceil(min(seconds * 1000, _FOREVER_MS))


def frozen(data: Bytes) -> bytes:
    """bytes(data), except that a number is refused, not taken for a length."""
    return data if isinstance(data, bytes) else memoryview(data).tobytes()


def copy_out(address: int | None, count: int) -> bytes:
    """ctypes.string_at(), which stops at 2 GiB."""
    return (ctypes.c_char * count).from_address(address).raw if address else b""


def refuse_url(folder: PathLike, what: str, advice: str) -> str:
    """For a folder that a framework writes with plain system calls. Given a URL, it would make a
    local folder named after the scheme, and report success."""
    name = os.fsdecode(folder)
    if name.startswith("copyhold+") or split_url(name):
        raise InvalidError(f"{what} must be a local folder, and not {name}; {advice}")
    return name
