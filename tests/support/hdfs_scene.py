"""A folder on a real cluster with two files in it: one written bare, and one through Copyhold."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Any

from support.cluster import Background, Copyhold
from support.hdfs import Hdfs

# For a command that is meant to fail at its deadline.
BRIEFLY = ("--wait", "500ms")
INCOMPLETE, ABSENT, UNREACHABLE, TIMED_OUT = 65, 66, 69, 75


class Scene:
    def __init__(self, hdfs: Hdfs, folder: str, copyhold: Copyhold, source: Path) -> None:
        self.hdfs = hdfs
        self.folder = folder
        self.copyhold = copyhold
        self.source = source
        self.content = source.read_bytes()
        self.bare = f"{folder}/bare"
        self.guarded = f"{folder}/guarded"
        self.url = hdfs.hdfs_url(self.guarded)
        self.copy = source.with_name("copy")  # Where a reader puts what it gets.
        copyhold.env |= hdfs.env

    def put(self, *words: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """`words` are options, or "--" and a copy command."""
        return self.copyhold("put", self.source, self.url, *words, **options)

    def start_put(self, *words: object, **options: Any) -> Background:
        return self.copyhold.start("put", self.source, self.url, *words, **options)

    def put_earlier(self) -> bytes:
        """Commits other bytes to the guarded name, and returns them."""
        earlier = self.source.with_name("earlier")
        earlier.write_bytes(b"the checkpoint before")
        self.copyhold("put", earlier, self.url)
        return earlier.read_bytes()

    def get(self, url: str | None = None) -> bytes:
        self.copyhold("get", url or self.url, self.copy)
        return self.copy.read_bytes()

    def refused_get(self, code: int, *words: object, url: str | None = None) -> str:
        """Sees that a reader gets no byte, and returns what it is told."""
        self.copy.unlink(missing_ok=True)
        result = self.copyhold("get", *BRIEFLY, *words, url or self.url, self.copy, code=code)
        assert not self.copy.exists()
        return result.stderr

    def refused_put(self, *words: object) -> str:
        """Sees that the proof fails and publishes nothing, and returns the complaint."""
        result = self.put(*BRIEFLY, *words, code=INCOMPLETE)
        assert not self.hdfs.exists(self.guarded)
        self.refused_get(ABSENT)
        return result.stderr

    def staged(self) -> dict[str, int]:
        """The paths and sizes of the files in staging folders."""
        found = {}
        pending = [f"{self.folder}/{n}" for n in self.hdfs.list(self.folder) if n.startswith(".")]
        for folder in pending:
            for entry in self.hdfs.rest("GET", folder, "LISTSTATUS")["FileStatuses"]["FileStatus"]:
                path = f"{folder}/{entry['pathSuffix']}"
                if entry["type"] == "FILE":
                    found[path] = entry["length"]
                else:
                    pending.append(path)
        return found
