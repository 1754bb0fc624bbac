"""What the server knows: who holds, who waits, and for what."""

from __future__ import annotations

import ctypes
import json
from typing import Any

from . import _convert, _library
from ._call import Call
from ._convert import Duration, PathLike
from ._session import Session, default_session


def report(
    topic: str,
    *,
    path: PathLike | None = None,
    job: str | None = None,
    user: str | None = None,
    host: str | None = None,
    limit: int | None = None,
    timeout: Duration | None = None,
    session: Session | None = None,
) -> dict[str, Any]:
    """As `--json` prints "status", "leases", "why", "jobs", "series", "history" or "users"."""
    text = ctypes.c_void_p()
    with Call(timeout) as call:
        query = _library.Query(
            path=_convert.optional_path(path),
            job=_convert.optional_text(job),
            user=_convert.optional_text(user),
            host=_convert.optional_text(host),
            limit=_convert.number(limit, "the limit", 32),
            wait=call.wait,
        )
        pointer = call.use(session or default_session())
        call.run(_library.lib.copyhold_report, pointer, _convert.text(topic), query, text)
    return dict(json.loads(_library.take_text(text)))
