"""Seconds for a guarded put of 1 GiB to a real HDFS, and the command's memory on a 4 GiB file."""

import os
import subprocess
from functools import partial

from support.hdfs import Hdfs

from bench.peers import Peers
from bench.samples import Samples
from bench.uploads import COPYHOLD, MIB, random_file, seconds_to_upload


def peak_mib(folder, *words):
    """GNU time is small. A child of Python would count the memory that it was forked with."""
    report = folder / "peak"
    command = ["time", "-f", "%M", "-o", report, COPYHOLD, *words]
    subprocess.run(command, check=True, capture_output=True)
    return int(report.read_text()) / 1024


with Peers() as peers, Hdfs({"dfs.blocksize": str(128 * MIB)}) as hdfs:
    os.environ.update(hdfs.env, COPYHOLD_CONNECT=str(peers.copyhold("tls").server.connect))
    hdfs.mkdir("/bench")
    folder, url = peers.folder(), hdfs.hdfs_url("/bench/file")
    large = random_file(folder / "large", 1024)
    create = hdfs.target("/bench/file", "CREATE", createflag="create,sync_block")
    curl = ["curl", "-fsSL", "-T", large, f"http://{hdfs.web_addresses[0]}{create}"]
    upload = partial(seconds_to_upload, hdfs)

    samples = Samples()
    samples.interleave(
        {
            "put_1gib_s.copyhold": partial(upload, large, COPYHOLD, "put", large, url),
            "put_1gib_s.curl": partial(upload, large, *curl),
        },
        rounds=5,
    )
    huge = random_file(large, 4096)
    samples.add("peak_4gib_mib.put", peak_mib(folder, "put", huge, url))
    huge.unlink()
    samples.add("peak_4gib_mib.get", peak_mib(folder, "get", url, huge))
samples.print()
