"""Seconds to put and get 1 GiB, and 1,000 files of 4 KiB, on S3, beside rclone and s5cmd.

The goal for 1 GiB is 0.9 of the fastest. S3_SERVERS picks the servers.
"""

import itertools
import os
import shutil
import statistics
import subprocess
from functools import partial
from pathlib import Path

from support import s3_servers
from support.s3 import S3Proxy

from bench.peers import Peers
from bench.samples import ROUNDS, Samples
from bench.uploads import COPYHOLD, random_file, scaled, seconds_to_run

PEERS = Path(os.environ["COPYHOLD_S3_PEERS"]) / "bin"
FILES = scaled(1000)
TOOLS = ["copyhold", "rclone", "s5cmd"]


def command(tool, way, local, is_tree, endpoint):
    """Each has its own defaults. The store's copy is named for the tool."""
    key = f"{s3_servers.BUCKET}/{tool}-{'tree' if is_tree else 'file'}"
    if tool == "copyhold":
        words, ends = [COPYHOLD, way], [local, f"s3://{key}"]
    elif tool == "rclone":
        words = [PEERS / tool, "--config=", "--s3-provider=Other", "--s3-env-auth", "copyto", "-I"]
        words += [f"--s3-endpoint={endpoint}", "--s3-no-check-bucket", "--quiet"]
        ends = [local, f":s3:{key}"]
    else:
        words = [PEERS / tool, f"--endpoint-url={endpoint}", "--log=error", "cp"]
        inside = "/" * is_tree
        ends = [f"{local}{inside}", f"s3://{key}{inside}{'*' * (is_tree and way == 'get')}"]
    named = f"AWS_ENDPOINT_URL={endpoint}", "COPYHOLD_S3_NAME=bench", "AWS_REGION=us-east-1"
    return ["env", *named, *words, *(ends if way == "put" else ends[::-1])]


def seconds(tool, way, source, endpoint=None):
    local = source if way == "put" else source.with_name("copy")
    os.sync()
    took = seconds_to_run(*command(tool, way, local, source.is_dir(), endpoint or server.url))
    if way == "get":
        subprocess.run(["diff", "-r", source, local], check=True)
        (shutil.rmtree if local.is_dir() else os.remove)(local)
    server.collect_garbage()
    return took


def measure(name, source):
    for way in ("put", "get"):
        turns = {f"{name}.{way}_s.{tool}": partial(seconds, tool, way, source) for tool in TOOLS}
        samples.interleave(turns, rounds=min(ROUNDS, 5))
        peers = (samples[f"{name}.{way}_s.{tool}"] for tool in TOOLS[1:])
        samples[f"{name}.{way}_s.fastest_peer"] = min(peers, key=statistics.median)


def count_requests(name, source):
    for tool, way in itertools.product(TOOLS, ("put", "get")):
        with S3Proxy(server) as proxy:
            seconds(tool, way, source, proxy.url)
        samples.add(f"{name}.{way}_requests_a_file.{tool}", len(proxy.seen) / FILES)


samples = Samples()
s3_servers.seal_off()
with Peers() as peers:
    os.environ["COPYHOLD_CONNECT"] = str(peers.copyhold("tls").server.connect)
    large = random_file(peers.folder() / "large", scaled(1024))
    (tree := peers.folder() / "tree").mkdir()
    for number in range(FILES):
        (tree / f"tensor-{number}.bin").write_bytes(os.urandom(4096))
    for kind in os.environ.get("S3_SERVERS", "seaweedfs ceph").split():
        with s3_servers.SERVERS[kind](peers.folder()) as server:
            os.environ.update(server.env)
            measure(f"{kind}.1gib", large)
            measure(f"{kind}.1000", tree)
            count_requests(f"{kind}.1000", tree)
samples.print()
