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
from typing import Union

from ._library import check, lib
from .errors import InvalidError

PathLike = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
Paths = Union[PathLike, Iterable[PathLike]]
Duration = Union[float, timedelta, str]  # Seconds, or text such as "500ms" or "5m".
Bytes = Union[bytes, bytearray, memoryview]

_PREFIX = re.compile(r"copyhold\+(?=[a-z]+://)")
_SQUEEZED_URL = re.compile(r"(copyhold\+)?(hdfs|s?webhdfs|sftp|file):/")
_FOREVER_MS = 2**53


def text(value: str) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise InvalidError(f"{value!r} has a NUL in it")
    return encoded


def optional_text(value: str | None) -> bytes | None:
    return None if value is None else text(value)


def plain_url(value: PathLike) -> str:
    """A path or URL as text, without the "copyhold+" by which frameworks know to hand it to us."""
    name = os.fsdecode(value)
    if isinstance(value, PurePath) and _SQUEEZED_URL.match(name):
        raise InvalidError(f'pathlib has dropped a "/" from the URL {name!r}; give URLs as str')
    return name.removeprefix("copyhold+") if _PREFIX.match(name) else name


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
