"""The configuration file, SIGHUP, a change of certificate, and telling systemd."""

import contextlib
import re
import socket
import ssl

import pytest
from support.admin import Web, make_certificate, reload, run_server, setting
from support.cluster import PATIENCE_S, Copyhold, Server


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "server.conf"
    path.write_text("")
    return path


@pytest.fixture
def server_options(config):
    return "--config", config, "--listen", "127.0.0.1:0"


SAVED_AS = {
    "clean": b"[server]\nmax_ttl = 90s\n[limits]\nleases = 1\n",
    "windows": b"\xef\xbb\xbf[server]\r\nmax_ttl = 90s\r\n\r\n[limits]\r\nleases = 1",
    "utf-16": "[server]\r\nmax_ttl = 90s\r\n[limits]\r\nleases = 1\r\n".encode("utf-16"),
    "by hand": b"  Max-TTL='90s' # long\n[ LIMITS ] ; few\n\tLeases :\t\"1\"  \n",
    "pasted": "[server]\nmax_ttl\u00a0=\u00a0\u201c1.5m\u201d\n[limits]\nleases = 1\n".encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_reload_applies_limits_however_the_file_was_saved(copyhold, server, config, form):
    copyhold("acquire", "/a", "--ttl=10m")
    config.write_bytes(SAVED_AS[form])
    assert "reloaded the configuration" in reload(server)
    assert "limit of 1 leases" in copyhold("acquire", "/b", code=64).stderr
    assert "to 1m30s" in copyhold("status", "--ttl=10m", code=64).stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            "[server]\n\nlisen = :1\n",
            'line 3: [server] has no key "lisen"; the nearest is "listen"',
        ),
        ("[limit]\nleases = 5\n", 'the nearest is "leases" in [limits]'),
        ("max_ttl = soon\n", 'line 1: max_ttl: "soon" is not a duration'),
        ("[limits]\nleases = 1,000\n", 'line 2: leases: "1,000" is not a number'),
        ("format = 2\n", "run a newer copyhold-server"),
        ("tls = maybe\n", "neither on nor off"),
        ("tls = on\ntls = off\n", "line 2: tls was set on line 1"),
        ("state = here\n", "not an absolute path"),
        ("listen = unix:/run/x\n", "line 1: listen: write HOST:PORT"),
        ("[http]\nlisten = 8080\n", "line 2: listen: "),
        ("default_ttl = 3h\n", "default_ttl above the max_ttl"),
        ("certificate = /no/such.pem\n", "cannot use the certificate /no/such.pem"),
        (f"[hdfs {'n' * 60}é]\nauthority = nn\n", f'"{"n" * 60}é" may hold only letters'),
        ("just words\n", 'line 1: expected "key = value"'),
    ],
)
def test_check_refuses_a_bad_file(config, text, complaint):
    config.write_text(text)
    assert complaint in run_server("--config", config, "--check", code=78).stderr


@pytest.mark.parametrize("fault", ["tsl = off", "certificate = /no/such.pem"])
def test_a_bad_reload_changes_nothing(copyhold, server, config, fault):
    connect = server.connect.read_text()
    config.write_text(f"{fault}\nmax_ttl = 1m\n")
    assert "not reloaded, so nothing has changed" in reload(server)
    assert server.connect.read_text() == connect
    copyhold("status", "--ttl=10m")


def test_a_reload_names_what_needs_a_restart(copyhold, server, config):
    config.write_text(
        "tls = off\nlisten = 127.0.0.1:1\nadvertise = localhost\n"
        "[hdfs]\nauthority = nn\n[http]\nlisten = 127.0.0.1:0\n"
    )
    # Not listen, which the command line overrides.
    assert re.findall(r"change to (\S+) takes", reload(server)) == ["tls", "[http]", "[hdfs]"]
    assert setting(server.connect, "tls") == "on"
    assert setting(server.connect, "address").startswith("localhost:")
    copyhold("status")


def hold(user, path):
    holder = user.start("lock", path, "--", "sh", "-c", "echo held; read _ || true", stdin=-1)
    holder.says("held")
    return holder


def finish(holder):
    holder.stdin.close()
    holder.ends(0)


def test_a_new_key_loses_no_session(copyhold, server, config, add_user, tmp_path):
    prepared, forgotten = add_user("prepared", "--write=/p"), add_user("forgotten", "--write=/f")
    holders = hold(copyhold, "/a"), hold(prepared, "/p")
    key = make_certificate(tmp_path / "site.pem")
    config.write_text(f"certificate = {tmp_path / 'site.pem'}\nkey = {key}\n")
    pin = run_server("--config", config, "--check").stdout.split()[-1]
    with prepared.connect.open("a") as file:
        file.write(f"next_pin = {pin}\n")
    prepared("status", "--wait=20s")

    assert f"every connect file needs pin = {pin}" in reload(server)
    assert setting(server.connect, "pin") == pin
    prepared("status")
    assert pin in forgotten("status", code=77).stderr

    server.restart()  # So that the holders must meet the new key.
    for holder in holders:
        finish(holder)
    assert copyhold.json("leases") == {"leases": []}


def test_deleting_the_servers_own_key_makes_another(copyhold, server):
    holder, before = hold(copyhold, "/a"), setting(server.connect, "pin")
    (server.state / "tls.pem").unlink()
    assert "the key has changed" in reload(server)
    assert setting(server.connect, "pin") != before
    copyhold("acquire", "/a", "--wait=0", code=75)
    finish(holder)


def test_a_renewed_certificate_keeps_the_pin_and_reaches_the_page(config, tmp_path):
    first, second = tmp_path / "first.pem", tmp_path / "second.pem"
    key = make_certificate(first)
    make_certificate(second, key)
    text = (
        "listen = 127.0.0.1:0\nkey = {}\ncertificate = {}\n[http]\nlisten = 127.0.0.1:0\ntls = on"
    )
    config.write_text(text.format(key, first))
    with Server(tmp_path / "state", "--config", config) as server:
        connect = server.connect.read_text()
        assert Web(server, authority=first)("/healthz") == "ok\n"
        config.write_text(text.format(key, second))
        assert "key has changed" not in reload(server)
        assert server.connect.read_text() == connect
        assert Web(server, authority=second).json("status")["role"] == "active"
        with pytest.raises(ssl.SSLCertVerificationError):
            Web(server, authority=first)("/healthz")
        assert server.stop() == 0


@pytest.mark.parametrize("abstract", [False, True])
def test_the_service_manager_is_told(tmp_path, abstract):
    name = f"@{tmp_path}" if abstract else str(tmp_path / "notify")
    with contextlib.closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as manager:
        manager.bind("\0" + name[1:] if abstract else name)
        manager.settimeout(PATIENCE_S)
        with Server(tmp_path / "state", env={"NOTIFY_SOCKET": name}) as server:
            assert manager.recv(99) == b"READY=1"
            Copyhold(server.connect, tmp_path)("status")
            reload(server)
            assert re.fullmatch(rb"RELOADING=1\nMONOTONIC_USEC=\d+", manager.recv(99))
            assert manager.recv(99) == b"READY=1"
            assert server.stop() == 0
            assert manager.recv(99) == b"STOPPING=1"
