"""Writers that die, or whose requests come late, at each step. The proxy only holds requests up."""

import concurrent.futures
import json
import signal

import pytest
from support.cluster import wait_until
from support.s3 import error
from support.s3_servers import READER_KEY, READER_SECRET
from support.trees import make_file

READER = {"AWS_ACCESS_KEY_ID": READER_KEY, "AWS_SECRET_ACCESS_KEY": READER_SECRET}


@pytest.fixture
def put(copyhold, store, tmp_path):
    def run(text, name="f", **options):
        return copyhold("put", make_file(tmp_path / text, text), store.url(name), **options)

    return run


@pytest.fixture
def dies_at(copyhold, store, proxy, tmp_path):
    """Kills a writer of "f" while that request is on its way, and returns the request."""

    def run(kind, *words, name="f", ending=""):
        held = proxy.hold(kind, ending)
        words = words or ("put", make_file(tmp_path / "dead", "dead"), store.url(name))
        writer = copyhold.start(words[0], "--ttl=1s", *words[1:], env=proxy.env)
        held.arrives()
        writer.kill()
        wait_until(lambda: not copyhold.json("leases")["leases"], "its lease to end")
        return held

    return run


def cat(copyhold, store, **options):
    return copyhold("cat", store.url("f"), **options).stdout


@pytest.mark.parametrize("kind", ["put", "part", "parts"])
def test_a_writer_that_dies_before_its_commit_changes_nothing(copyhold, store, put, dies_at, kind):
    put("old")
    theirs = store.client.create_multipart_upload(**store.bucket, Key=store.key("other"))
    dies_at(kind).deliver()
    assert cat(copyhold, store) == "old"
    assert sorted(store.uploads()) == ["f", "other"]
    assert copyhold.json("gc", store.url())["swept"] == 1
    assert (store.keys(), store.uploads()) == (["", "f"], {"other": theirs["UploadId"]})
    assert store.lasting("f") == b"old"


def test_gc_spares_the_upload_of_a_writer_that_lives(copyhold, store, proxy, tmp_path):
    held = proxy.hold("parts")
    writer = copyhold.start("put", make_file(tmp_path / "f", "slow"), store.url("f"), env=proxy.env)
    held.arrives()
    assert copyhold.json("gc", store.url())["swept"] == 0
    held.is_over.set()
    writer.ends()
    assert store.lasting("f") == b"slow"


def test_a_copied_note_aborts_nothing(copyhold, store, put, dies_at):
    dies_at("parts", name="a/f")
    store.copy("a", "b")
    assert copyhold.json("gc", store.url("b"))["swept"] == 1
    assert list(store.uploads()) == ["a/f"]


@pytest.mark.parametrize("command", ["cat", "get", "gc", "lock"])
def test_whoever_comes_next_finishes_a_commit(copyhold, store, put, dies_at, tmp_path, command):
    put("old")
    dies_at("complete")
    assert store.read("f") == b"old"
    more = {"get": [tmp_path / "copy"], "lock": ["--", "true"]}.get(command, [])
    copyhold(command, store.url("f"), *more)
    assert (store.lasting("f"), store.keys(), store.uploads()) == (b"dead", ["", "f"], {})


@pytest.mark.parametrize("then", ["put", "rm"])
def test_a_late_completion_changes_nothing(copyhold, store, put, dies_at, proxy, then):
    late = dies_at("complete")
    put("new", env=proxy.env) if then == "put" else copyhold("rm", store.url("f"), env=proxy.env)
    late.deliver()
    assert proxy.count("abort") == 0
    assert store.tree("") == ({"f": b"new"} if then == "put" else {})
    copyhold("verify", store.url())


def test_a_paused_writer_is_told_that_it_lost(copyhold, store, put, proxy, tmp_path):
    held = proxy.hold("parts")
    words = "--ttl=1s", make_file(tmp_path / "f", "paused"), store.url("f")
    paused = copyhold.start("put", *words, env=proxy.env)
    held.arrives()
    paused.send_signal(signal.SIGSTOP)
    put("new")
    held.is_over.set()
    paused.send_signal(signal.SIGCONT)
    paused.ends(76)
    assert (store.lasting("f"), store.keys(), store.uploads()) == (b"new", ["", "f"], {})


