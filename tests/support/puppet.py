"""Works tests/e2e/programs/puppet.c, a client of the C library, a call at a time."""

import json
import signal
import subprocess

import pytest

from support.cluster import BUILD, PATIENCE_S, wait_until

LONG_MS = PATIENCE_S * 1000


class Puppet:
    def __init__(self, process):
        self.process = process
        self.answered = 0

    def send(self, *words):
        self.process.stdin.write("\t".join(map(str, words)).encode() + b"\n")
        self.process.stdin.flush()
        return self

    def answers(self):
        return self.process.out().split("\n")[self.answered : -1]

    def answer(self, status=0):
        """The result of the oldest call that has not been looked at, or its error."""
        wait_until(lambda: self.answers() or self.process.poll() is not None, "an answer")
        assert self.answers(), self.process.err()
        code, text = self.answers()[0].split(" ", 1)
        self.answered += 1
        assert int(code) == status, text
        return text

    def __call__(self, *words, status=0):
        return self.send(*words).answer(status)

    def acquire(self, path, *more):
        return int(self("acquire", LONG_MS, path, *more))

    def report(self, topic):
        return json.loads(self("report", topic))

    def leases(self, state):
        return [lease for lease in self.report("leases")["leases"] if lease["state"] == state]

    def sees(self, state, count):
        wait_until(lambda: len(self.leases(state)) == count, f"{count} leases to be {state}")

    def becomes(self, state, *token):
        wait_until(lambda: self("state", *token) == state, f"the state to be {state}")

    def finish(self):
        """Ends it cleanly, which is when the sanitizer looks for leaks."""
        self.process.stdin.close()
        self.process.ends()


@pytest.fixture
def puppet(copyhold):
    """puppet() starts a client with an open session, or with none if `ttl_ms` is None."""
    made = []

    def start(ttl_ms=0, connect=None, env=None):
        env = (env or {}) | ({"COPYHOLD_CONNECT": str(connect)} if connect else {})
        process = copyhold.start(program=BUILD / "tests" / "puppet", stdin=subprocess.PIPE, env=env)
        made.append(client := Puppet(process))
        if ttl_ms is not None:
            client("connect", LONG_MS, ttl_ms)
        return client

    yield start
    for client in made:
        if client.process.poll() is None:
            client.process.send_signal(signal.SIGUSR1)  # Its server or proxy may have gone.
            client.finish()
