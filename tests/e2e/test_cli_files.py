"""The command's side of files and versions: arguments, output, exit codes and copy commands."""

import hashlib
import json
import re
import signal
import subprocess

import pytest
from support.cluster import wait_until
from support.processes import Terminal, numbers_in, state_of


@pytest.fixture
def source(tmp_path):
    (tmp_path / "model").write_text("123456789")
    return tmp_path / "model"


def test_put_ls_get_rm(copyhold, source, tmp_path):
    stored = tmp_path / "store" / "new\nline\x1b"
    (written,) = copyhold.json("put", source, stored, "--sha256")["files"]
    assert (written["path"], written["size_bytes"]) == (str(stored), 9)
    assert written["crc32c"] == "e3069283"
    assert written["sha256"] == hashlib.sha256(b"123456789").hexdigest()
    listing = copyhold("ls", stored.parent).stdout
    assert re.fullmatch(r"sealed +9 B  [\d: -]{19}  new\\x0aline\\x1b\n", listing, re.I)
    quiet = copyhold("get", stored, tmp_path / "copy", "--sealed")
    assert (quiet.stdout, quiet.stderr, (tmp_path / "copy").read_text()) == ("", "", "123456789")
    copyhold("rm", "-r", stored.parent)
    assert copyhold.json("get", stored, tmp_path / "copy", code=66)["status"] == "absent"


def test_a_name_may_begin_with_a_dash(copyhold, tmp_path):
    (tmp_path / "-x").write_text("dash")
    assert copyhold("get", "--", "-x", "-", cwd=tmp_path).stdout == "dash"


def test_an_unverified_file_is_reported_once(copyhold, source):
    assert copyhold("get", source, "-").stderr.count("is unverified") == 1
    assert copyhold("get", source, "-", "--quiet").stderr == ""
    assert copyhold("get", source, "-", "--sealed", "--wait=0", code=65).stdout == ""


def test_get_to_stdout_gives_all_or_nothing(copyhold, tmp_path):
    content = "0123456789abcde\n" * 3 * 4096
    scratch, stored = tmp_path / "scratch", tmp_path / "stored"
    scratch.mkdir()
    (tmp_path / "big").write_text(content)
    copyhold("put", tmp_path / "big", stored)
    env = {"TMPDIR": str(scratch)}
    assert copyhold("get", stored, "-", env=env).stdout == content
    assert "folder" in copyhold("get", tmp_path, "-", env=env, code=64).stderr
    copyhold("-c", 'copyhold get "$0" - > /dev/full', stored, program="sh", env=env, code=74)
    stored.write_text(content[:-1] + "!")
    assert copyhold("get", stored, "-", "--wait=0", env=env, code=65).stdout == ""
    assert list(scratch.iterdir()) == []


def test_placeholders_are_replaced_in_one_pass(copyhold, tmp_path):
    (tmp_path / "{dst} $x").write_text("odd")
    stored = tmp_path / "{src}" / "out"
    copyhold("put", tmp_path / "{dst} $x", stored, "--", "dd", "if={src}", "of={dst}")
    assert stored.read_text() == "odd"


def test_a_copy_commands_output_stays_out_of_the_json(copyhold, source, tmp_path):
    result = copyhold("put", "--json", source, tmp_path / "out", "--", "cp", "-v", "{src}", "{dst}")
    assert len(json.loads(result.stdout)["files"]) == 1
    assert " -> " in result.stderr


def test_put_judges_by_the_exit_status_and_by_the_proof(copyhold, source, tmp_path):
    def put(script, code):
        words = ("--wait", "200ms", "--", "sh", "-c", script, "{src}", "{dst}")
        return copyhold.json("put", source, tmp_path / "out", *words, code=code)

    assert put('cp "$0" "$1"; exit 12', 12)["exit_code"] == 12
    assert put('head -c 4 "$0" > "$1"', 65)["status"] == "incomplete"
    assert not (tmp_path / "out").exists()


def test_copies_in_the_background_run_until_the_proof_is_over(copyhold, tmp_path):
    (tmp_path / "tree").mkdir()
    for name in "abc":
        (tmp_path / "tree" / name).write_text(name)
    gate = tmp_path / "gate"
    late = '(until [ -e "$2" ]; do sleep 0.02; done; cp "$0" "$1"; exec sleep 600) & echo $!'
    words = ("--", "sh", "-c", late, "{src}", "{dst}", gate)
    put = copyhold.start("put", tmp_path / "tree", tmp_path / "out", *words)
    wait_until(lambda: len(put.out().split()) == 3, "the three copy commands")
    gate.touch()
    put.ends()
    assert [(tmp_path / "out" / name).read_text() for name in "abc"] == list("abc")
    assert not any(state_of(pid) for pid in put.out().split())


