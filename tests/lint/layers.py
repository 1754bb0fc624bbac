"""Checks that the C source keeps its layout. `make lint` runs it on the repository's root."""

from __future__ import annotations

import collections
import graphlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path


def beneath(parent: str, names: str) -> list[str]:
    return [f"{parent}/{name}" for name in names.split()]


SHARED = ["proto/common", "proto"]

# Each program's folders, from the bottom up. A file may include from its own folder and from those
# before it. The public header, <copyhold.h>, is the command's only way to the library.
STACKS = [
    [
        *SHARED,
        *beneath("server", "base core net http ledger ledger/sqlite ledger/zookeeper"),
        *beneath("server", "config failover state_dir admin runtime"),
        "server",
    ],
    [
        *SHARED,
        *beneath("client-lib", "include store"),
        *beneath("client-lib/store", "http posix sftp hadoop webhdfs hdfs s3"),
        *beneath("client-lib/src", "base launcher session lease location job admin guard series"),
    ],
    [
        *SHARED,
        *beneath("client-lib/cli", "base supervise reports exec commands"),
        "client-lib/cli",
    ],
]

# The core does no I/O, so that the simulator can drive it, wherever it stands in the order.
ONLY = {"server/core": [*SHARED, "server/base"]}

MAY_BE_LOOSE = {"server": ["main.c"], "client-lib": [], "client-lib/src": []}

Sources = Mapping[Path, str]
Stacks = Sequence[Sequence[str]]


def includes_of(text: str) -> list[Path]:
    """Our own headers are in quotes, by their path from the root. The rest are generated."""
    return [Path(name) for name in re.findall(r'^#\s*include "(.*/.*)"', text, re.MULTILINE)]


def wrong_includes(sources: Sources, stacks: Stacks) -> Iterator[str]:
    for path, text in sources.items():
        folder = str(path.parent)
        stack = next((stack for stack in stacks if folder in stack), None)
        if stack is None:
            yield f"{path}: {folder} is in no layer; give it its place in tests/lint/layers.py"
            continue
        allowed = [folder, *ONLY.get(folder, stack[: stack.index(folder)])]
        for header in includes_of(text):
            if str(header.parent) not in allowed:
                yield f"{path}: includes {header}, which is not in a layer beneath {folder}"


def header_cycles(sources: Sources) -> Iterator[str]:
    graph = {path: includes_of(text) for path, text in sources.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"headers include each other: {', '.join(map(str, error.args[1]))}"


def loose_files(sources: Sources) -> Iterator[str]:
    for path in sources:
        if path.name not in MAY_BE_LOOSE.get(str(path.parent), [path.name]):
            yield f"{path}: put it in the folder of its layer"


def repeated_tags(sources: Sources) -> Iterator[str]:
    """A tag that names two things misleads a reader, and a debugger."""
    places = collections.defaultdict(list)
    for path, text in sources.items():
        for tag in re.findall(r"\b(?:struct|union|enum) (\w+) \{", text):
            places[tag].append(str(path))
    for tag, paths in places.items():
        if len(paths) > 1:
            yield f"the tag {tag} is defined more than once: {', '.join(paths)}"


def unexplained_modules(sources: Sources) -> Iterator[str]:
    for path, text in sources.items():
        has_header = path.suffix == ".c" and path.with_suffix(".h") in sources
        if not has_header and not text.startswith("/*"):
            yield f"{path}: open it with a comment that says what it is for"


def faults(sources: Sources, stacks: Stacks = STACKS) -> list[str]:
    checks = header_cycles, loose_files, repeated_tags, unexplained_modules
    return [*wrong_includes(sources, stacks), *(f for check in checks for f in check(sources))]


def read_sources(root: Path) -> Sources:
    found = (
        path for top in ("proto", "server", "client-lib") for path in root.glob(f"{top}/**/*.[ch]")
    )
    return {path.relative_to(root): path.read_text() for path in sorted(found)}


if __name__ == "__main__":
    sys.exit("\n".join(faults(read_sources(Path.cwd()))) or None)
