"""Hosts in network namespaces, joined by a router whose firewall can part them.

The namespaces have no names and no route to anywhere else. Each lives only as long as a process
that reads from a pipe of ours, so nothing is left behind however the test ends. Without root, they
are made inside a user namespace.
"""

import json
import os
import subprocess
from dataclasses import dataclass

import pytest

from support.cluster import clean_environment

IS_ROOT = os.geteuid() == 0

# What the router does to a packet, for each way of spoiling a link.
VERDICTS = {
    "drop": "counter drop",
    "lose": "numgen random mod 2 == 0 counter drop",
    "reset": "meta l4proto tcp counter reject with tcp reset",
}


class Namespace:
    def __init__(self, unshare):
        self.keeper = subprocess.Popen(
            [*unshare, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.keeper.stdout.readline(), "these tests need root, or user namespaces"
        user = () if IS_ROOT else ("--user", "--preserve-credentials")
        self.enter = ("nsenter", f"--target={self.keeper.pid}", "--net", *user)

    def run(self, *command, script=None):
        env = clean_environment()
        env["PATH"] += ":/usr/sbin:/sbin"
        done = subprocess.run(
            [*self.enter, *command], input=script, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def close(self):
        self.keeper.communicate()


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    enter: tuple  # Put before a command, to run it on this host. The pid stays the command's own.


class Network:
    def __init__(self):
        user = () if IS_ROOT else ("--user", "--map-root-user")
        self.router = Namespace(["unshare", *user, "--net"])
        self.namespaces = [self.router]
        self.hosts = []
        self.router.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        self.firewall(
            "add table ip faults",
            "add chain ip faults links { type filter hook forward priority 0; }",
        )

    def firewall(self, *commands):
        """The commands take effect together."""
        self.router.run("nft", "-f", "-", script="\n".join(commands) + "\n")

    def add_host(self, name):
        inside = Namespace([*self.router.enter, "unshare", "--net"])
        self.namespaces.append(inside)
        link, subnet = f"link{len(self.hosts)}", f"10.0.{len(self.hosts)}"
        near = f"""
            link add name {link} type veth peer name eth0 netns {inside.keeper.pid}
            address add {subnet}.1/24 dev {link}
            link set {link} up
        """
        far = f"""
            address add {subnet}.2/24 dev eth0
            link set eth0 up
            link set lo up
            route add default via {subnet}.1
        """
        self.router.run("ip", "-batch", "-", script=near)
        inside.run("ip", "-batch", "-", script=far)
        self.hosts.append(Host(name, f"{subnet}.2", inside.enter))
        return self.hosts[-1]

    def spoil(self, these, those, how="drop", both_ways=True):
        """Spoils the packets from these hosts to those, until heal()."""
        ends = [", ".join(host.address for host in side) for side in (these, those)]
        self.firewall(
            *(
                f"add rule ip faults links ip saddr {{{source}}} ip daddr {{{to}}} {VERDICTS[how]}"
                for source, to in ([ends, ends[::-1]] if both_ways else [ends])
            )
        )

    def others(self, *hosts):
        return [host for host in self.hosts if host not in hosts]

    def heal(self):
        """Mends every link. Returns how many packets were spoiled."""
        chain = json.loads(self.router.run("nft", "--json", "list chain ip faults links"))
        self.firewall("flush chain ip faults links")
        rules = [item["rule"] for item in chain["nftables"] if "rule" in item]
        return sum(e["counter"]["packets"] for r in rules for e in r["expr"] if "counter" in e)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for namespace in self.namespaces:
            namespace.close()


@pytest.fixture
def network():
    with Network() as made:
        yield made
