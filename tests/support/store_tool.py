"""Calls a store driver directly, through tests/e2e/programs/store_tool.c.

with StoreTool("file") as tool:
    tool.make_folders("/tmp/a", "/tmp/b")
"""

from __future__ import annotations

import functools
import json
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("COPYHOLD_BUILD", Path(__file__).parents[2] / "build"))


class StoreError(Exception):
    """A call failed. Its text starts with the name of the status, as in "denied: ..."."""


class StoreTool:
    """Each call of store.h is a method, which takes the items of a batch and returns theirs."""

    def __init__(
        self,
        scheme: str,
        authority: str = "",
        *,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        program: str = "store_tool",
        wait_ms: int = 60_000,
        **settings: object,
    ) -> None:
        self.settings = {"scheme": scheme, "authority": authority, "wait_ms": wait_ms, **settings}
        self.moved = 0  # Bytes of progress that the last call reported.
        self.notices: list[str] = []  # Likewise.
        self.process = subprocess.Popen(
            [*prefix, BUILD / "tests" / program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(env or {})},
        )

    def __enter__(self) -> StoreTool:
        try:
            self._exchange(self.settings)
        except StoreError:
            self.__exit__()
            raise
        return self

    def __exit__(self, failure: object = None, *_: object) -> None:
        if failure:
            self.process.kill()
        self.process.communicate()
        assert failure or self.process.returncode == 0, "store_tool crashed or leaked"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._call, name)

    def _call(self, name: str, *items: object, **options: object) -> Any:
        return self._exchange({"call": name, "items": items, **options})

    def _exchange(self, request: Mapping[str, object]) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps(request, default=os.fspath).encode())
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"store_tool ended with status {self.process.wait()}"
        reply = json.loads(line)
        self.moved, self.notices = reply["moved"], reply["notices"]
        if reply["status"] != "ok":
            raise StoreError(f"{reply['status']}: {reply['message']}")
        return reply["items"]
