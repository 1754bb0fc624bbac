"""The wheel on a bare system with the oldest glibc, and the Debian packages."""

import os
import random
import shutil
import subprocess
import sys

import pytest
from support.cluster import BUILD, ROOT
from support.hdfs import BLOCK_BYTES

SYSROOT = BUILD / "wheel/libraries/x86_64-conda-linux-gnu/sysroot"

MAIN_JOB = """
import os, platform, subprocess as run, sys, time
import copyhold

def serve():
    server = run.Popen(["copyhold-server", "--state", "state", "--listen", "127.0.0.1:0"])
    while not os.path.exists("state/connect") and server.poll() is None:
        time.sleep(0.05)
    return server

def publish(version):
    words = ["copyhold", "publish", series, "shard-{rank}", "--version", str(version)]
    run.run(["copyhold", "exec", "--nproc=4", "--", *words], check=True)

series = sys.argv[1]
os.environ["COPYHOLD_CONNECT"] = "/job/state/connect"
server = serve()
publish(1)
server.kill()
server.wait()
server = serve()
publish(2)
print(copyhold.fetch(series, "fetched"), os.confstr("CS_GNU_LIBC_VERSION"))
"""


def test_the_wheel_installs_offline_and_does_the_main_job_on_glibc_2_17(
    hdfs, hdfs_folder, tmp_path
):
    """The root has that glibc, zlib and a Python, whose own libraries the loader cannot see."""
    root, job = tmp_path / "root", tmp_path / "job"
    shutil.copytree(SYSROOT / "lib64", root / "lib64", symlinks=True)
    shutil.copy(BUILD / "wheel/libraries/lib/libz.so.1", root / "lib64")
    job.mkdir()
    (wheel,) = BUILD.glob("dist/*.whl")
    shutil.copy(wheel, job)
    shards = {f"shard-{n}": random.Random(n).randbytes(2 * BLOCK_BYTES + n) for n in range(4)}
    for name, content in shards.items():
        (job / name).write_bytes(content)

    def run_inside(*command):
        mounts = ["--bind", root, "/", "--ro-bind", BUILD / "wheel/python", "/python"]
        mounts += ["--bind", job, "/job", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        walls = ["--unshare-pid", "--die-with-parent", "--chdir", "/job"]
        env = {"PATH": "/job/venv/bin:/python/bin", "USER": hdfs.user}
        words = [shutil.which("bwrap"), *mounts, *walls, *command]
        result = subprocess.run(words, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run_inside("python", "-m", "venv", "venv")
    run_inside("pip", "install", "--no-index", wheel.name)
    assert run_inside("python", "-c", MAIN_JOB, hdfs.webhdfs_url(hdfs_folder)) == "2 glibc 2.17\n"
    assert {file.name: file.read_bytes() for file in (job / "fetched").iterdir()} == shards
    assert hdfs.read(f"{hdfs_folder}/v2/shard-3") == shards["shard-3"]


@pytest.fixture
def debs():
    return sorted(BUILD.glob("dist/*.deb"))


def test_lintian_accepts_the_debian_packages(debs):
    assert len(debs) >= 5
    command = ["lintian", "--allow-root", "--fail-on", "error,warning", *debs]
    report = subprocess.run(command, capture_output=True, text=True)
    assert report.returncode == 0, report.stdout + report.stderr


def test_the_debian_packages_work_together(debs, copyhold, tmp_path):
    for deb in debs:
        subprocess.run(["dpkg-deb", "--extract", deb, tmp_path], check=True)
    config = tmp_path / "etc/copyhold/server.conf"
    assert config.read_text() == (ROOT / "deploy/server.conf").read_text()
    copyhold("--config", config, "--check", program=tmp_path / "usr/bin/copyhold-server")
    env = {
        "PYTHONPATH": str(tmp_path / "usr/lib/python3/dist-packages"),
        "LD_LIBRARY_PATH": os.fspath(next(tmp_path.glob("usr/lib/*/libcopyhold.so.0")).parent),
    }
    script = (
        "import copyhold, importlib.metadata as m; copyhold.put_bytes(b'hi', 'file');"
        "print(len(m.distribution('copyhold').entry_points))"
    )
    assert copyhold("-c", script, program=sys.executable, env=env, cwd=tmp_path).stdout == "6\n"
    got = copyhold("get", "--sealed", tmp_path / "file", "-", program=tmp_path / "usr/bin/copyhold")
    assert got.stdout == "hi"
