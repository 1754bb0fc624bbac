"""Clients that share one folder, each on a host of its own. client/main.c lists their work."""

from faults.history import History
from faults.nodes import Node
from support.cluster import BUILD, PATIENCE_S

AUDIT_TTL_MS = 3000


class Clients:
    def __init__(self, network, connect, folder, count=5, ttl_ms=400, manner="careful"):
        self.connect = connect
        self.folder = folder
        self.store = folder / "store"
        (self.store / "series").mkdir(parents=True)
        self.ttl_ms = ttl_ms
        self.history = History()
        self.nodes = [
            self.make(network.add_host(f"client-{number}"), number, ttl_ms, manner)
            for number in range(count)
        ]

    def make(self, host, number, ttl_ms, manner):
        command = [BUILD / "tests" / "fault_client", self.store, number, ttl_ms, manner]
        env = {"COPYHOLD_CONNECT": str(self.connect)}
        node = Node(host, self.folder / f"{manner}-{number}", command, env)
        self.history.follow(node.folder.name, node.folder / "out")
        return node

    def stop(self):
        for node in self.nodes:
            node.kill()

    def audit(self):
        """Has a newcomer run gc and read everything. Returns its steps, which join the history."""
        with self.make(self.nodes[0].host, len(self.nodes), AUDIT_TTL_MS, "audit") as auditor:
            assert auditor.process.wait(2 * PATIENCE_S) == 0, auditor.log()
        return [step for step in self.history.steps() if step["client"] == auditor.folder.name]

    def __enter__(self):
        for node in self.nodes:
            node.start()
        return self

    def __exit__(self, *_):
        self.stop()
