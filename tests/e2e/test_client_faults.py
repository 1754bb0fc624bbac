"""The C library when links break, answers are lost, and the server is away or makes no sense."""

import re
import signal
import socket

import pytest
from support.cluster import Server
from support.processes import pause
from support.proxy import Proxy, addresses, framed, protocol, with_addresses
from support.puppet import LONG_MS

PATH = "/no-such/checkpoint"
TLS = ("--listen", "127.0.0.1:0")


def test_replayed_release_spares_the_next_lease(puppet, proxy):
    client = puppet(connect=proxy.connect)
    first = client.acquire(PATH)
    lost = proxy.lose_answer("release")
    client("release", first)
    lost.sprung()
    second = client.acquire(PATH)
    proxy.replay(proxy.sent("release")[0])
    assert [lease["token"] for lease in client.leases("held")] == [second]
    assert client("state", second) == "valid"


@pytest.mark.parametrize("restarts", [False, True])
def test_lost_grant_is_repeated(puppet, proxy, server, restarts):
    client = puppet(connect=proxy.connect)
    lost = proxy.lose_answer("acquire", stay_down=True)
    client.send("acquire", LONG_MS, PATH)
    token = lost.sprung().grant.token
    if restarts:
        server.restart()
    proxy.mend()
    assert int(client.answer()) == token
    assert len(client.leases("held")) == 1


def test_lost_grant_is_released_if_the_caller_gave_up(puppet, proxy):
    client, other = puppet(connect=proxy.connect), puppet()
    proxy.lose_answer("acquire", stay_down=True)
    client("acquire", 100, PATH, status=69)
    other("acquire", 0, PATH, status=75)
    proxy.mend()
    other.acquire(PATH)
    assert client("state") == "valid"


def test_barrier_opens_for_a_rank_that_reconnects_after_the_others_left(puppet, proxy):
    first, second = puppet(), puppet(connect=proxy.connect)
    first("join", LONG_MS, "run", 0, 2)
    second("join", LONG_MS, "run", 1, 2)
    lost = proxy.lose_answer("barrier", stay_down=True)
    second.send("barrier", LONG_MS, "end")
    first("barrier", LONG_MS, "end")
    first.finish()
    lost.sprung()
    proxy.mend()
    second.answer()


@pytest.mark.parametrize("kind", ["commit", "switch_version"])
def test_publish_gets_the_first_result_of_a_lost_answer(puppet, proxy, copyhold, tmp_path, kind):
    (tmp_path / "model").write_text("weights")
    lost = proxy.lose_answer(kind)
    puppet(connect=proxy.connect)("publish", LONG_MS, tmp_path / "run", 1, tmp_path / "model")
    assert lost.sprung().status == 0
    assert copyhold("current", tmp_path / "run").stdout == "1\n"
    assert (tmp_path / "run/v1/model").read_text() == "weights"


def test_commit_of_unknown_outcome_deletes_nothing(puppet, proxy, copyhold, tmp_path):
    (tmp_path / "model").write_text("weights")
    client = puppet(connect=proxy.connect)
    proxy.lose_answer("commit", stay_down=True)
    error = client("put", 300, tmp_path / "model", tmp_path / "store/model", status=69)
    assert "outcome unknown" in error
    proxy.mend()
    copyhold("get", tmp_path / "store/model", tmp_path / "copy")
    assert (tmp_path / "copy").read_text() == "weights"


def test_close_outlasts_a_lost_answer(puppet, proxy):
    client = puppet(connect=proxy.connect)
    lost = proxy.lose_answer("close")
    client("close")
    assert lost.sprung().status == 0


@pytest.mark.parametrize("server_options", [TLS])
def test_lease_is_in_doubt_while_the_server_is_away_and_then_carries_on(puppet, server):
    holder = puppet(ttl_ms=2000)
    token = holder.acquire(PATH)
    server.kill()
    holder.becomes("in doubt", token)
    assert "in doubt" in holder("check", 0, token, status=69)
    holder.send("check", LONG_MS, token).process.says("cannot reach the server")
    server.start()
    holder.answer()
    puppet()("acquire", 0, PATH, status=75)


def test_holder_that_was_cut_off_stops_before_the_next_grant(puppet, proxy):
    holder, other = puppet(ttl_ms=1000, connect=proxy.connect), puppet()
    token = holder.acquire(PATH)
    proxy.cut(stay_down=True)
    other.acquire(PATH)
    assert holder("state", token) == "in doubt"
    proxy.mend()
    holder("check", LONG_MS, token, status=76)


