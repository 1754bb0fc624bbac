"""The Python package: leases, and how each kind of wait ends early."""

import logging
import math
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cluster import wait_until

import copyhold as ch

pytestmark = pytest.mark.usefixtures("session")

FOREVER = {"timeout": math.inf}


def answer_time(wait, delay):
    """Presses Ctrl-C from a thread, which can run only if the wait has released the GIL."""
    pressed = []

    def press():
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    finger = threading.Timer(delay, press)
    try:
        with pytest.raises(KeyboardInterrupt):
            finger.start()
            wait()
        return time.monotonic() - pressed[0]
    finally:
        finger.cancel()


def interrupt(wait):
    """A busy machine only makes this take more tries. A wait that looks up seldom never passes."""
    for delay in (0.05, 0.3):
        wait_until(lambda delay=delay: answer_time(wait, delay) < 0.1, "an answer within 100 ms")


def leases():
    return ch.report("leases")["leases"]


@pytest.mark.parametrize(
    "wait",
    [
        lambda path: ch.lease(path, **FOREVER),
        lambda path: ch.acquire_detached(path, **FOREVER),
        lambda path: ch.put_bytes(b"", path, **FOREVER),
        lambda path: ch.open(path, "rb", **FOREVER),
        lambda path: ch.remove(path, **FOREVER),
    ],
    ids=["lease", "detached", "put", "open", "remove"],
)
def test_ctrl_c_leaves_the_queue(tmp_path, wait):
    path = tmp_path / "file"
    with ch.Session() as other, ch.lease(path, session=other):
        interrupt(lambda: wait(path))
        assert len(leases()) == 1
    ch.lease(path, timeout=0).release()


@pytest.mark.parametrize("method", ["barrier", "gather"])
def test_ctrl_c_withdraws_from_a_barrier(method):
    arguments = ("epoch", b"") if method == "gather" else ("epoch",)
    with (
        ch.Session() as other,
        ch.join("job", rank=1, world=2, session=other) as peer,
        ch.join("job", rank=0, world=2) as job,
    ):
        interrupt(lambda: getattr(job, method)(*arguments, **FOREVER))
        ch.report("status")  # Follows the withdrawal on its connection.
        with pytest.raises(ch.TimedOutError, match="missing 0"):
            getattr(peer, method)(*arguments, timeout=0)


def test_ctrl_c_ends_a_wait_for_a_version_or_for_the_right_bytes(tmp_path):
    interrupt(lambda: next(ch.watch(tmp_path / "run", **FOREVER)))
    ch.put_bytes(b"right", tmp_path / "file")
    (tmp_path / "file").write_bytes(b"wrong")
    interrupt(lambda: ch.get_bytes(tmp_path / "file", **FOREVER))
    assert leases() == []


def test_ctrl_c_ends_a_wait_for_a_silent_store():
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as silent:
        url = f"webhdfs://127.0.0.1:{silent.getsockname()[1]}/file"
        interrupt(lambda: ch.get_bytes(url, **FOREVER))


def test_ctrl_c_ends_a_wait_for_a_server_that_is_away(server, tmp_path):
    with ch.Session(ttl=2) as brief, ch.lease(tmp_path / "held", session=brief) as held:
        server.kill()
        interrupt(lambda: ch.Session(**FOREVER))
        interrupt(lambda: ch.lease(tmp_path / "other", **FOREVER))
        wait_until(lambda: held.state is ch.State.IN_DOUBT, "the doubt")
        interrupt(lambda: held.check(**FOREVER))
        interrupt(lambda: [brief.await_news(math.inf) for _ in range(100)])
        server.start()
        held.check()
    assert leases() == []


def test_closing_a_session_cancels_another_threads_wait(tmp_path):
    with ch.lease(tmp_path), ThreadPoolExecutor() as pool:
        with ch.Session() as other:
            waiter = pool.submit(ch.lease, tmp_path, session=other, **FOREVER)
            wait_until(lambda: len(leases()) == 2, "the waiter")
        assert isinstance(waiter.exception(), ch.CancelledError)


def test_a_wait_is_logged_and_its_timeout_names_the_holder(tmp_path, caplog):
    with ch.Session(program="rival") as other, ThreadPoolExecutor() as pool:
        with ch.lease(tmp_path, session=other) as first:
            with pytest.raises(TimeoutError, match="rival"):
                ch.lease(tmp_path / "beneath", timeout=0)
            waiter = pool.submit(ch.lease, tmp_path)
            wait_until(lambda: "rival" in caplog.text, "the notice")
        assert waiter.result().token > first.token
    assert {(each.name, each.levelno) for each in caplog.records} == {("copyhold", logging.WARNING)}


def test_leaving_the_block_of_a_revoked_lease_is_an_error(tmp_path):
    with pytest.raises(ch.LostError), ch.lease(tmp_path) as held:
        assert held.remaining > 0
        ch.revoke(held.token)
        wait_until(lambda: held.state is ch.State.ENDED, "the end of the lease")


def test_a_detached_lease_outlives_its_session(tmp_path):
    with ch.Session() as other:
        token = ch.acquire_detached(tmp_path, ttl="5m", session=other)
    ch.renew_detached(token)
    with pytest.raises(ch.TimedOutError):
        ch.lease(tmp_path, timeout=0)
    ch.release_detached(token)
    with pytest.raises(ch.LostError):
        ch.renew_detached(token)
