"""A proxy between clients and a real server, which understands frames and injects faults."""

import contextlib
import functools
import importlib.util
import re
import socket
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from support.cluster import ROOT, wait_until


@functools.cache
def protocol():
    """The protocol's messages, as Python classes."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["protoc", f"-I{ROOT / 'proto'}", f"--python_out={folder}", "copyhold.proto"]
        subprocess.run(command, check=True)
        spec = importlib.util.spec_from_file_location("wire", Path(folder, "copyhold_pb2.py"))
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


def framed(body):
    return struct.pack(">I", len(body)) + body


def frames(connection):
    with connection.makefile("rb") as stream:
        while len(header := stream.read(4)) == 4:
            (length,) = struct.unpack(">I", header)
            if len(body := stream.read(length)) < length:
                return
            yield body


def addresses(connect):
    return re.findall(r'^address = "?(.*?)"?$', connect.read_text(), re.MULTILINE)


def with_addresses(connect, copy, *replacements):
    """Writes a copy of a connect file that leads elsewhere."""
    lines = [line for line in connect.read_text().splitlines() if not line.startswith("address")]
    copy.write_text("\n".join([*lines, *(f"address = {one}" for one in replacements), ""]))
    return copy


def dial(address):
    if not address.startswith("unix:"):
        host, port = address.rsplit(":", 1)
        return socket.create_connection((host.strip("[]"), int(port)))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address.removeprefix("unix:"))
    return connection


class Trap:
    """Waits for the next answer to a request of one kind."""

    def __init__(self, kind, act):
        self.kind, self.act, self.caught = kind, act, None

    def sprung(self):
        """Returns the answer that was caught."""
        wait_until(lambda: self.caught is not None, f"an answer to {self.kind}")
        return self.caught


class Link:
    def __init__(self, proxy, client, server):
        self.proxy, self.client, self.server = proxy, client, server
        self.kinds = {}  # Of requests, by id.
        self.is_silent = False
        threading.Thread(target=self.run, daemon=True).start()

    def run(self):
        with self.client, self.server:
            replies = threading.Thread(target=self.relay, args=(self.server, self.pass_reply))
            replies.start()
            self.relay(self.client, self.pass_request)
            replies.join()

    def relay(self, source, pass_on):
        with contextlib.suppress(OSError):
            for body in frames(source):
                if not self.is_silent:
                    pass_on(body)
        if not (self.is_silent and source is self.server):
            self.cut()

    def pass_request(self, body):
        request = protocol().Request.FromString(body)
        is_rehearsal = request.commit.check_only
        self.kinds[request.id] = "check_commit" if is_rehearsal else request.WhichOneof("body")
        self.proxy.requests.append(request)
        self.server.sendall(framed(body))

    def pass_reply(self, body):
        reply = protocol().Reply.FromString(body)
        kind = None if reply.waiting else self.kinds.get(reply.id)
        trap = next((one for one in self.proxy.traps if one.kind == kind), None)
        if trap is None:
            self.client.sendall(framed(body))
            return
        self.proxy.traps.remove(trap)
        trap.act(self, reply)
        trap.caught = reply

    def cut(self):
        self.is_silent = True
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Clients that use `connect` come through here. The server must not be behind TLS."""

    def __init__(self, server_connect, folder):
        self.upstream = addresses(server_connect)[0]
        self.requests, self.traps, self.links = [], [], []
        self.is_down = False
        protocol()
        if self.upstream.startswith("unix:"):
            self.listener = socket.create_server(str(folder / "socket"), family=socket.AF_UNIX)
            self.address = f"unix:{folder / 'socket'}"
        else:
            self.listener = socket.create_server(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.connect = with_addresses(server_connect, folder / "connect", self.address)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with self.listener, contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                try:
                    if self.is_down:
                        raise ConnectionRefusedError
                    self.links.append(Link(self, client, dial(self.upstream)))
                except OSError:
                    client.close()

    def sent(self, kind):
        return [request for request in self.requests if request.WhichOneof("body") == kind]

    def cut(self, stay_down=False):
        self.is_down = stay_down
        for link in self.links:
            link.cut()

    def mend(self):
        self.is_down = False

    def silence(self):
        """The open connections stay open and carry nothing. New ones work."""
        for link in self.links:
            link.is_silent = True

    def trap(self, kind, act):
        self.traps.append(trap := Trap(kind, act))
        return trap

    def lose_answer(self, kind, stay_down=False):
        """Cuts the link in place of the next answer to a request of this kind."""
        return self.trap(kind, lambda *_: self.cut(stay_down))

    def replace_answer(self, kind, rewrite):
        """The client gets the bytes rewrite(reply) in its place."""
        return self.trap(kind, lambda link, reply: link.client.sendall(rewrite(reply)))

    def replay(self, request):
        """Sends a request to the server again, on the newest connection."""
        self.links[-1].server.sendall(framed(request.SerializeToString()))

    def close(self):
        self.cut(stay_down=True)
        self.listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(server, tmp_path_factory):
    with contextlib.closing(Proxy(server.connect, tmp_path_factory.mktemp("proxy"))) as running:
        yield running
