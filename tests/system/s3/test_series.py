"""Versions in a bucket, and what people do to them with S3's own tools."""

import json
import os
from pathlib import Path

import pytest
from support.cluster import Copyhold, Server, wait_until
from support.s3 import S3Store
from support.trees import make_file, make_tree, read_tree


@pytest.fixture
def publish(copyhold, store, tmp_path):
    def run(version, *options, series="run"):
        source = make_file(tmp_path / "model", f"model {version}")
        return copyhold("publish", store.url(series), source, "--version", version, *options)

    return run


def test_boto3_reads_what_is_published_and_kept(copyhold, store, publish, tmp_path):
    for version in (1, 2, 3):
        publish(version, "--keep", 2)
    copyhold("tag", store.url("run"), 2, "best")
    own = [f".copyhold/{name}.json" for name in ("owner", "tags", "v2", "v3")]
    assert store.keys("run") == [*own, "CURRENT", "v2/model", "v3/model"]
    assert store.lasting("run/CURRENT") == b"3\n"
    (file,) = json.loads(store.read("run/.copyhold/v3.json"))["files"]
    assert store.read(f"run/{file['name']}") == b"model 3"

    copyhold("switch", store.url("run"), 2)
    copyhold("fetch", store.url("run"), tmp_path / "got")
    assert read_tree(tmp_path / "got") == {"model": "model 2"}
    copyhold("drop", store.url("run"), "--all")
    assert (store.keys(), store.uploads()) == ([""], {})


def test_a_series_is_watched_followed_and_reported(copyhold, store, publish):
    run = store.url("run")
    publish(1)
    watch = copyhold.start("watch", run, "--count", 2)
    watch.says("1")
    publish(2)
    assert watch.ends().out() == "1\n2\n"
    assert copyhold("follow", run, "--count", 1, "--", "echo", "{version}").stdout == "2\n"
    name = store.key("run")
    assert name in copyhold("series", store.url()).stdout
    assert name in copyhold("history", run).stdout
    assert name in copyhold("lock", run, "--", *copyhold.command(["why", run], None)).stdout
    assert copyhold("read", f"{run}/v2/model", "--", "echo", "proved").stdout == "proved\n"
    copyhold("forget", run)
    assert name not in copyhold("series", store.url()).stdout
    assert store.lasting("run/v2/model") == b"model 2"


def test_a_pinned_version_is_not_deleted(copyhold, store, publish):
    publish(1)
    holder = copyhold.start("pin", store.url("run"), "--", "sh", "-c", "echo held; sleep 600")
    holder.says("held")
    publish(2, "--keep", 1)
    assert store.lasting("run/v1/model") == b"model 1"
    holder.terminate()
    holder.wait()
    copyhold("gc", store.url("run"))
    assert store.names("run") == [".copyhold", "CURRENT", "v2"]


def test_adopt_takes_what_boto3_wrote(copyhold, store, tmp_path):
    (large := tmp_path / "large").write_bytes(b"0123456789" * 4_000_000)
    store.client.upload_file(str(large), store.bucket["Bucket"], store.key("data/large"))
    store.write("data/deep/small", b"small")
    copyhold("get", "--sealed", store.url("data"), tmp_path / "got", code=65)
    copyhold("adopt", store.url("data"))
    copyhold("get", "--sealed", store.url("data"), tmp_path / "got")
    assert (tmp_path / "got" / "large").read_bytes() == large.read_bytes()
    store.write("data/deep/small", b"other")
    assert "checksum" in copyhold("verify", store.url("data"), code=65).stderr


def test_a_moved_series_is_read_and_adopted(copyhold, store, publish, tmp_path):
    publish(1)
    publish(2)
    store.rename("run", "moved")
    with Server(tmp_path / "state") as new_server:
        again = Copyhold(new_server.connect, tmp_path)
        again.env |= store.env
        again("fetch", store.url("moved"), tmp_path / "got")
        assert read_tree(tmp_path / "got") == {"model": "model 2"}
        again("publish", store.url("moved"), tmp_path / "model", "--version", 1, code=73)
        again("adopt", store.url("moved"))
        again("gc", store.url("moved"), "--keep", 1)
    assert store.tree("moved/v2") == {"model": b"model 2"} and store.keys("moved/v1") == []