def test_a_copy_in_the_background_is_stopped_while_in_doubt(copyhold, server, source, tmp_path):
    late = 'sleep 600 & echo $! > "$1"'
    words = ("--ttl", "1s", "--", "sh", "-c", late, "{dst}", tmp_path / "pid")
    put = copyhold.start("put", source, tmp_path / "out", *words)
    (pid,) = numbers_in(tmp_path / "pid")
    server.kill()
    wait_until(lambda: state_of(pid) == "T", "the copy to stop")
    put.terminate()
    put.ends(-signal.SIGTERM)
    assert state_of(pid) is None


def test_write_read_and_verify(copyhold, source, tmp_path):
    stored = tmp_path / "stored"
    copyhold("write", stored, "--", "sh", "-c", 'echo half > "$0"; exit 5', stored, code=5)
    assert copyhold("read", stored, "--wait=0", "--", "echo", "ran", code=65).stdout == ""
    assert copyhold("verify", stored, code=65).stdout.startswith("dirty")
    copyhold("write", stored, "--expect", source, "--", "cp", source, stored)
    script = 'cat "$0"; test -n "$COPYHOLD_TOKEN" && exit 4'
    assert copyhold("read", stored, "--", "sh", "-c", script, stored, code=4).stdout == "123456789"
    stored.write_text("987654321")
    failure = copyhold.json("verify", stored, "--wait=0", code=65)
    assert [file["state"] for file in failure["files"]] == ["corrupt"]
    copyhold("forget", stored)
    assert copyhold("ls", stored).stdout.startswith("unverified")
    copyhold("adopt", stored)
    assert copyhold("verify", stored).stdout.startswith("sealed")


def test_the_life_of_a_series(copyhold, source, tmp_path):
    run = tmp_path / "run"
    copyhold("current", run, code=66)
    copyhold("versions", run, code=66)
    for version in 1, 2, 3:
        source.write_text(f"epoch {version}")
        published = copyhold.json("publish", run, source, "--version", version, "--pointer=latest")
        assert published["version"] == version
    assert copyhold("current", run).stdout == "3\n"
    assert (run / "latest").read_text().strip() == "3"
    assert copyhold("fetch", run, tmp_path / "old", "--version", "2").stdout == "2\n"
    assert (tmp_path / "old" / "model").read_text() == "epoch 2"

    copyhold("switch", run, "2", "--from", "1", code=73)
    copyhold("switch", run, "2", "--from", "3")
    rows = [line.split()[:2] for line in copyhold("versions", run).stdout.splitlines()]
    assert rows == [["VERSION", "STATE"], ["1", "published"], ["2", "current"], ["3", "published"]]
    copyhold("switch", run, "3")

    script = 'echo "$COPYHOLD_VERSION"; copyhold gc "$0" --keep 1'
    pinned = copyhold("pin", run, "--version", "1", "--", "sh", "-c", script, run).stdout
    assert pinned == "1\ndropped version 2\nkept version 1, which is pinned\n"
    assert copyhold.json("gc", run)["dropped"] == [1]
    assert [each["version"] for each in copyhold.json("versions", run)["versions"]] == [3]


def test_watch_prints_each_switch_as_it_comes(copyhold, source, tmp_path):
    run = tmp_path / "run"
    copyhold("publish", run, source, "--version", "1")
    watch = copyhold.start("watch", run, "--json", "--count", "3")
    watch.says('"version": 1')
    copyhold("publish", run, source, "--version", "2")
    copyhold("switch", run, "1")
    assert [json.loads(line)["version"] for line in watch.ends().out().splitlines()] == [1, 2, 1]
    assert copyhold("watch", run, "--wait", "100ms", code=75).stdout == "1\n"


def slow_tree(tmp_path, count):
    """The arguments of a put that takes a second for each file."""
    (tmp_path / "tree").mkdir()
    for name in range(count):
        (tmp_path / "tree" / str(name)).write_bytes(bytes(1 << 20))
    slow = ("sh", "-c", 'sleep 1; cp "$0" "$1"', "{src}", "{dst}")
    return ("put", tmp_path / "tree", tmp_path / "out", "--", *slow)


def test_progress_is_a_bar_on_a_terminal(copyhold, tmp_path):
    with Terminal(["copyhold", *slow_tree(tmp_path, 3)], copyhold.env, columns=70) as terminal:
        assert terminal.ends() == 0
        screen = terminal.screen()
    assert re.search(r"\r\[#+\.+\] 66% 2.0 MiB of 3.0 MiB, [\d.]+ \w+/s, \w+ left", screen)
    assert max(len(frame.replace("\x1b[K", "")) for frame in screen.split("\r")) < 70
    assert screen.endswith("\r\x1b[K")


def test_progress_is_plain_lines_in_a_log(copyhold, tmp_path):
    log = copyhold(*slow_tree(tmp_path, 4), stdin=subprocess.DEVNULL).stderr
    assert re.search(r"^copyhold: .*: \d+% .* of 4.0 MiB, .*/s", log, re.M)
    assert "\x1b" not in log
