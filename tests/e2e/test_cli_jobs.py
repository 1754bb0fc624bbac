"""barrier, gather, once, and a publish by several ranks."""

import signal
import socket

import pytest
from support.cluster import wait_until


def rank(number, world):
    return ("--job", "run7", "--rank", number, "--world", world)


def await_arrivals(copyhold, count):
    def arrived():
        jobs = copyhold.json("jobs")["jobs"]
        return [b["arrived"] for job in jobs for b in job["barriers"] if not b["opened"]]

    wait_until(lambda: arrived() == [count], f"{count} ranks to arrive")


def test_gather_prints_one_line_for_each_rank(copyhold):
    values = ["-0.5", "", "two\nlines"]
    first = copyhold.start("gather", "g", values[0], *rank(0, 3))
    second = copyhold.start("gather", "g", values[1], *rank(1, 3))
    assert copyhold.json("gather", "g", values[2], *rank(2, 3))["values"] == values
    assert first.ends().out() == second.ends().out()
    assert first.out().lower() == "-0.5\n\ntwo\\x0alines\n"


def test_a_timeout_names_the_missing_ranks_and_does_not_end_the_attempt(copyhold):
    patient = copyhold.start("barrier", "epoch", *rank(0, 5))
    other = copyhold.start("barrier", "epoch", *rank(2, 5))
    await_arrivals(copyhold, 2)
    message = copyhold("barrier", "epoch", *rank(4, 5), "--wait", "100ms", code=75).stderr
    missing = message.partition("missing")[2]
    assert [digit for digit in "01234" if digit in missing] == ["1", "3"]

    for late in [copyhold.start("barrier", "epoch", *rank(number, 5)) for number in (1, 3, 4)]:
        late.ends()
    patient.ends()
    other.ends()


def test_a_rank_in_use_and_another_world_size_are_refused_by_name(copyhold):
    first = copyhold.start("barrier", "b", *rank(0, 2))
    await_arrivals(copyhold, 1)
    for intruder in rank(0, 2), rank(1, 3):
        message = copyhold("barrier", "b", *intruder, code=73).stderr
        assert socket.gethostname() in message
        assert "run7" in message
    copyhold("barrier", "b", *rank(1, 2))
    first.ends()


def test_waiters_say_which_living_rank_has_not_arrived(copyhold):
    script = "test $RANK = 1 && exec sleep 600; exec copyhold barrier epoch"
    ranks = [copyhold.start("exec", *rank(r, 2), "--", "sh", "-c", script) for r in range(2)]
    ranks[0].says(f"1 ({socket.gethostname()}")


@pytest.mark.parametrize("requeued", ["41", "42"])
def test_a_resubmitted_job_is_told_of_the_one_that_runs(copyhold, requeued):
    def submit(job_id):
        slurm = {"SLURM_JOB_ID": job_id, "SLURM_STEP_ID": "0", "SLURM_PROCID": "0"}
        env = slurm | {"SLURM_STEP_NUM_TASKS": "1"}
        env["SLURM_RESTART_COUNT"] = "1" if job_id == requeued else "0"
        return copyhold.start("exec", "--job=run7", "--", "sh", "-c", "echo up; sleep 600", env=env)

    first = submit("41")
    first.says("up")
    second = submit("42").ends(73)
    for word in f"{socket.gethostname()} in slurm-41", "run7", str(first.pid):
        assert word in second.err()
    assert (second.out(), first.poll()) == ("", None)


def test_one_of_eight_builds_and_seven_see_who(copyhold, tmp_path):
    build = 'echo $PPID >> "$0/builders"; until [ -e "$0/go" ]; do sleep 0.02; done'
    words = ("--", "sh", "-c", build, tmp_path)
    ranks = [copyhold.start("once", "cache", *rank(r, 8), *words) for r in range(8)]
    builders = tmp_path / "builders"
    builder = wait_until(lambda: builders.exists() and builders.read_text().strip(), "a builder")
    for waiter in ranks:
        if waiter.pid != int(builder):
            waiter.says(builder)
    (tmp_path / "go").touch()
    for each in ranks:
        each.ends()
    copyhold("once", "cache", *rank(0, 8), *words)
    assert builders.read_text().split() == [builder]


def test_another_rank_takes_over_from_one_that_fails_or_dies(copyhold):
    copyhold("once", "k", *rank(0, 3), "--", "sh", "-c", "exit 3", code=3)
    words = ("--ttl", "1s", "--", "sh", "-c", "echo up; sleep 600")
    dying = copyhold.start("once", "k", *rank(1, 3), *words)
    dying.says("up")
    heir = copyhold.start("once", "k", *rank(2, 3), "--", "echo", "built")
    heir.says(str(dying.pid))
    dying.kill()
    assert heir.ends().out() == "built\n"
    assert copyhold("once", "k", *rank(0, 3), "--", "echo", "again").stdout == ""
    assert copyhold("once", "k", "--per-node", *rank(0, 3), "--", "echo", "node").stdout == "node\n"


def test_a_failed_publish_ends_the_attempt_for_all(copyhold, tmp_path):
    (tmp_path / "shard-0").write_text("0")
    words = ("publish", tmp_path / "run", "--version", "1")
    sound = copyhold.start(*words, tmp_path / "shard-0", *rank(0, 2))
    await_arrivals(copyhold, 1)
    copyhold(*words, tmp_path / "shard-1", *rank(1, 2), code=66)
    assert "shard-1" in sound.ends(76).err()
    copyhold("current", tmp_path / "run", code=66)


def test_an_interrupted_publish_ends_the_attempt_for_all(copyhold, tmp_path):
    ranks = []
    for number in range(2):
        shard = tmp_path / f"shard-{number}"
        shard.write_text("x")
        words = ("publish", tmp_path / "run", shard, "--version=1", "--ttl=5m")
        ranks.append(copyhold.start(*words, *rank(number, 3)))
    await_arrivals(copyhold, 2)
    ranks[1].terminate()
    ranks[1].ends(-signal.SIGTERM)
    ranks[0].ends(76)
