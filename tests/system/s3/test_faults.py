"""What AWS documents that S3 may do, and no server here does by itself. The proxy fakes it."""

import random

import pytest
from support.s3 import Reply, error
from support.trees import make_file, make_tree, read_tree

CONTENT = random.Random(0).randbytes(33 << 20)
WRITES = ["list", "begin", "put", "part", "parts", "complete", "head", "delete"]


@pytest.fixture
def copyhold(copyhold, proxy):
    copyhold.env |= proxy.env
    return copyhold


@pytest.fixture
def file(tmp_path):
    return make_file(tmp_path / "f", "new")


@pytest.mark.parametrize(
    "fault",
    [error(503, "SlowDown"), error(500, "InternalError"), error(400, "RequestTimeout"), None],
    ids=["throttled", "internal", "timeout", "dropped"],
)
def test_each_request_is_tried_again(copyhold, store, proxy, file, fault):
    for kind in [*WRITES, "get"]:
        if kind != "head" or not fault or fault.status != 400:  # A HEAD cannot tell its code.
            proxy.on(kind, fault, times=3)
    copyhold("put", file, store.url("f"))
    assert copyhold("cat", store.url("f")).stdout == "new"
    assert [rule for rule in proxy.rules if rule[2]] == []
    assert (store.keys(), store.uploads()) == (["", "f"], {})


def test_answers_that_are_lost_change_nothing(copyhold, store, proxy, tmp_path):
    (large := tmp_path / "large").write_bytes(CONTENT)
    for kind in WRITES[2:]:  # A lost answer to "begin" leaves an empty upload.
        proxy.on(kind, proxy.lose_answer, times=2)
    copyhold("put", large, store.url("f"))
    assert (store.lasting("f"), store.keys(), store.uploads()) == (CONTENT, ["", "f"], {})


@pytest.mark.parametrize(
    "body", [b" \n<Error><Code>InternalError</Code></Error>", b"  ", b"<Fine/>"], ids=len
)
def test_a_200_does_not_prove_a_completion(copyhold, store, proxy, file, body):
    store.write("f", b"old")
    proxy.on("complete", Reply(200, body), times=2)
    copyhold("put", file, store.url("f"))
    assert (proxy.count("complete"), store.lasting("f")) == (3, b"new")


def test_a_store_that_never_completes_is_reported(copyhold, store, proxy, file):
    proxy.on("complete", error(200, "InternalError", "<Message>no disk</Message>"), times=999)
    said = copyhold("put", "--wait=500ms", file, store.url("f"), code=65).stderr
    assert "answered 200 InternalError (no disk)" in said and "was committed" in said


def test_throttling_ends_at_the_deadline(copyhold, store, proxy, file):
    proxy.on("begin", error(503, "SlowDown"), times=999)
    assert "SlowDown" in copyhold("put", "--wait=500ms", file, store.url("f"), code=69).stderr
    assert proxy.count("begin") < 12


@pytest.mark.parametrize("server_checks", [True, False])
def test_a_damaged_part_is_sent_again(copyhold, store, proxy, file, server_checks):
    def damage(request):
        request.body = b"bad"
        return proxy.forward_signed(request, without=[] if server_checks else ["content-md5"])

    proxy.on("part", damage)
    copyhold("put", file, store.url("f"))
    assert (store.lasting("f"), store.keys(), store.uploads()) == (b"new", ["", "f"], {})


def test_a_part_that_is_acknowledged_and_not_kept_is_noticed(copyhold, store, proxy, file):
    proxy.on("part", Reply(headers={"etag": '"22af645d1859cb5ca6da0c484f1f37ea"'}))
    assert "uploading" in copyhold("put", file, store.url("f")).stderr
    assert (store.lasting("f"), store.uploads()) == (b"new", {})


def test_an_etag_need_not_be_an_md5(copyhold, store, proxy, file):
    real, encrypted = b"22af645d1859cb5ca6da0c484f1f37ea", b"0123456789abcdef" * 2

    def as_with_kms(request):
        request.body = request.body.replace(encrypted, real)
        reply = proxy.forward_signed(request, without=["content-md5"])
        reply.body = reply.body.replace(real, encrypted)
        if request.kind == "part":
            reply.headers |= {"etag": encrypted.decode(), "x-amz-server-side-encryption": "aws:kms"}
        return reply

    proxy.on("", as_with_kms, times=99)
    copyhold("put", file, store.url("f"))
    assert (proxy.count("part"), store.lasting("f")) == (1, b"new")


