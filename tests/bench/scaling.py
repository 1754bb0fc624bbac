"""Whether a request costs more on a fuller server."""

import resource
import time
from functools import partial

from support.load import memory_mib
from support.wire import Wire

from bench.peers import Peers
from bench.samples import Samples


def refusals_a_second(wire, path):
    """Of a lease that is in the way of others, which must be found and named."""
    start, count = time.perf_counter(), 2000
    for _ in range(count):
        assert "has held" in wire.ask(acquire={"paths": [path]}).message
    return count / (time.perf_counter() - start)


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


resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
samples = Samples()
for measure in (measure_fullness, measure_queues):
    with Peers() as peers:
        measure(peers, samples)
samples.print()
