"""Jobs through the C library."""

from support.puppet import LONG_MS

SRUN = {"SLURM_JOB_ID": "40", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}


def ranks(puppet, world):
    clients = [puppet() for _ in range(world)]
    for rank, client in enumerate(clients):
        client("join", LONG_MS, "run", rank, world)
    return clients


def test_ranks_from_a_launcher_gather_large_values(puppet):
    clients = [puppet(env=SRUN | {"SLURM_PROCID": str(rank)}) for rank in range(2)]
    for client, text in zip(clients, ("ab", "c"), strict=True):
        client("join", LONG_MS)
        client.send("gather", LONG_MS, text, 1_000_000)
    for client in clients:
        assert client.answer() == "ab" * 1_000_000 + "," + "c" * 1_000_000 + ","
    assert [job["name"] for job in clients[0].report("jobs")["jobs"]] == ["slurm-40.0"]
    assert "limit" in clients[0]("gather", LONG_MS, "a", 5_000_000, status=64)


def test_timeout_under_srun_suggests_the_terminal(puppet):
    client = puppet(env=SRUN | {"SLURM_PROCID": "0"})
    client("join", LONG_MS)
    assert "srun --pty" in client("barrier", 0, "start", status=75)


def test_failure_reaches_the_ranks_that_wait(puppet):
    first, second = ranks(puppet, 2)
    first.send("barrier", LONG_MS, "epoch")
    second("leave", "the loss is NaN")
    assert "the loss is NaN" in first.answer(status=76)


def test_once_passes_from_a_rank_that_fails_to_one_other(puppet):
    first, second, third = ranks(puppet, 3)
    key = "../a step/*"
    first.send("once", LONG_MS, key).process.says("running the step")
    second.send("once", LONG_MS, key).process.says(str(first.process.pid))
    third.send("once", LONG_MS, key).process.says(str(first.process.pid))
    assert first("fail", status=74) == "the step broke"
    assert second("succeed") == "ran"
    assert third.answer() == ""
    assert first("once", 0, key) == ""


def test_report_has_only_its_topics_keys(puppet):
    client = puppet()
    assert client.report("jobs") == {"jobs": []}
    assert client.report("status")["sessions"] == 1
    assert "choose status" in client("report", "weather", status=64)
