"""Series of numbered versions: publishing, pinning, fetching, switching and dropping."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import _convert, _library
from ._call import Call
from ._convert import Duration, PathLike, Paths
from ._jobs import Job
from ._leases import Lease
from ._library import lib
from ._options import Options, StoreCall
from ._records import File
from ._reports import report
from ._session import Session, default_session, resolve

if TYPE_CHECKING:
    from typing_extensions import Unpack


def version_number(version: int | None, default: int = _library.CURRENT) -> int:
    return _convert.number(version, "the version", 63, default)


def version_options(
    call: StoreCall,
    *,
    job: Job | None = None,
    pointer: str | None = None,
    keep: int | None = None,
    ranks: int | None = None,
    expected: Paths = (),
) -> Any:
    names = _convert.paths(expected)
    return _library.VersionOptions(
        files=ctypes.pointer(call.options()),
        job=call.use(job) if job else None,
        pointer=_convert.optional_text(pointer),
        keep=_convert.number(keep, "keep", 32),
        ranks=_convert.number(ranks, "ranks", 32),
        expected=names,
        expected_count=len(names),
    )


def publish(
    series: PathLike,
    version: int,
    sources: Paths = (),
    *,
    job: Job | None = None,
    pointer: str | None = None,
    keep: int | None = None,
    expected: Paths = (),
    **options: Unpack[Options],
) -> list[File]:
    """Puts each source at `series`/v<version>/<its name>, and makes the version current.

    With a `job`, every rank calls this, with its own sources or none, and it returns when all have.
    The switch is refused without the `expected` files, named relative to the series. Afterwards
    only the newest `keep` versions stay.
    """
    array = _convert.paths(sources)
    with StoreCall(options, job) as call:
        struct = version_options(call, job=job, pointer=pointer, keep=keep, expected=expected)
        path, number = _convert.path(series), version_number(version)
        call.ask(lib.copyhold_publish, path, number, array, len(array), struct)
    return call.files


def switch(
    series: PathLike,
    version: int,
    *,
    if_current: int | None = None,
    pointer: str | None = None,
    keep: int | None = None,
    **options: Unpack[Options],
) -> None:
    """Rolls back or forward to a published version. ConflictError if `if_current` is not."""
    with StoreCall(options) as call:
        numbers = version_number(version), version_number(if_current, _library.ANY_VERSION)
        struct = version_options(call, pointer=pointer, keep=keep)
        call.ask(lib.copyhold_switch, _convert.path(series), *numbers, struct)


def current(
    series: PathLike, *, timeout: Duration | None = None, session: Session | None = None
) -> int:
    """AbsentError if no version has been published."""
    version = ctypes.c_int64()
    with Call(timeout) as call:
        pointer = call.use(session or default_session())
        call.run(lib.copyhold_current, pointer, _convert.path(series), version, call.wait)
    return version.value


def versions(
    series: PathLike, *, timeout: Duration | None = None, session: Session | None = None
) -> list[dict[str, Any]]:
    """The server's record of each version, drafts too, as `copyhold versions --json` gives it."""
    key = resolve(series, session=session)
    found = report("series", path=series, timeout=timeout, session=session)["series"]
    return next((entry["versions"] for entry in found if entry["path"] == key), [])


class Pin(Lease):
    """Keeps a version from being dropped."""

    version: int


def pin(
    series: PathLike,
    version: int | None = None,
    *,
    timeout: Duration | None = None,
    session: Session | None = None,
) -> Pin:
    """Resolves a version, by default the current one, and pins it, in one step."""
    held = Pin(session or default_session())
    with held._opening() as pointer, Call(timeout) as call:
        path, number = _convert.path(series), version_number(version)
        call.run(lib.copyhold_pin, call.use(held.session), path, number, call.wait, pointer)
        held.token = lib.copyhold_lease_token(pointer)
        held.version = lib.copyhold_pin_version(pointer)
    return held


def fetch(
    series: PathLike, destination: PathLike, version: int | None = None, **options: Unpack[Options]
) -> int:
    """Makes a verified local copy of a version, without the "v<N>/", and returns its number."""
    fetched = ctypes.c_int64()
    with StoreCall(options) as call:
        arguments = _convert.path(series), version_number(version), _convert.path(destination)
        call.ask(lib.copyhold_fetch, *arguments, fetched, call.options())
    return fetched.value


def gc(path: PathLike, *, keep: int | None = None, **options: Unpack[Options]) -> dict[str, Any]:
    """Finishes interrupted writes, and drops litter, abandoned drafts and versions beyond `keep`.

    In the result, "dropped" and "deferred" list versions, and "repaired" and "swept" count.
    """
    text = ctypes.c_void_p()
    with StoreCall(options) as call:
        call.ask(lib.copyhold_gc, _convert.path(path), version_options(call, keep=keep), text)
    return dict(json.loads(_library.take_text(text)))


def watch(
    series: PathLike, *, timeout: Duration | None = None, session: Session | None = None
) -> Iterator[int]:
    """Yields the current version, if there is one, and then each switch.

    TimedOutError if none comes within `timeout`; math.inf waits for ever.
    """
    cursor, version = ctypes.c_uint64(), ctypes.c_int64()
    while True:
        with Call(timeout) as call:
            pointer = call.use(session or default_session())
            call.run(lib.copyhold_watch, pointer, _convert.path(series), cursor, version, call.wait)
        yield version.value
