"""A folder in a real S3 bucket, and a proxy before it that injects faults."""

import contextlib
import http.client
import http.server
import threading
import urllib.parse
from dataclasses import dataclass, field

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.cluster import wait_until
from support.s3_servers import BUCKET, KEY, SECRET
from support.store_tool import StoreTool
from support.stores import Store


class UploadingTool(StoreTool):
    """Begins and completes an upload around each write, so that it ends as on any other store."""

    def writer_open(self, file):
        self._call("writer_open", *self.begin({**file, "upload_mark": "mark"}))

    def writer_finish(self):
        (file,) = self._call("writer_finish")
        assert self.prove(file)[0]["verdict"] == "whole"
        assert self.complete(file)[0]["verdict"] == "whole"
        return [file | {"upload_id": None}]


class S3Store(Store):
    def __init__(self, server, folder, bucket=BUCKET):
        # With a name of its own, it is one store whether or not a proxy stands before it.
        super().__init__("s3", bucket, folder, server.env | {"COPYHOLD_S3_NAME": "test"})
        self.server, self.client, self.bucket = server, server.client, {"Bucket": bucket}

    def tool(self, **settings):
        return UploadingTool("s3", f"{self.authority}@test", **{"env": self.env, **settings})

    def key(self, name=""):
        return self.path(name)[1:]

    def keys(self, folder=""):
        """Relative to that folder."""
        prefix = self.key(folder) + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(**self.bucket, Prefix=prefix)
        return sorted(x["Key"][len(prefix) :] for page in pages for x in page.get("Contents", []))

    def uploads(self):
        """The names at which an upload is under way."""
        prefix = self.key() + "/"
        found = self.client.list_multipart_uploads(**self.bucket, Prefix=prefix).get("Uploads", [])
        return {x["Key"][len(prefix) :]: x["UploadId"] for x in found}

    def write(self, name, content):
        self.client.put_object(**self.bucket, Key=self.key(name), Body=content)

    def read(self, name):
        return self.client.get_object(**self.bucket, Key=self.key(name))["Body"].read()

    def lasting(self, name):
        """What is read once the server has freed all that it takes for garbage."""
        self.server.collect_garbage()
        return self.read(name)

    def mkdir(self, name, mode=None):
        self.write(name + "/", b"")

    def mode(self, name):
        raise NotImplementedError("objects have no modes")

    def chmod(self, name, mode):
        raise NotImplementedError("objects have no modes")

    def names(self, folder=""):
        return sorted({key.partition("/")[0] for key in self.keys(folder)} - {""})

    def copy(self, folder, to):
        """As `aws s3 sync` by way of a local disk would: the metadata is lost."""
        for name, content in self.tree(folder).items():
            self.write(f"{to}/{name}", content)

    def rename(self, name, to):
        self.copy(name, to)
        self.delete(name)

    def delete(self, name):
        for key in [*(f"{name}/{each}" for each in self.keys(name)), name]:
            self.client.delete_object(**self.bucket, Key=self.key(key))

    def tree(self, folder):
        names = [key for key in self.keys(folder) if key and not key.endswith("/")]
        return {name: self.read(f"{folder}/{name}".lstrip("/")) for name in names}


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_after: int = None  # The connection closes after so many bytes of the body.


def error(status, code, more="", **headers):
    return Reply(status, f"<Error><Code>{code}</Code>{more}</Error>".encode(), headers)


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    def __post_init__(self):
        url = urllib.parse.urlsplit(self.target)
        self.path = urllib.parse.unquote(url.path)
        self.query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        if "uploadId" in self.query:
            kinds = {"PUT": "part", "GET": "parts", "POST": "complete", "DELETE": "abort"}
            self.kind = kinds[self.method]
        elif "uploads" in self.query or "list-type" in self.query:
            self.kind = "begin" if "uploads" in self.query else "list"
        else:
            self.kind = "versioning" if "versioning" in self.query else self.method.lower()


class HttpMock(http.server.ThreadingHTTPServer):
    """Gives each request to answer(). A reply of None closes the connection without a word."""

    request_queue_size = 128

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def serve(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            request = Request(self.command, self.path, headers, body)
            self.server.seen.append(request)
            reply = self.server.answer(request)
            self.close_connection = reply is None or reply.cut_after is not None
            if reply is None:
                return
            self.send_response_only(reply.status)
            usual = {"date": self.date_time_string(), "content-length": len(reply.body)}
            for name, value in (usual | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body[: reply.cut_after])

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

        def handle(self):
            with contextlib.suppress(OSError):
                super().handle()

    def __init__(self, answer=None, tls=None):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.answer = answer or self.answer
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()


class Held:
    """A request that the network holds up, for as long as the test likes."""

    request = None

    def __init__(self, proxy):
        self.proxy, self.is_over = proxy, threading.Event()

    def __call__(self, request):
        self.request = request
        self.is_over.wait()

    def arrives(self):
        return wait_until(lambda: self.request, "the request that is to be held")

    def deliver(self):
        return self.proxy.forward(self.request)


class S3Proxy(HttpMock):
    """Passes requests on to the real server, except as its rules say."""

    def __init__(self, server, tls=None):
        super().__init__(tls=tls)
        self.port, self.env = server.port, {"AWS_ENDPOINT_URL": self.url}
        self.rules, self.held, self.lock = [], [], threading.Lock()

    def on(self, kind, act, times=1, ending=""):
        """act(request) gives the reply to the next such requests. A kind of "" is any."""
        self.rules.append([kind, ending, times, act if callable(act) else lambda _: act])

    def hold(self, kind, ending=""):
        self.held.append(Held(self))
        self.on(kind, self.held[-1], ending=ending)
        return self.held[-1]

    def count(self, kind):
        return sum(request.kind == kind for request in self.seen)

    def answer(self, request):
        act = self.forward
        with self.lock:
            for rule in self.rules:
                if rule[0] in ("", request.kind) and request.path.endswith(rule[1]) and rule[2]:
                    rule[2] -= 1
                    act = rule[3]
                    break
        return act(request)

    def forward(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as link:
            link.request(request.method, request.target, request.body, request.headers)
            reply = link.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            for name in ("transfer-encoding", "connection"):
                headers.pop(name, None)
            if request.method != "HEAD":
                headers.pop("content-length", None)
            return Reply(reply.status, reply.read(), headers)

    def forward_signed(self, request, without=(), **query):
        """Signs it afresh with the server's real keys, so that it may have been changed."""
        ours = {name: value for name, value in request.query.items() if "X-Amz-" not in name}
        text = urllib.parse.urlencode(ours | query, quote_via=urllib.parse.quote)
        target = request.target.partition("?")[0] + (f"?{text}" if text else "")
        dropped = {"authorization", "x-amz-security-token", "x-amz-date", "x-amz-content-sha256"}
        dropped |= {"host", "content-length", *without}
        headers = {name: value for name, value in request.headers.items() if name not in dropped}
        url = f"http://127.0.0.1:{self.port}{target}"
        signed = AWSRequest(request.method, url, headers, request.body)
        S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(signed)
        return self.forward(Request(request.method, target, dict(signed.headers), request.body))

    def lose_answer(self, request):
        self.forward(request)

    def __exit__(self, *_):
        for held in self.held:
            held.is_over.set()
        super().__exit__()
