"""How late the waiter for an expired lease is granted it, on a quiet server."""

import os
import time

from support.wire import Wire

from bench.peers import Peers
from bench.samples import Samples

TTL_MS = 200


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


samples = Samples()
os.sync()
with Peers() as peers:
    connect = peers.copyhold().server.connect
    waiter = peers.enter_context(Wire(connect)).open(ttl_ms=600_000)
    late_ms = sorted(lateness_ms(connect, waiter) for _ in range(200))
for name, place in (("least", 0), ("p50", 100), ("p90", 180), ("p99", 197), ("most", 199)):
    samples.add(f"expiry_late_ms.{name}", late_ms[place])
samples.print()
