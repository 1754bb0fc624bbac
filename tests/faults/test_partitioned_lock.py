"""`copyhold lock -- CMD` on a host that the firewall cuts off."""

import contextlib

import pytest
from support.cluster import Copyhold, wait_until
from support.processes import numbers_in, state_of

# A program and its helper, deaf to polite signals, that keep adding to the file $1. The
# subshell keeps sh from using vfork(), whose caller shows as "D" if it is stopped meanwhile.
WRITERS = """
trap "" HUP TERM TSTP
scribble() { while echo old >> "$1"; do (sleep 0.01); done; }
scribble "$1" & echo $$ $! > "$0"; scribble "$1"
"""


class Scene:
    """A holder that is writing, and another host from which to ask for its lease."""

    def __init__(self, network, copyhold, folder, ttl):
        self.copyhold = copyhold
        self.cut_off, self.other = network.add_host("holder"), network.add_host("other")
        self.file = folder / "file"
        self.holder = self.lock(self.cut_off, ttl, WRITERS, folder / "pids", self.file)
        self.pids = numbers_in(folder / "pids")
        wait_until(self.file.exists, "the first write")

    def lock(self, host, ttl, *script):
        program, *enter = host.enter
        words = ("copyhold", "lock", "/a", "--ttl", ttl, "--", "sh", "-c", *script)
        return self.copyhold.start(*enter, *words, program=program)

    def states(self):
        return {state_of(pid) for pid in self.pids}


@pytest.fixture
def scene(network, server, tmp_path):
    with contextlib.closing(Copyhold(server.connect, tmp_path)) as copyhold:
        yield Scene(network, copyhold, tmp_path, ttl="2s")


@pytest.mark.parametrize("dropped", ["all", "sent"])
def test_the_program_has_stopped_before_the_next_grant(network, server, scene, dropped):
    script = 'echo new >> "$0"; for pid; do cut -d" " -f3 /proc/$pid/stat; done'
    waiter = scene.lock(scene.other, "30s", script, scene.file, *scene.pids)
    waiter.says("waiting")
    network.spoil([scene.cut_off], network.others(scene.cut_off), both_ways=dropped == "all")
    assert waiter.ends().out() == "T\nT\n"

    assert network.heal() > 0
    scene.holder.ends(76)
    assert scene.states() == {None}
    assert scene.file.read_text().endswith("old\nnew\n")


def test_the_program_goes_on_if_the_server_was_down_as_well(network, server, scene):
    server.kill()
    network.spoil([scene.cut_off], [server.host])
    wait_until(lambda: scene.states() == {"T"}, "the group to stop")
    written_bytes = scene.file.stat().st_size
    network.heal()
    server.start()
    scene.holder.says("continues")
    wait_until(lambda: scene.file.stat().st_size > written_bytes, "another write")
