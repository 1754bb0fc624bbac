"""Whether a request costs more on a fuller server, and how late a lease expires."""

import contextlib
import resource
import time
from functools import partial

from support.load import memory_mib
from support.wire import Wire

from bench.peers import Peers
from bench.samples import Samples

TTL_MS = 200


def refusals_a_second(wire, path):
    """Of a lease that is in the way of others, which must be found and named."""
    start, count = time.perf_counter(), 2000
    for _ in range(count):
        assert "has held" in wire.ask(acquire={"paths": [path]}).message
    return count / (time.perf_counter() - start)


def lateness_ms(connect, waiter):
    """From when the holder sent its last renewal, so it includes that trip and the grant's sync."""
    with Wire(connect) as holder:
        holder.open(ttl_ms=TTL_MS).ask(acquire={"paths": ["/expiring"]})
        waiter.send(acquire={"paths": ["/expiring"]}, wait_ms=60_000)
        renewed = time.perf_counter()
        holder.ask(renew={})
        token = waiter.answer().grant.token
        late_ms = (time.perf_counter() - renewed) * 1000 - TTL_MS
    waiter.ask(release={"token": token})
    return late_ms


def measure_fullness(peers, samples):
    full = {}
    for name, leases, sessions in (("1k", 1000, 10), ("100k", 10**5, 100), ("1m", 10**6, 10_000)):
        full[name] = target = peers.copyhold()
        peers.enter_context(target.holding(leases, "-c", sessions, "-p", "/bench/held"))
    samples.add("server_mib.1m", memory_mib(full["1m"].server.process.pid, "VmHWM"))
    samples.interleave(
        {f"cycles_64.{name}": partial(full[name].run, "cycles", "-c", 64) for name in full}
    )
    wires = {name: peers.enter_context(Wire(full[name].server.connect)).open() for name in full}
    samples.interleave(
        {f"folder.{name}": partial(refusals_a_second, wires[name], "/bench/held") for name in full}
    )


def measure_queues(peers, samples):
    samples.interleave(
        {
            f"handoffs.{waiters}": partial(peers.copyhold().run, "handoffs", "-c", waiters)
            for waiters in (8, 4096)
        }
    )
    quiet, queued = peers.copyhold(), peers.copyhold()
    for _ in range(1 + 4096):
        wire = peers.enter_context(Wire(queued.server.connect)).open(ttl_ms=600_000)
        wire.send(acquire={"paths": ["/bench/wanted"]}, wait_ms=600_000)
    samples.interleave(
        {
            "cycles_64.no_waiters": partial(quiet.run, "cycles", "-c", 64),
            "cycles_64.4096_waiters": partial(queued.run, "cycles", "-c", 64),
        }
    )


def measure_expiry(peers, samples):
    connect = peers.copyhold().server.connect
    with contextlib.closing(Wire(connect).open(ttl_ms=600_000)) as waiter:
        late_ms = sorted(lateness_ms(connect, waiter) for _ in range(200))
    samples.add("expiry_late_ms.least", late_ms[0])
    samples.add("expiry_late_ms.p50", late_ms[100])
    samples.add("expiry_late_ms.p99", late_ms[197])


resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
samples = Samples()
for measure in (measure_fullness, measure_queues, measure_expiry):
    with Peers() as peers:
        measure(peers, samples)
samples.print()