@pytest.mark.parametrize(
    ("last", "current"), [("v2/model", 1), ("v2.json", 2), ("CURRENT", 2)], ids=str
)
def test_a_killed_publisher_leaves_whole_versions(copyhold, store, publish, proxy, last, current):
    publish(1)
    held = proxy.hold("complete", last)
    source = make_tree(copyhold.scratch / "next", {"model": "model 2"}) / "model"
    words = "--ttl=1s", store.url("run"), source, "--version", 2
    publisher = copyhold.start("publish", *words, env=proxy.env)
    held.arrives()
    publisher.kill()
    wait_until(lambda: not copyhold.json("leases")["leases"], "its leases to end")
    copyhold("fetch", store.url("run"), copyhold.scratch / "got")
    assert read_tree(copyhold.scratch / "got") == {"model": f"model {current}"}

    publish(3, "--keep", 1)
    held.deliver()
    copyhold("gc", store.url("run"))
    own = [".copyhold/owner.json", ".copyhold/v3.json", "CURRENT"]
    assert (store.keys("run"), store.uploads()) == ([*own, "v3/model"], {})
    assert store.lasting("run/CURRENT") == b"3\n"


def test_ranks_publish_one_version_together(copyhold, store, tmp_path):
    job = "--job", "j", "--world", 2, "--version", 1
    shards = [make_file(tmp_path / f"shard-{rank}", str(rank)) for rank in (0, 1)]
    ranks = [
        copyhold.start("publish", store.url("run"), shard, *job, "--rank", rank)
        for rank, shard in enumerate(shards)
    ]
    assert [rank.ends() and store.read("run/CURRENT") for rank in ranks] == [b"1\n"] * 2
    assert store.tree("run/v1") == {"shard-0": b"0", "shard-1": b"1"}


def test_a_program_writes_in_place_under_a_lease(copyhold, store):
    upload = (
        "import boto3, os, sys; boto3.client('s3', endpoint_url=os.environ['AWS_ENDPOINT_URL'])"
    )
    upload += ".put_object(Bucket=sys.argv[1], Key=sys.argv[2], Body=b'theirs')"
    words = "/usr/bin/python3", "-c", upload, store.bucket["Bucket"], store.key("new/f")
    copyhold("write", store.url("new/f"), "--", *words)
    assert copyhold("cat", "--sealed", store.url("new/f")).stdout == "theirs"
    assert store.keys() == ["", "new/f"]


def test_each_bucket_of_each_server_is_a_store_of_its_own(copyhold, store, proxy, tmp_path):
    unnamed = {"COPYHOLD_S3_NAME": ""}
    other_bucket = S3Store(store.server, store.folder, "other-bucket")
    holder = copyhold.start(
        "lock", store.url(), "--", "sh", "-c", "echo held; sleep 600", env=unnamed
    )
    holder.says("held")
    (lease,) = copyhold.json("leases")["leases"]
    canonical = f"s3://{store.authority}@127.0.0.1:{store.server.port}{store.folder}"
    assert lease["paths"] == [canonical]

    def try_lock(url, code, **env):
        copyhold("lock", "--wait=0", url, "--", "true", env=unnamed | env, code=code)

    try_lock(store.url("f"), 75, AWS_ENDPOINT_URL=store.server.url + "/")
    try_lock(canonical, 75, **proxy.env)
    try_lock(store.url("f"), 0, **proxy.env)
    try_lock(other_bucket.url("f"), 0)
    file = make_file(tmp_path / "f", "x")
    elsewhere = canonical.replace(store.folder, "/elsewhere")
    said = copyhold("put", file, elsewhere, env=unnamed | proxy.env, code=78).stderr
    assert "the configuration leads to" in said and proxy.seen == []


def test_rights_name_a_bucket_of_one_server(copyhold, store, tmp_path):
    connect, file = tmp_path / "alice", make_file(tmp_path / "f", "x")
    connect.write_text(copyhold("user", "add", "alice", "--write", store.url("alice")).stdout)
    alice = {"COPYHOLD_CONNECT": str(connect)}
    copyhold("put", file, store.url("alice/f"), env=alice)
    copyhold("put", file, store.url("bob/f"), env=alice, code=77)
    copyhold("put", file, store.url("alice/f"), env=alice | {"COPYHOLD_S3_NAME": "b"}, code=77)


def test_a_server_of_the_first_release_will_do(store, proxy, tmp_path):
    with Server(tmp_path / "state", build=Path(os.environ["COPYHOLD_RELEASE"]) / "build") as old:
        ours = Copyhold(old.connect, tmp_path)
        ours.env |= store.env
        for version in (1, 2):
            source = make_file(tmp_path / "model", f"model {version}")
            ours("publish", store.url("run"), source, "--version", version, "--keep", 1)
        held = proxy.hold("complete")
        with source.open() as stdin:
            killed = ours.start("put", "--ttl=1s", "-", store.url("f"), env=proxy.env, stdin=stdin)
        held.arrives()
        killed.kill()
        assert ours("cat", store.url("f")).stdout == "model 2"
    assert store.names("run") == [".copyhold", "CURRENT", "v2"]
