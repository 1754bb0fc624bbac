"""The server's memory and its ledger's size through an hour of churn, or $CHURN_MINUTES of it.

Sessions, leases, jobs and versions come and go. Some clients close, and some just vanish.
"""

import contextlib
import itertools
import os
import time

from support.load import memory_mib
from support.wire import Wire

import copyhold
from bench.peers import Peers
from bench.samples import Samples

SECONDS = 60 * float(os.environ.get("CHURN_MINUTES", 60))
PERIODS = 6


def come_and_go(connect, turn):
    with Wire(connect) as wire:
        wire.open(ttl_ms=5000)
        member = wire.ask(join={"job": f"job-{turn}", "world": 1}).membership.member
        wire.ask(barrier={"member": member, "name": "step"})
        for shard in range(8):
            wire.ask(acquire={"paths": [f"/churn/{turn}/{shard}"]})
        if turn % 2:
            wire.ask(close={})


samples = Samples()
with Peers() as peers:
    server, folder = peers.copyhold().server, peers.folder()
    session = peers.enter_context(contextlib.closing(copyhold.Session(server.connect)))
    (folder / "model").write_text("weights")
    turns, start = itertools.count(1), time.monotonic()
    for period in range(1, PERIODS + 1):
        while time.monotonic() < start + SECONDS * period / PERIODS:
            come_and_go(server.connect, turn := next(turns))
            if turn % 10 == 0:
                copyhold.publish(folder / "run", turn, [folder / "model"], keep=2, session=session)
            time.sleep(0.02)
        name = f"minute_{SECONDS * period / PERIODS / 60:02.0f}"
        samples.add(f"{name}.sessions", turn)
        samples.add(f"{name}.server_mib", memory_mib(server.process.pid))
        size = sum(file.stat().st_size for file in server.state.glob("ledger.db*"))
        samples.add(f"{name}.ledger_mib", size / 2**20)
samples.print()