@pytest.mark.parametrize("turn", range(3))
def test_a_completion_that_races_its_repair_harms_nothing(copyhold, store, proxy, tmp_path, turn):
    content = bytes([turn]) * (17 << 20)
    (source := tmp_path / "large").write_bytes(content)
    held = proxy.hold("complete")
    writer = copyhold.start("put", "--ttl=1s", source, store.url("f"), env=proxy.env)
    held.arrives()
    writer.kill()

    def race(request):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(held.deliver)
            return proxy.forward(request)

    proxy.on("complete", race)
    copyhold("gc", store.url(), env=proxy.env)
    assert (store.lasting("f"), store.keys()) == (content, ["", "f"])


def test_a_staging_folder_that_was_deleted_by_hand_loses_nothing(copyhold, store, dies_at):
    dies_at("complete")
    store.delete(store.names()[0])
    assert cat(copyhold, store) == "dead"


def test_gc_aborts_no_upload_whose_object_shows(copyhold, store, dies_at, proxy):
    dies_at("delete", ending=".json")
    assert copyhold.json("gc", store.url(), env=proxy.env)["swept"] == 1
    assert (proxy.count("abort"), store.lasting("f"), store.keys()) == (0, b"dead", ["", "f"])


def test_a_note_of_a_later_release_is_left_alone(copyhold, store, dies_at):
    dies_at("parts")
    _, note = store.keys()
    assert json.loads(store.read(note)) == {"format": 1, "uploads": store.uploads()}
    store.write(note, b'{"format": 2}')
    assert "later release" in copyhold("gc", store.url()).stderr
    assert store.keys() == ["", note]


def test_one_who_may_only_read_waits_for_a_repair(copyhold, store, put, dies_at):
    put("old")
    dies_at("complete")
    refusal = copyhold("cat", "--wait=300ms", store.url("f"), env=READER, code=65)
    assert "copyhold gc" in refusal.stderr and refusal.stdout == ""
    reader = copyhold.start("cat", store.url("f"), env=READER)
    reader.says("waiting")
    copyhold("gc", store.url())
    assert reader.ends().out() == "dead"


@pytest.mark.parametrize("way_out", ["put", "adopt", "rm"])
def test_an_upload_that_a_lifecycle_rule_aborted(copyhold, store, put, dies_at, way_out):
    put("same")
    dies_at("complete")
    upload = {"Key": store.key("f"), "UploadId": store.uploads()["f"]}
    store.client.abort_multipart_upload(**store.bucket, **upload)
    assert copyhold("cat", "--wait=0", store.url("f"), code=65).stdout == ""
    assert "lifecycle" in copyhold("gc", store.url(), code=65).stderr
    put("new") if way_out == "put" else copyhold(way_out, store.url("f"))
    expected = {"put": (0, "new"), "adopt": (0, "same"), "rm": (66, "")}[way_out]
    assert cat(copyhold, store, code=expected[0]) == expected[1]
    copyhold("gc", store.url())
    assert store.names() == ([] if way_out == "rm" else ["f"])


@pytest.mark.parametrize("remover", ["dies", "hears nothing"])
def test_a_late_removal_has_expired(copyhold, store, put, dies_at, proxy, remover):
    """The new file has the old one's bytes and so its ETag, which defeats If-Match."""
    put("same")
    if remover == "dies":
        late = dies_at("delete", "rm", store.url("f"), ending="/f").request
        assert cat(copyhold, store, code=66) == ""
        said = put("same").stderr
    else:
        proxy.on("delete", error(504, "GatewayTimeout"), ending="/f")
        said = copyhold("rm", store.url("f"), env=proxy.env).stderr
        late = next(x for x in proxy.seen if x.kind == "delete" and x.path.endswith("/f"))
        put("same")
    assert "may still be on its way" in said
    assert proxy.forward(late).status == 403
    assert store.lasting("f") == b"same"


def test_a_removal_without_the_right_is_refused_before_its_commit(copyhold, store, put):
    put("kept")
    copyhold("rm", store.url("f"), env=READER, code=77)
    assert cat(copyhold, store) == "kept"
