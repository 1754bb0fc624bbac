"""Seconds from the active server's loss to the next grant, and cycles a second on ZooKeeper."""

import time
from functools import partial

from support.admin import setting
from support.cluster import Copyhold, wait_until
from support.load import Target
from support.zookeeper import LOOPBACK, Servers, ZooKeeper

import copyhold
from bench.peers import Peers
from bench.samples import ROUNDS, Samples


def grant(session):
    copyhold.lease("/bench", session=session).release()


def await_standbys(session):
    def roles():
        return [each["role"] for each in copyhold.report("status", session=session)["servers"]]

    wait_until(lambda: roles().count("standby") == 2, "two standbys")


def seconds_after_kill(servers, session):
    old = servers.active()
    start = time.perf_counter()
    old.kill()
    grant(session)
    took = time.perf_counter() - start
    starts = old.log().count("ready on")
    old.start()
    wait_until(lambda: old.log().count("ready on") > starts, "it to start again")
    return took


def longest_gap_in_handover(servers, session):
    """Between two grants to a client that asks all the time."""
    handover = Copyhold(servers.connect, servers.config.parent).start("handover")
    longest, is_over = 0, False
    while not is_over:
        is_over, start = handover.poll() is not None, time.perf_counter()
        grant(session)
        longest = max(longest, time.perf_counter() - start)
    handover.ends()
    return longest


samples = Samples()
with Peers() as peers:
    zookeeper = peers.enter_context(ZooKeeper([LOOPBACK] * 3, peers.folder(), java_options=()))
    leader = Target("zookeeper", f"127.0.0.1:{zookeeper.leader().port}")
    leader.run("cycles", "-c", 64, "-s", 25)  # Until Java has compiled it.
    with Servers([LOOPBACK] * 3, peers.folder(), zookeeper, None, "tls = off") as servers:
        token = setting(servers.connect, "token")
        targets = {
            "copyhold": Target("copyhold", servers.active().address, "-k", token),
            "zookeeper": leader,
            "etcd": peers.etcd(size=3),
        }
        targets["copyhold"].run("cycles", "-c", 64, "-s", 10)
        samples.interleave(
            {
                f"cycles_64.{name}": partial(each.run, "cycles", "-c", 64)
                for name, each in targets.items()
            }
        )
    for name, timeout, measure in (
        ("kill_s.default", None, seconds_after_kill),
        ("kill_s.timeout_1s", "1s", seconds_after_kill),
        ("handover_s", None, longest_gap_in_handover),
    ):
        servers = Servers([LOOPBACK] * 3, peers.folder(), zookeeper, timeout)
        with servers, copyhold.Session(servers.connect) as session:
            for _ in range(ROUNDS):
                await_standbys(session)
                samples.add(name, measure(servers, session))
samples.print()