def test_silent_tcp_connection_is_replaced(puppet, tmp_path):
    (tmp_path / "config").write_text("[server]\ntls = off\n")
    with Server(tmp_path / "state", *TLS, "--config", tmp_path / "config") as server:
        proxy = Proxy(server.connect, tmp_path)
        client = puppet(ttl_ms=4000, connect=proxy.connect)
        proxy.silence()
        client.acquire(PATH)
        assert [hello.hello.connection for hello in proxy.sent("hello")][:2] == [1, 2]
        client.finish()
        proxy.close()


def test_first_connection_waits_for_the_server_and_says_so(puppet, server):
    client = puppet(ttl_ms=None)
    server.kill()
    assert addresses(server.connect)[0] in client("connect", 0, 0, status=69)
    client.send("connect", LONG_MS, 0).process.says("cannot reach the server")
    client.process.send_signal(signal.SIGUSR1)
    client.answer(status=130)
    client.send("connect", LONG_MS, 0)
    server.start()
    client.answer()


def test_trying_once_waits_for_a_server_that_is_only_slow(puppet, server):
    client = puppet()
    pause(server.process)
    client.send("acquire", 0, PATH).process.says("has not answered")
    server.process.send_signal(signal.SIGCONT)
    client.answer()


@pytest.mark.parametrize("server_options", [TLS])
@pytest.mark.parametrize("key", ["token", "pin"])
def test_wrong_credential_is_final(puppet, server, tmp_path, key):
    wrong = re.sub(rf"({key} = \S*)[0-9a-f]{{8}}\b", r"\g<1>00000000", server.connect.read_text())
    (tmp_path / "connect").write_text(wrong)
    client = puppet(ttl_ms=None, connect=tmp_path / "connect")
    assert key in client("connect", 10 * LONG_MS, 0, status=77)


@pytest.mark.parametrize("server_options", [TLS])
def test_session_outlives_a_new_key_that_its_connect_file_names(puppet, server):
    client = puppet()
    token = client.acquire(PATH)
    before = server.connect.read_text()
    pause(client.process)
    server.kill()
    (server.state / "tls.pem").unlink()
    server.start()
    client.process.send_signal(signal.SIGCONT)
    assert server.connect.read_text() != before
    assert [lease["token"] for lease in client.leases("held")] == [token]


def test_missing_connect_file_names_the_places(puppet, tmp_path):
    error = puppet(ttl_ms=None, connect=tmp_path / "gone")("connect", LONG_MS, 0, status=78)
    assert f"{tmp_path}/gone, from $COPYHOLD_CONNECT" in error


@pytest.mark.parametrize("server_options", [("--listen", "[::1]:0")])
def test_bracketed_ipv6_is_reached_past_addresses_that_fail(puppet, server, tmp_path):
    port = addresses(server.connect)[-1].rsplit(":", 1)[1]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        dead = f"unix:{tmp_path}/gone", f"127.0.0.1:{unheard.getsockname()[1]}"
        connect = with_addresses(server.connect, tmp_path / "connect", *dead, f"[::1]:{port}")
        client = puppet(ttl_ms=None, connect=connect)
        client("connect", 0, 0)
    client.acquire(PATH)


@pytest.mark.parametrize("garbage", [framed(b"\xff\xff\xff"), b"HTTP/1.1 400 Bad Request\r\n"])
def test_garbage_from_the_server_costs_only_the_connection(puppet, proxy, garbage):
    client = puppet(connect=proxy.connect)
    spoilt = proxy.replace_answer("acquire", lambda _: garbage)
    assert client.acquire(PATH) == spoilt.sprung().grant.token


@pytest.mark.parametrize(
    ("kind", "call"),
    [("acquire", ("acquire", 0, PATH)), ("query", ("report", "status")), ("join", ("join", 0))],
)
def test_answer_of_the_wrong_kind_is_an_error(puppet, proxy, kind, call):
    def rewrite(reply):
        return framed(protocol().Reply(id=reply.id, report={}).SerializeToString())

    proxy.replace_answer(kind, rewrite)
    assert "malformed reply" in puppet(connect=proxy.connect)(*call, status=74)
