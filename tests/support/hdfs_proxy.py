"""A proxy in front of the real cluster, for faults that it will not show on request.

with HdfsProxy(hdfs) as proxy:
    proxy.on("RENAME", lambda request: request.forward() and None)  # Done, and the reply lost.

It holds whole bodies in memory, so it is for small files.
"""

from __future__ import annotations

import contextlib
import json
import threading
import urllib.parse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.hdfs import Hdfs


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut_at: int | None = None  # Hangs up after this much of the body.


def json_reply(content: object, status: int = 200) -> Reply:
    return Reply(status, json.dumps(content).encode())


def exception_reply(name: str, message: str, status: int = 403) -> Reply:
    return json_reply({"RemoteException": {"exception": name, "message": message}}, status)


@dataclass
class Request:
    proxy: HdfsProxy
    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    to_datanode: bool

    @property
    def query(self) -> dict[str, str]:
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2]))

    @property
    def op(self) -> str:
        """Such as "OPEN" at the NameNode, "OPEN data" at a DataNode, or "/isActive"."""
        op = self.query.get("op", self.target.partition("?")[0])
        return f"{op} data" if self.to_datanode else op

    @property
    def path(self) -> str:
        return urllib.parse.unquote(self.target.partition("?")[0].removeprefix("/webhdfs/v1"))

    def forward(self, halfway: Callable[[], object] = lambda: None) -> Reply:
        """Has the real cluster answer. A redirect is bent to come back through the proxy."""

        def halves() -> Iterator[bytes]:
            yield self.body[: len(self.body) // 2]
            halfway()
            yield self.body[len(self.body) // 2 :]

        hdfs, length = self.proxy.hdfs, {"Content-Length": str(len(self.body))}
        address = self.query.get("via", hdfs.web_addresses[self.proxy.namenode])
        with contextlib.closing(hdfs.connect(address)) as connection:
            # A DataNode that refuses answers at once, and hangs up on the rest of the body.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(self.method, self.target, halves(), length)
            answer = connection.getresponse()
            reply = Reply(answer.status, answer.read())
        if cookie := answer.headers["Set-Cookie"]:
            reply.headers["Set-Cookie"] = cookie
        if reply.status == 307:
            url = urllib.parse.urlsplit(answer.headers["Location"])
            front = self.proxy.datanode_address
            reply.headers["Location"] = f"http://{front}{url.path}?{url.query}&via={url.netloc}"
        return reply


Fault = Callable[[Request], "Reply | None"]  # None hangs up without a word.


class HdfsProxy:
    def __init__(self, hdfs: Hdfs, namenode: int = 0) -> None:
        self.hdfs = hdfs
        self.namenode = namenode
        self.requests: list[Request] = []
        self._faults: dict[str, tuple[Fault, float]] = {}
        self._lock = threading.Lock()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> HdfsProxy:
        self.address = self._listen(to_datanode=False)
        self.datanode_address = self._listen(to_datanode=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def url(self, path: str) -> str:
        return f"webhdfs://{self.address}{path}"

    def on(self, op: str, fault: Fault, times: float = float("inf")) -> None:
        """Lets `fault` answer the next requests whose Request.op is `op`."""
        self._faults[op] = fault, times

    def seen(self, op: str) -> list[Request]:
        return [request for request in self.requests if request.op == op]

    def _answer(self, request: Request) -> Reply | None:
        with self._lock:
            self.requests.append(request)
            fault, times = self._faults.get(request.op, (Request.forward, 0))
            self._faults[request.op] = fault, times - 1
        return fault(request) if times > 0 else request.forward()

    def _listen(self, to_datanode: bool) -> str:
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def read_body(self) -> bytes:
                if self.headers["Transfer-Encoding"] != "chunked":
                    return self.rfile.read(int(self.headers.get("Content-Length", 0)))
                chunks = []
                while size := int(self.rfile.readline(), 16):
                    chunks.append(self.rfile.read(size + 2)[:-2])
                self.rfile.readline()
                return b"".join(chunks)

            def relay(self) -> None:
                self.close_connection = True
                try:
                    body = self.read_body()
                except ValueError:  # The client gave up part of the way.
                    return
                headers = dict(self.headers)
                request = Request(proxy, self.command, self.path, headers, body, to_datanode)
                if reply := proxy._answer(request):
                    framing = {"Content-Length": str(len(reply.body)), "Connection": "close"}
                    with contextlib.suppress(ConnectionError):
                        self.send_response_only(reply.status)
                        for name, value in {**reply.headers, **framing}.items():
                            self.send_header(name, value)
                        self.end_headers()
                        self.wfile.write(reply.body[: reply.cut_at])

            do_GET = do_PUT = do_POST = do_DELETE = relay

        server = self._cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._cleanup.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"
