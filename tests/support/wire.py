"""A client that speaks the wire protocol itself, for saying what the library never would."""

import itertools
import socket
import ssl

from support.admin import setting
from support.cluster import PATIENCE_S
from support.proxy import addresses, dial, framed, frames, protocol


class Wire:
    """wire.ask(acquire={"paths": ["/a"]}) returns the reply."""

    def __init__(self, connect_file):
        self.token = setting(connect_file, "token")
        self.socket = dial(addresses(connect_file)[0])
        self.socket.settimeout(PATIENCE_S)
        if self.socket.family != socket.AF_UNIX:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if "\npin = " in connect_file.read_text() and self.socket.family != socket.AF_UNIX:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            self.socket = context.wrap_socket(self.socket)
        self.ids = itertools.count(1)
        self.bodies = frames(self.socket)

    def frame(self, **fields):
        return framed(protocol().Request(id=next(self.ids), **fields).SerializeToString())

    def send(self, **fields):
        self.socket.sendall(self.frame(**fields))

    def answer(self):
        """The next reply that is neither a notice nor a probe. None if the server has hung up."""
        try:
            replies = map(protocol().Reply.FromString, self.bodies)
            return next((r for r in replies if not r.waiting and not r.HasField("probe")), None)
        except ConnectionResetError:
            return None

    def ask(self, **fields):
        self.send(**fields)
        return self.answer()

    def hello(self, **fields):
        usual = {"oldest_protocol": 1, "newest_protocol": 1, "key": 1, "connection": 1}
        return self.ask(hello={**usual, "token": self.token, **fields})

    def open(self, **fields):
        reply = self.hello(**fields)
        assert reply.status == 0, reply.message
        self.session = reply.welcome.session
        return self

    def close(self):
        self.bodies.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
