"""Cycles of acquire and release a second, both acknowledged, and handoffs of one path."""

from functools import partial

from bench.peers import Peers
from bench.samples import Samples

with Peers() as peers:
    servers = {
        "limit": peers.echo(),
        "redis_durable": peers.redis(durable=True),
        "copyhold": peers.copyhold(),
        "redis_volatile": peers.redis(durable=False),
        "copyhold_tls": peers.copyhold("tls"),
        "copyhold_unix": peers.copyhold("unix"),
        "zookeeper": peers.zookeeper(),
        "etcd": peers.etcd(),
    }
    servers["zookeeper"].run("cycles", "-c", 64, "-s", 15)  # Until Java has compiled it.
    samples = Samples()
    for clients in (1, 64):
        samples.interleave(
            {
                f"cycles_{clients}.{name}": partial(server.run, "cycles", "-c", clients)
                for name, server in servers.items()
            }
        )
    samples.interleave(
        {
            f"handoffs.{name}": partial(servers[name].run, "handoffs", "-c", 8)
            for name in ("copyhold", "zookeeper", "etcd")
        }
    )
samples.print()