def test_listings_of_keys_and_parts_are_paged(copyhold, store, proxy, tmp_path):
    files = {f"{folder}/{number}": "x" for folder in "ab" for number in range(20)}
    source = make_tree(tmp_path / "source", files)
    (source / "large").write_bytes(CONTENT)
    proxy.on("list", lambda x: proxy.forward_signed(x, **{"max-keys": 3}), times=999)
    proxy.on("parts", lambda x: proxy.forward_signed(x, **{"max-parts": 2}), times=999)
    copyhold("put", source, store.url("t"))
    assert any("part-number-marker" in request.query for request in proxy.seen)
    store.copy("t", "unsealed")
    copyhold("get", store.url("unsealed"), tmp_path / "copy")
    assert (tmp_path / "copy" / "large").read_bytes() == CONTENT
    (tmp_path / "copy" / "large").unlink()
    assert read_tree(tmp_path / "copy") == files


@pytest.mark.parametrize(
    "body", [b"<html>Welcome</html>", b"<ListBucketResult><IsTr", b""], ids=len
)
def test_what_is_no_listing_does_not_read_as_an_empty_folder(copyhold, store, proxy, body):
    proxy.on("list", Reply(200, body), times=99)
    failed = copyhold("ls", store.url(), code=None)
    assert failed.returncode in (74, 78) and "endpoint" in failed.stderr


@pytest.mark.parametrize("command", ["get", "cat"])
def test_a_download_goes_on_where_it_broke(copyhold, store, proxy, tmp_path, command):
    def cut(request):
        reply = proxy.forward(request)
        reply.cut_after = len(reply.body) // 2
        return reply

    text = CONTENT[: 17 << 20].hex()
    copyhold("put", make_file(tmp_path / "f", text), store.url("f"))
    proxy.on("get", cut, times=6)
    more = [tmp_path / "copy"] * (command == "get")
    said = copyhold(command, store.url("f"), *more).stdout
    assert (more[0].read_text() if more else said) == text
    assert any("if-match" in request.headers for request in proxy.seen)


def test_two_objects_are_never_joined(copyhold, store, proxy, tmp_path):
    def replace_half_way(request):
        reply = proxy.forward(request)
        store.write("f", b"B" * 1000)
        reply.cut_after = 500
        return reply

    store.write("f", b"A" * 1000)
    proxy.on("get", replace_half_way, ending="/f")
    copyhold("get", store.url("f"), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"B" * 1000


@pytest.mark.plain("copyhold")
@pytest.mark.parametrize("offset", ["-3h", "+3h"])
def test_a_wrong_clock_is_corrected(copyhold, store, proxy, file, offset):
    wrong = {"program": "faketime", "env": {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}}
    for words in ("put", file, store.url("f")), ("rm", store.url("f")):
        copyhold("-f", offset, "copyhold", *words, **wrong)
    assert store.names() == []
    times = [x.headers["x-amz-date"][:11] for x in proxy.seen if "x-amz-date" in x.headers]
    assert times[0] != times[-1]


@pytest.mark.parametrize(
    "refusal",
    [
        error(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-west-1"}),
        error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"),
    ],
    ids=["header", "body"],
)
def test_a_bucket_in_another_region_is_found(copyhold, store, proxy, file, refusal):
    def serve(request):
        scope = request.headers.get("authorization") or request.query["X-Amz-Credential"]
        return proxy.forward_signed(request) if "/eu-west-1/s3/" in scope else refusal

    proxy.on("", serve, times=99)
    copyhold("put", file, store.url("f"))
    assert store.read("f") == b"new"


def test_a_missing_bucket_is_not_a_missing_file(copyhold, tmp_path):
    said = copyhold("fetch", "s3://no-such-bucket/run", tmp_path / "got", code=78).stderr
    assert "NoSuchBucket" in said
