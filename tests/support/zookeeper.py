"""A real ZooKeeper ensemble, from Debian's jars, and Copyhold servers that keep their ledger in it.

Both run on hosts of a support.network.Network, or on LOOPBACK.
"""

import contextlib
import re
import socket
import subprocess
import sys
import threading
import uuid

from faults.nodes import Node, ServerNode

from support.cluster import wait_until
from support.hdfs_install import QUICK_START, java_tool
from support.network import Host
from support.proxy import dial, framed, frames

LOOPBACK = Host("loopback", "127.0.0.1", ())
JAR = "/usr/share/java/zookeeper.jar"
CREDENTIAL = "copyhold:secret"

ASK_MODE = """
import socket, sys
with socket.create_connection((sys.argv[1], sys.argv[2]), 2) as link:
    link.sendall(b"srvr")
    print(link.makefile().read())
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


class ZooKeeper(contextlib.ExitStack):
    def __init__(self, hosts, folder, java_options=QUICK_START):
        super().__init__()
        ports = iter(free_ports(3 * len(hosts)))
        members = "".join(
            f"server.{number}={host.address}:{next(ports)}:{next(ports)}\n"
            for number, host in enumerate(hosts, 1)
        )
        self.nodes = []
        for number, host in enumerate(hosts, 1):
            home, port = folder / f"zookeeper-{number}", next(ports)
            main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
            node = Node(host, home, [java_tool("java"), *java_options, "-cp", JAR, main, "zoo.cfg"])
            node.port = port
            (home / "myid").write_text(f"{number}\n")
            (home / "zoo.cfg").write_text(
                f"dataDir={home}\nclientPort={port}\nclientPortAddress={host.address}\n{members}"
                "tickTime=200\ninitLimit=50\nsyncLimit=10\nmaxSessionTimeout=600000\n"
                "maxClientCnxns=0\nadmin.enableServer=false\n"
            )
            self.nodes.append(node)
        self.hosts = ",".join(f"{node.host.address}:{node.port}" for node in self.nodes)

    def __enter__(self):
        with contextlib.ExitStack() as started:
            for node in self.nodes:
                started.enter_context(node)
            self.await_all()
            self.push(started.pop_all())
        return self

    def mode_of(self, node):
        """Whether it is the "leader" or a "follower". None while it does not serve."""
        words = [sys.executable, "-Sc", ASK_MODE, node.host.address, str(node.port)]
        answer = subprocess.run([*node.host.enter, *words], capture_output=True, text=True)
        mode = re.search(r"Mode: (\w+)", answer.stdout)
        return mode and mode[1]

    def await_all(self):
        wait_until(lambda: all(map(self.mode_of, self.nodes)), "ZooKeeper to serve")

    def leader(self):
        def find():
            return next((node for node in self.nodes if self.mode_of(node) == "leader"), None)

        return wait_until(find, "ZooKeeper to have a leader")


class Cutter:
    """Stands in for an ensemble on loopback, and cuts the connection in place of one answer."""

    def __init__(self, zookeeper):
        self.upstream = zookeeper.hosts.split(",")[0]
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.hosts = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.answers_left = -1  # To pass on before the cut. Below zero, all.
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with self.listener, contextlib.suppress(OSError):
            while True:
                client, server = self.listener.accept()[0], dial(self.upstream)
                for way in (client, server, lambda: True), (server, client, self.may_answer):
                    threading.Thread(target=self.relay, args=way, daemon=True).start()

    def may_answer(self):
        self.answers_left -= 1
        return self.answers_left != -1

    def relay(self, source, sink, may_pass):
        with source:
            with contextlib.suppress(OSError):
                for body in frames(source):
                    if not may_pass():
                        break
                    sink.sendall(framed(body))
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)


class Servers(contextlib.ExitStack):
    """Each has the same configuration file, and a state directory of its own."""

    def __init__(self, hosts, folder, zookeeper, timeout="1s", more=""):
        super().__init__()
        self.chroot = f"/tests/{uuid.uuid4().hex[:12]}"
        self.config = folder / "server.conf"
        self.nodes = [
            ServerNode(host, folder / f"server-{number}", "--config", self.config, port=port)
            for number, (host, port) in enumerate(zip(hosts, free_ports(len(hosts))), 1)
        ]
        (folder / "credential").write_text(f"{CREDENTIAL}\n")
        self.config.write_text(
            f"{more}\n[zookeeper]\nhosts = {zookeeper.hosts}\nchroot = {self.chroot}\n"
            f"credential_file = {folder / 'credential'}\n"
            f"[failover]\nservers = {', '.join(node.address for node in self.nodes)}\n"
            + (f"timeout = {timeout}\n" if timeout else "")
        )
        self.connect = self.nodes[0].connect

    def __enter__(self):
        with contextlib.ExitStack() as started:
            for node in self.nodes:
                started.enter_context(node)
            for node in self.nodes:
                node.await_connect_file()
            self.active()
            self.push(started.pop_all())
        return self

    def takeovers(self):
        return sum(node.log().count("now the active server") for node in self.nodes)

    def active(self, other_than=None):
        """The server that last said that it took over, once that is one that runs."""

        def find():
            claims = [
                (time, number)
                for number, node in enumerate(self.nodes)
                for time in re.findall(r"^(\S+) .*now the active server", node.log(), re.MULTILINE)
            ]
            node = self.nodes[max(claims)[1]] if claims else None
            return node if node and node is not other_than and node.process.poll() is None else None

        return wait_until(find, "a server to become the active")
