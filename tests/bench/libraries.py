"""Cycles a second through the public C API and through Python, over TLS."""

import json
import os
import subprocess
import time
from functools import partial

from support.cluster import BUILD

import copyhold
from bench.peers import Peers
from bench.samples import Samples


def through_c(threads):
    return json.loads(subprocess.check_output([BUILD / "bench" / "api", str(threads), "1"]))


def through_python():
    took_us = []
    with copyhold.Session() as session:
        start = time.perf_counter()
        while (began := time.perf_counter()) < start + 1:
            with copyhold.lease("hdfs:///python/shard", session=session):
                pass
            took_us.append((time.perf_counter() - began) * 1e6)
    took_us.sort()
    count = len(took_us)
    return {
        "per_second": count / (began - start),
        "p50_us": took_us[count // 2],
        "p99_us": took_us[count * 99 // 100],
    }


with Peers() as peers:
    os.environ["COPYHOLD_CONNECT"] = str(peers.copyhold("tls").server.connect)
    samples = Samples()
    samples.interleave(
        {
            "cycles_1.c_api": partial(through_c, 1),
            "cycles_64.c_api": partial(through_c, 64),
            "cycles_1.python": through_python,
        }
    )
samples.print()
