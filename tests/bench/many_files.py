"""Publishes, fetches and drops versions of many small files, and prints time and peak memory.

make bench-files ARGS="COUNT..." picks the sizes. The files go under $TMPDIR.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.cluster import Copyhold, Server

FILE_BYTES = 1024
FILES_IN_A_FOLDER = 1000


def measure(copyhold, what, count, *words):
    # By way of a small process, because a child's peak memory starts at that of its parent.
    with tempfile.NamedTemporaryFile("r") as peak:
        timer = ["/usr/bin/time", "-f", "%M", "-o", peak.name]
        started = time.monotonic()
        command = timer + copyhold.command(words, None)
        subprocess.run(command, env=copyhold.env, check=True, capture_output=True)
        seconds = time.monotonic() - started
        mebibytes = int(peak.read()) / 1024
    each = seconds / count * 1e6
    print(f"{what:8} {count:8} {seconds:9.2f} {each:10.0f} {mebibytes:9.1f}", flush=True)


def run(count, scratch):
    source, series = scratch / "checkpoint", scratch / "run"
    for number in range(count):
        folder = source / str(number // FILES_IN_A_FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"tensor-{number}.bin").write_bytes(os.urandom(FILE_BYTES))
    os.sync()

    with Server(scratch / "state") as server:
        copyhold = Copyhold(server.connect, scratch)
        measure(copyhold, "publish", count, "publish", series, source, "--version", 1)
        measure(copyhold, "fetch", count, "fetch", series, scratch / "fetched")
        subprocess.run(["diff", "-r", source, scratch / "fetched/checkpoint"], check=True)
        copyhold("publish", series, source / "0/tensor-0.bin", "--version", 2)
        measure(copyhold, "gc", count, "gc", series, "--keep", 1)


def main():
    print(f"{'':8} {'files':>8} {'seconds':>9} {'us a file':>10} {'peak MiB':>9}")
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as scratch:
            run(count, Path(scratch))


if __name__ == "__main__":
    main()
