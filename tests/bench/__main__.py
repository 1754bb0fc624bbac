"""Runs the parts that are named, or all, and brings their figures in build/bench.json up to date.

Each part is a program that prints the samples of its figures as one JSON object.
"""

import itertools
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from statistics import median

from support.cluster import BUILD

from bench.plot import draw

OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
PARTS = ["libraries", "leases", "barriers", "footprint", "scaling", "expiry", "small_put"]
PARTS += ["transfers", "streams", "partial_reads", "namenode", "throttled", "small_files"]
PARTS += ["checkpoints", "spark", "progress", "pbg_speed", "failover", "s3"]
WITH_TORCH = ["partial_reads", "checkpoints"]
ON_REQUEST = ["churn", "release"]

# The part, the figure that is divided, and the figure that divides it.
RATIOS = {
    "cycles_1_library_vs_redis_tls": ("libraries", "cycles_1.c_api", "cycles_1.redis_tls"),
    "cycles_64_library_vs_redis_tls": ("libraries", "cycles_64.c_api", "cycles_64.redis_tls"),
    "cycles_64_vs_redis_tls": ("leases", "cycles_64.copyhold_tls", "cycles_64.redis_durable_tls"),
    "cycles_1_vs_redis_durable": ("leases", "cycles_1.copyhold", "cycles_1.redis_durable"),
    "cycles_64_vs_redis_durable": ("leases", "cycles_64.copyhold", "cycles_64.redis_durable"),
    "cycles_64_vs_redis_volatile": ("leases", "cycles_64.copyhold", "cycles_64.redis_volatile"),
    "cycles_64_vs_zookeeper": ("leases", "cycles_64.copyhold", "cycles_64.zookeeper"),
    "cycles_64_vs_etcd": ("leases", "cycles_64.copyhold", "cycles_64.etcd"),
    "cycles_64_vs_limit": ("leases", "cycles_64.copyhold", "cycles_64.limit"),
    "handoffs_vs_zookeeper": ("leases", "handoffs.copyhold", "handoffs.zookeeper"),
    "barrier_512_vs_tcpstore": ("barriers", "barrier_512.copyhold", "barrier_512.tcpstore"),
    "barrier_4096_vs_tcpstore": ("barriers", "barrier_4096.copyhold", "barrier_4096.tcpstore"),
    "barrier_4096_tls_vs_tcpstore": (
        "barriers",
        "barrier_4096.copyhold_tls",
        "barrier_4096.tcpstore",
    ),
    "memory_100k_vs_redis": ("footprint", "memory_100k_mib.redis", "memory_100k_mib.copyhold"),
    "restart_100k_vs_redis": ("footprint", "restart_100k_ms.redis", "restart_100k_ms.copyhold"),
    "put_1gib_vs_curl": ("transfers", "put_1gib_s.curl", "put_1gib_s.copyhold"),
    "put_10mib_vs_hadoop_fs": ("small_put", "put_10mib_s.hadoop_fs", "put_10mib_s.copyhold"),
    "stream_in_vs_curl": ("streams", "stream_in_s.curl", "stream_in_s.copyhold"),
    "stream_out_vs_curl": ("streams", "stream_out_s.curl", "stream_out_s.copyhold"),
    "throttled_put_vs_curl": ("throttled", "put_mib_s.copyhold", "put_mib_s.curl"),
    "throttled_get_vs_curl": ("throttled", "get_mib_s.copyhold", "get_mib_s.curl"),
    "put_10k_vs_hadoop_fs": ("small_files", "put_10k_s.hadoop_fs", "put_10k_s.copyhold"),
    "get_10k_vs_hadoop_fs": ("small_files", "get_10k_s.hadoop_fs", "get_10k_s.copyhold"),
    "pause_vs_async_save": ("checkpoints", "pause_s.torch", "pause_s.copyhold"),
    "restore_vs_dcp_load": ("checkpoints", "restore_s.torch", "restore_s.copyhold"),
    "spark_job_vs_own_committer": ("spark", "job_s.spark", "job_s.copyhold"),
    "cycles_beside_4096_ranks": ("progress", "cycles_64.4096_ranks", "cycles_64.no_ranks"),
    "pbg_vs_file_storage": ("pbg_speed", "edges.copyhold", "edges.file"),
    "ha_cycles_64_vs_zookeeper": ("failover", "cycles_64.copyhold", "cycles_64.zookeeper"),
    "ha_cycles_64_vs_etcd": ("failover", "cycles_64.copyhold", "cycles_64.etcd"),
}
LABELS = {
    "cycles_1_library_vs_redis_tls": "Library, TLS, 1 session, against durable Redis",
    "cycles_64_library_vs_redis_tls": "… 64 sessions",
    "cycles_64_vs_redis_tls": "Server alone, TLS, 64 clients, against durable Redis",
    "cycles_1_vs_redis_durable": "… no TLS, 1 client",
    "cycles_64_vs_redis_durable": "… no TLS, 64 clients",
    "cycles_64_vs_redis_volatile": "… against Redis with no persistence",
    "cycles_64_vs_zookeeper": "… against ZooKeeper",
    "cycles_64_vs_etcd": "… against etcd",
    "cycles_64_vs_limit": "… against a bare echo server",
    "handoffs_vs_zookeeper": "Handoffs, no TLS, against ZooKeeper",
    "barrier_512_vs_tcpstore": "A barrier of 512, no TLS, against TCPStore",
    "barrier_4096_vs_tcpstore": "… of 4,096, no TLS",
    "barrier_4096_tls_vs_tcpstore": "… of 4,096, with TLS, which TCPStore lacks",
    "memory_100k_vs_redis": "Memory for 100,000 leases, TLS, against Redis",
    "restart_100k_vs_redis": "Restart with 100,000 leases, TLS, against Redis",
    "put_1gib_vs_curl": "A put of 1 GiB, against curl",
    "put_10mib_vs_hadoop_fs": "A put of 10 MiB, against hadoop fs",
    "stream_in_vs_curl": "A stream of 640 MiB in, against curl",
    "stream_out_vs_curl": "… out",
    "throttled_put_vs_curl": "A put over slow connections, against curl",
    "throttled_get_vs_curl": "… a get",
    "put_10k_vs_hadoop_fs": "A put of 10,000 files, against hadoop fs",
    "get_10k_vs_hadoop_fs": "… a get of them",
    "pause_vs_async_save": "The pause of a save to HDFS, against torch's to a local disk",
    "restore_vs_dcp_load": "A restore, against torch's from the same HDFS",
    "spark_job_vs_own_committer": "A Spark job of 200 files, against Spark's committer",
    "cycles_beside_4096_ranks": "Leases beside 4,096 ranks that report, against none",
    "pbg_vs_file_storage": "PyTorch-BigGraph, against a shared folder",
    "ha_cycles_64_vs_zookeeper": "Three servers, no TLS, against ZooKeeper",
    "ha_cycles_64_vs_etcd": "Three servers, no TLS, against etcd",
}
for server, work, way in itertools.product(["seaweedfs", "ceph"], ["1gib", "1000"], ["put", "get"]):
    figure, key = f"{server}.{work}.{way}_s", f"s3_{server}_{way}_{work}_vs_fastest"
    RATIOS[key] = ("s3", f"{figure}.fastest_peer", f"{figure}.copyhold")
    size = "1 GiB" if work == "1gib" else "1,000 files"
    LABELS[key] = f"A {way} of {size} on {server}, against rclone or s5cmd"


