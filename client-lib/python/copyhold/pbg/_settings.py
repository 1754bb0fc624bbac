"""What a user may set, and the session that the storages share.

PBG gives a storage only its URL, and its child processes never import the config file, so the
settings are variables. They are read when needed: a config file may put them in os.environ.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import tempfile

from .. import _convert
from .._records import State
from .._session import Session
from ..errors import ConfigError, InvalidError

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}

_session: Session | None = None


def _read(name: str, default: str, pattern: str, example: str) -> re.Match[str]:
    text = os.environ.get(name) or default
    if match := re.fullmatch(pattern, text):
        return match
    raise ConfigError(f"${name} is {text!r}; give {example}")


def _duration(name: str) -> str | None:
    text = os.environ.get(name) or None
    try:
        _convert.milliseconds(text, name)
    except InvalidError as error:
        raise ConfigError(f"${name}: {error}") from None
    return text


def cache_bytes() -> int:
    default = str(_default_cache_bytes())
    size = _read("COPYHOLD_PBG_CACHE", default, r"([0-9]+)([KMGT]?)", "a size such as 500M or 20G")
    return int(size[1]) * _UNITS[size[2]]


@functools.cache
def _default_cache_bytes() -> int:
    return min(10 * _UNITS["G"], shutil.disk_usage(tempfile.gettempdir()).free // 2)


def keep() -> int:
    return int(_read("COPYHOLD_PBG_KEEP", "1", r"[0-9]{1,9}", "a number of versions, or 0")[0])


def session() -> Session:
    global _session
    if _session is None or _session.state is State.ENDED:
        _session = Session(
            ttl=_duration("COPYHOLD_PBG_TTL"), timeout=_duration("COPYHOLD_PBG_WAIT")
        )
    return _session
