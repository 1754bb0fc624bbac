"""Whatever happens to a job, a reader sees all the rows of one job."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.cluster import wait_until
from support.spark import program
from support.spark_tables import current, held_table, jobs_in, path_of, table, write

import copyhold as package

DRIVER = """
import sys
from pathlib import Path
from pyspark.sql import SparkSession
from support.spark_tables import held_table, table, write

spark = SparkSession.builder.getOrCreate()
gate = sys.argv[2:]
write(held_table(spark, "new", Path(*gate)) if gate else table(spark, "new"), sys.argv[1])
"""


def executor_at(gate):
    return int(wait_until(lambda: gate.exists() and gate.read_text(), "a task to be halfway"))


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").unlink(missing_ok=True)


@pytest.fixture
def in_background(spark, gate):
    def start(frame, series):
        return pool.submit(write, frame, series)

    with ThreadPoolExecutor(1) as pool:
        yield start
        gate.unlink(missing_ok=True)


def test_of_two_jobs_the_second_is_refused_and_told_who_writes(spark, series, gate, in_background):
    write(table(spark, "old"), series)
    first = in_background(held_table(spark, "first", gate), series)
    executor = executor_at(gate)
    with pytest.raises(Exception, match=r"spark-[0-9a-f-]{36}"):
        write(table(spark.newSession(), "second"), series)
    assert "libcopyhold" not in Path(f"/proc/{executor}/maps").read_text()
    assert b"COPYHOLD_CONNECT" not in Path(f"/proc/{executor}/environ").read_bytes()
    gate.unlink()
    first.result()
    assert current(spark, series) == ["first"]


def test_a_speculative_attempt_wins_and_the_slow_one_adds_nothing(
    spark, series, gate, in_background, copyhold
):
    job = in_background(held_table(spark, "new", gate, others_pass=True), series)
    executor_at(gate)
    job.result()  # The first attempt is still at the gate.
    gate.unlink()
    assert current(spark, series) == ["new"]
    copyhold("verify", series)


def test_an_executor_is_lost_halfway_through_a_file(spark, series, gate, in_background):
    write(table(spark, "old"), series)
    job = in_background(held_table(spark, "new", gate), series)
    os.kill(executor_at(gate), signal.SIGKILL)
    gate.unlink()
    job.result()
    assert current(spark, series) == ["new"]


def is_rename_to(ending):
    return lambda request: request.query.get("destination", "").endswith(ending)


# The request of the driver's at which it dies, how many such go before it, and what stays current.
STEPS = {
    "running tasks": (None, 0, "old"),
    "checking the files": (lambda request: "_output" in request.path, 0, "old"),
    "moving the files": (lambda request: "/v2/" in request.query.get("destination", ""), 2, "old"),
    "writing the manifest": (is_rename_to("v2.json"), 0, "new"),
    "writing the pointer": (is_rename_to("CURRENT"), 0, "new"),
}


@pytest.mark.exhaustive("checking", "pointer")
@pytest.mark.parametrize("step", STEPS)
def test_the_driver_is_killed(
    spark, series, cluster, copyhold, hdfs, hdfs_proxy, gate, tmp_path, step
):
    is_fatal, spared, expected = STEPS[step]
    write(table(spark, "old"), series)
    reached, dead = threading.Event(), threading.Event()

    def stop_at_step(request):
        if is_fatal and is_fatal(request) and sum(map(is_fatal, hdfs_proxy.requests)) > spared:
            reached.set()
            dead.wait()
            return None
        return request.forward()

    for op in ("RENAME", "GETFILESTATUS", "LISTSTATUS", "LISTSTATUS_BATCH"):
        hdfs_proxy.on(op, stop_at_step)
    site = shutil.copytree(hdfs.conf_dir, tmp_path / "conf") / "hdfs-site.xml"
    site.write_text(site.read_text().replace(hdfs.web_addresses[0], hdfs_proxy.address))
    (tmp_path / "driver.py").write_text(DRIVER)
    settings = {"spark.copyhold.ttl": "3s", "spark.cores.max": "1"}
    driver = copyhold.start(
        *cluster.submit(series, **settings),
        *(tmp_path / "driver.py", series, *([] if is_fatal else [gate])),
        program=program("spark-submit"),
        env=cluster.driver_env | {"HADOOP_CONF_DIR": str(site.parent)},
    )
    wait_until(lambda: reached.is_set() or gate.exists() or driver.poll() is not None, step, 180)
    assert driver.poll() is None, driver.err()
    os.killpg(driver.pid, signal.SIGKILL)
    dead.set()
    gate.unlink(missing_ok=True)  # The executor may outlive the driver, and write late.

    assert current(spark, series) == [expected]
    pointed = hdfs.read(f"{path_of(series)}/CURRENT").decode().strip()
    assert jobs_in(spark.read.parquet(f"{series}/v{pointed}")) == ["old"]
    wait_until(lambda: not copyhold.json("leases", series)["leases"], "its session to expire")
    write(table(spark, "again"), series)
    assert current(spark, series) == ["again"]
    copyhold("gc", series)
    copyhold("verify", series)
    versions = [f"v{each['version']}" for each in package.versions(series)]
    assert sorted(hdfs.list(path_of(series))) == [".copyhold", "CURRENT", *sorted(versions)]