def spread(samples):
    return {"median": median(samples), "least": min(samples), "most": max(samples)}


def show(name, figure):
    digits = 0 if figure["median"] >= 1000 else 2
    middle, least, most = (f"{figure[key]:,.{digits}f}" for key in ("median", "least", "most"))
    print(f"  {name:54} {middle:>10}  ({least} to {most})", flush=True)


def run(part):
    print(f"{part}: median (least to most)", flush=True)
    python = os.environ["COPYHOLD_TORCH_PYTHON"] if part in WITH_TORCH else sys.executable
    command = [*(OWN_NETWORK if part in ("barriers", "s3") else []), python, "-m", f"bench.{part}"]
    figures = {}
    for name, samples in json.loads(subprocess.check_output(command)).items():
        figures[name] = {**spread(samples), "samples": samples}
        show(name, figures[name])
    return figures


def ratios_of(parts):
    """Each sample is divided by the peer's from the same turn."""
    ratios = {}
    for key, (part, above, below) in RATIOS.items():
        if {above, below} <= parts.get(part, {}).keys():
            pairs = zip(parts[part][above]["samples"], parts[part][below]["samples"])
            ratios[key] = spread([a / b for a, b in pairs])
    return ratios


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} x {model[1] if model else platform.machine()}, {platform.platform()}"


def main(chosen):
    if unknown := [part for part in chosen if part not in PARTS + ON_REQUEST]:
        sys.exit(f"There is no part {unknown[0]}. The parts are: {' '.join(PARTS + ON_REQUEST)}")
    file = BUILD / "bench.json"
    parts = json.loads(file.read_text())["parts"] if file.exists() else {}
    for part in chosen or PARTS:
        parts[part] = run(part)
        ratios = ratios_of(parts)
        medians = {key: ratio["median"] for key, ratio in ratios.items()}
        results = {"format": 1, "machine": machine(), "ratios": medians, "parts": parts}
        file.write_text(json.dumps(results, indent=1) + "\n")

    print("ratios: higher is better for Copyhold")
    labelled = {LABELS[key]: ratio for key, ratio in ratios.items()}
    for label, ratio in labelled.items():
        show(label, ratio)
    draw(labelled, BUILD / "bench.png")
    print(f"The figures are in {file}, and a plot is beside it.")


main(sys.argv[1:])
