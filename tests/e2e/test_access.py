"""Users: their rights, their tokens, and what they can do to each other."""

import hashlib
import json

import pytest
from support.admin import setting
from support.cluster import wait_until
from support.trees import make_file
from support.wire import Wire

DENIED, LOST = 77, 76


@pytest.fixture
def alice(add_user, tmp_path):
    return add_user("alice", "--write", tmp_path / "alice", "--read", tmp_path / "data")


@pytest.fixture
def bob(add_user, tmp_path):
    return add_user("bob", "--write", tmp_path / "bob", "--read", tmp_path / "data")


def test_rights_go_by_whole_components(alice, copyhold, tmp_path):
    source = make_file(tmp_path / "source", "bytes")
    copyhold("put", source, tmp_path / "data/set")
    alice("put", source, tmp_path / "alice/model")
    assert alice("get", tmp_path / "data/set", "-").stdout == "bytes"
    for place in ("data/set", "alice2/model", "alice/../bob/model"):
        assert "alice may not write" in alice("put", source, tmp_path / place, code=DENIED).stderr
    assert "may not read" in alice("acquire", "--shared", tmp_path, code=DENIED).stderr
    assert not (tmp_path / "alice2").exists()


def test_users_are_listed_and_outlast_a_restart(alice, copyhold, server, tmp_path):
    server.restart()
    assert copyhold.json("user", "list")["users"][1] == {
        "name": "alice",
        "admin": False,
        "read": [str(tmp_path / "data")],
        "write": [str(tmp_path / "alice")],
    }
    alice("acquire", tmp_path / "alice")
    assert "exists" in copyhold("user", "add", "alice", code=73).stderr
    assert "no user eve" in copyhold("user", "remove", "eve", code=66).stderr
    copyhold("user", "remove", "admin", code=64)


def test_only_an_administrator_administers(alice, add_user, tmp_path):
    deeds = [("user", "add", "eve"), ("user", "remove", "alice"), ("handover",)]
    for words in [*deeds, ("backup", tmp_path / "backup")]:
        assert "only an administrator" in alice(*words, code=DENIED).stderr
    assert [user["name"] for user in alice.json("user", "list")["users"]] == ["alice"]
    add_user("carol", "--admin")("user", "remove", "alice")


def test_the_server_keeps_only_the_hash_of_a_token(alice, server):
    token = setting(alice.connect, "token").encode()
    assert server.stop() == 0
    kept = b"".join(path.read_bytes() for path in server.state.iterdir() if path.is_file())
    assert hashlib.sha256(token).digest() in kept
    assert token not in kept + server.log().encode()
    assert alice.connect.stat().st_mode & 0o777 == 0o600


def test_removal_ends_an_open_connection_and_its_command(alice, copyhold, tmp_path):
    holder = alice.start("lock", tmp_path / "alice", "--", "sh", "-c", "echo held; sleep 600")
    holder.says("held")
    copyhold("user", "remove", "alice")
    assert holder.wait(60) in (DENIED, LOST)
    assert "alice was removed" in holder.err()
    alice("status", code=DENIED)


def test_a_new_user_does_not_inherit_a_namesakes_session(alice, add_user, copyhold, tmp_path):
    with Wire(alice.connect) as wire:
        wire.open().ask(acquire={"paths": [str(tmp_path / "alice")]})
    copyhold("user", "remove", "alice")
    with Wire(add_user("alice").connect) as heir:
        assert heir.hello(session=wire.session, connection=2).status == LOST


def test_a_lease_is_out_of_another_users_reach(alice, bob, copyhold, tmp_path):
    detached = alice("acquire", "--shared", tmp_path / "data").stdout.strip()
    for deed in ("renew", "release", "revoke"):
        assert "another user's" in bob(deed, detached, code=DENIED).stderr

    with Wire(alice.connect) as hers, Wire(bob.connect) as his:
        token = hers.open().ask(acquire={"paths": [str(tmp_path / "alice")]}).grant.token
        his.open().ask(release={"token": token})
        change = {"path": str(tmp_path / "bob/model"), "seal": {}}
        assert his.ask(commit={"token": token, "changes": [change]}).status == LOST
        assert his.ask(finish={"token": token}).status == LOST
    held = [lease["token"] for lease in copyhold.json("leases")["leases"]]
    assert held == [int(detached), token]


def test_a_session_is_out_of_another_users_reach_even_with_its_key(alice, bob):
    with Wire(alice.connect) as hers, Wire(bob.connect) as his:
        hers.open(key=7)
        assert his.hello(session=hers.session, key=7, connection=2).status == LOST
        assert hers.ask(renew={}).status == 0


def test_a_job_is_out_of_another_users_reach(alice, bob):
    with Wire(alice.connect) as hers, Wire(bob.connect) as his:
        member = hers.open().ask(join={"job": "train", "world": 1}).membership.member
        assert his.open().ask(join={"job": "train", "world": 8, "restart": 5}).status == 0
        his.ask(leave={"member": member, "failure": "sabotage"})
        assert his.ask(barrier={"member": member, "name": "b"}).status == LOST
        guest = his.ask(join={"job": "train", "world": 1, "wrapper": member})
        assert guest.membership.member != member
        assert hers.ask(barrier={"member": member, "name": "b"}).status == 0


def test_no_report_shows_a_path_outside_the_readers_rights(alice, bob, copyhold, tmp_path):
    secret = tmp_path / "alice/secret"
    alice("publish", secret, make_file(tmp_path / "model", "bytes"), "--version", 1)
    alice("acquire", secret)
    alice.start("acquire", secret).says("waiting")
    bob("acquire", tmp_path / "bob/own")
    for topic in ("leases", "why", "history", "top", "jobs", "status"):
        assert "secret" not in json.dumps(bob.json(topic))
    for topic in ("leases", "why", "history", "top"):
        assert "secret" in json.dumps(copyhold.json(topic))
    assert "bob/own" in bob("leases").stdout
    for command in ("why", "ls", "versions", "current", "verify"):
        bob(command, secret, code=DENIED)


def test_a_waiter_is_not_told_the_name_of_a_folder_above_its_rights(bob, copyhold, tmp_path):
    copyhold("acquire", tmp_path)
    assert "held a folder above" in bob("acquire", tmp_path / "bob", "--wait=0", code=75).stderr


def test_names_stay_text_in_the_log_and_on_a_terminal(copyhold, server):
    name = "x\x1b[2J\nforged line\u009b"
    with Wire(server.connect) as wire:
        wire.open(ttl_ms=200, process={"host": name, "login": name, "program": name})
        wire.ask(acquire={"paths": [f"/{name}"]})
        wire.ask(join={"job": name, "world": 2, "cpus": name})
        shown = copyhold("leases").stdout + copyhold("jobs").stdout
    wait_until(lambda: "forged" in server.log(), "the loss to be logged")
    for text in (shown + copyhold("history").stdout, server.log()):
        assert "x\\x1b[2J\\x0aforged line" in text
        assert not {"\x1b", "\u009b"} & set(text)
