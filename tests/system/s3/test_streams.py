"""Streams and fsspec, from Python and the command."""

import io
import os
import random
import subprocess
import zipfile

import fsspec
import pytest
from support.cluster import wait_until

import copyhold as ch
from copyhold.fsspec import S3FileSystem

MIB = 1 << 20
CONTENT = random.Random(0).randbytes(35 * MIB)


@pytest.fixture(autouse=True)
def configured(session, store, monkeypatch):
    for name, value in store.env.items():
        monkeypatch.setenv(name, value)
    fsspec.register_implementation("copyhold+s3", S3FileSystem, clobber=True)


def test_parts_go_out_as_they_are_written_and_show_only_at_the_close(store):
    store.write("f", b"old")
    with ch.open(store.url("f"), "wb", stream=True) as file:
        file.write(CONTENT)
        upload = {"Key": store.key("f"), "UploadId": store.uploads()["f"], **store.bucket}
        wait_until(lambda: len(store.client.list_parts(**upload).get("Parts", [])) == 2, "parts")
        assert store.read("f") == b"old"
    assert (store.lasting("f"), store.keys()) == (CONTENT, ["", "f"])


@pytest.mark.parametrize("size", [1, 17 * MIB])
def test_a_stream_holds_its_path_from_its_opening(copyhold, store, size):
    with pytest.raises(KeyError), ch.open(store.url("f"), "wb", stream=True) as file:
        copyhold("lock", "--wait=0", store.url("f"), "--", "true", code=75)
        file.write(CONTENT[:size])
        raise KeyError
    copyhold("lock", "--wait=0", store.url("f"), "--", "true")
    assert (store.keys(), store.uploads()) == ([""], {})


def test_a_stream_whose_upload_is_aborted_fails(store):
    store.write("f", b"old")
    with pytest.raises(ch.IncompleteError), ch.open(store.url("f"), "wb", stream=True) as file:
        file.write(CONTENT[: 3 * MIB])
        upload = {"Key": store.key("f"), "UploadId": store.uploads()["f"]}
        store.client.abort_multipart_upload(**store.bucket, **upload)
    assert store.lasting("f") == b"old"


def test_a_reader_fetches_only_its_chunks_and_keeps_its_bytes(store, proxy, monkeypatch):
    ch.put_bytes(CONTENT, store.url("f"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    with ch.open(store.url("f"), "rb", stream=True) as file:
        file.seek(20 * MIB)
        assert file.read(100) == CONTENT[20 * MIB :][:100]
        ranges = [x.headers["range"] for x in proxy.seen if x.kind == "get"]
        assert ranges == [f"bytes={20 * MIB}-{20 * MIB + (256 << 10) - 1}"]
        ch.put_bytes(b"new", store.url("f"))
        file.seek(0)
        assert file.read() == CONTENT
    assert ch.get_bytes(store.url("f")) == b"new"


def test_a_changed_object_fails_its_reader(store):
    ch.put_bytes(CONTENT[:MIB], store.url("f"))
    store.write("f", CONTENT[: MIB - 1] + b"!")
    with ch.open(store.url("f"), "rb", stream=True, timeout=0.2) as file:
        assert file.read(10) == CONTENT[:10]
        with pytest.raises(ch.IncompleteError):
            file.read()


def test_programs_that_seek_or_append_work_through_fsspec(store):
    url = f"copyhold+{store.url()}"
    with fsspec.open(f"{url}/a.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("member", CONTENT[: 3 * MIB])
    assert zipfile.ZipFile(io.BytesIO(store.read("a.zip"))).read("member") == CONTENT[: 3 * MIB]
    for mode in "xb", "ab":
        with ch.open(store.url("log"), mode, stream=True) as file:
            file.write(mode.encode())
    fs, _ = fsspec.core.url_to_fs(url)
    fs.makedirs(f"{url}/empty")
    fs.mv(f"{url}/log", f"{url}/deep/log")
    assert fs.ls(url, detail=False) == [f"{url}/{name}" for name in ("a.zip", "deep", "empty")]
    assert fs.cat_file(f"{url}/deep/log") == b"xbab"
    fs.rm(f"{url}/empty", recursive=True)
    assert store.keys() == ["", "a.zip", "deep/log"]


def test_sent_parts_cannot_be_changed_and_the_stream_goes_on(store):
    with ch.open(store.url("f"), "wb", stream=True) as file:
        file.write(CONTENT[: 3 * MIB])
        with pytest.raises(io.UnsupportedOperation, match="stream=False"):
            file.fileno()
        file.write(b"end")
    assert store.lasting("f") == CONTENT[: 3 * MIB] + b"end"

    with pytest.raises(ch.InvalidError), ch.open(store.url("f"), "wb", stream=True) as file:
        file.write(CONTENT[: 3 * MIB])
        file.seek(0)
        file.write(b"header")
    assert store.read("f").endswith(b"end")


def test_a_child_of_fork_leaves_its_parents_upload_alone(store):
    with ch.open(store.url("f"), "wb", stream=True) as file:
        file.write(CONTENT[: 18 * MIB])
        if (child := os.fork()) == 0:
            file.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        file.write(CONTENT[18 * MIB :])
    assert store.lasting("f") == CONTENT


@pytest.mark.plain("copyhold")
def test_memory_is_bounded_at_any_parallelism(copyhold, store, tmp_path):
    """The file is larger than the bound."""
    size, url = 320 * MIB, store.url("f")
    commands = [
        f"head -c {size} /dev/zero | $TIME copyhold put --parallel 64 - {url}",
        f"$TIME copyhold cat --parallel 64 {url} >{tmp_path}/copy",
        f"$TIME copyhold put {tmp_path}/copy {url}",
    ]
    for command in commands:
        env = copyhold.env | {"TIME": "/usr/bin/time -f %M"}
        ran = subprocess.run(command, shell=True, env=env, capture_output=True, check=True)
        assert int(ran.stderr.split()[-1]) < (256 + 24) << 10, command  # 24 MiB for the program.
    assert (tmp_path / "copy").stat().st_size == size
    copyhold("rm", url)
