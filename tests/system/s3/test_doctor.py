"""`doctor` on the real server, and behind a proxy that makes it unfit in each way."""

import json
import re
import uuid

import pytest
from support.cluster import ROOT
from support.s3 import Reply, S3Store, error
from support.s3_servers import READER_KEY, READER_SECRET, Ceph
from support.trees import make_file, read_tree


def results(copyhold, store, **options):
    checks = copyhold.json("doctor", store.url("new"), **options)["checks"]
    return {check["check"]: check["result"] for check in checks}


@pytest.fixture
def own_bucket(s3_server):
    name = f"b{uuid.uuid4().hex}"
    s3_server.client.create_bucket(Bucket=name)
    return S3Store(s3_server, "/team/alice", name)


def set_versioning(store, state):
    store.client.put_bucket_versioning(**store.bucket, VersioningConfiguration={"Status": state})


def test_the_real_server_is_fit(copyhold, store):
    found = results(copyhold, store)
    trials = ["checksum", "visible", "fencing", "removal", "listing", "rules", "versions", "store"]
    assert [found[name] for name in trials] == ["ok"] * len(trials)
    assert (store.keys(), store.uploads()) == ([""], {})


@pytest.mark.parametrize("flaw", ["checksum", "visible", "fencing", "removal"])
def test_a_server_that_does_not_enforce_a_rule_is_refused(copyhold, store, proxy, flaw):
    def complete_again(request):
        if proxy.count("complete") < 3:
            return proxy.forward(request)
        key = request.path.split("/", 2)[2]
        store.client.put_object(**store.bucket, Key=key, Metadata={"copyhold": "first"})
        return Reply()

    kind, act = {
        "checksum": ("part", lambda x: proxy.forward_signed(x, without=["content-md5"])),
        "visible": ("begin", lambda x: proxy.forward_signed(x, without=["x-amz-meta-copyhold"])),
        "fencing": ("complete", complete_again),
        "removal": ("delete", proxy.forward_signed),
    }[flaw]
    proxy.on(kind, act, times=99)
    found = results(copyhold, store, env=proxy.env, code=78)
    assert [name for name, result in found.items() if result == "failed"] == [flaw]
    assert "store" not in found and store.keys() == [""]


def test_a_server_that_numbers_its_uploads_is_refused_by_every_write(copyhold, store, proxy):
    def number(request):
        reply = proxy.forward(request)
        reply.body = re.sub(rb"<UploadId>[^<]*", b"<UploadId>7", reply.body)
        return reply

    proxy.on("begin", number, times=99)
    file = make_file(copyhold.scratch / "f", "x")
    for words in ("put", file, store.url("f")), ("doctor", store.url()):
        refusal = copyhold(*words, env=proxy.env, code=78)
        assert "unfit" in refusal.stdout + refusal.stderr


def test_lifecycle_rules_and_versioning_are_warned_of(copyhold, own_bucket, proxy):
    def rule(name, prefix, action, status="Enabled"):
        filtered = f"<Filter><Prefix>{prefix}</Prefix></Filter>"
        return f"<Rule><ID>{name}</ID>{filtered}<Status>{status}</Status>{action}</Rule>"

    def abort_after(days):
        name = "AbortIncompleteMultipartUpload"
        return f"<{name}><DaysAfterInitiation>{days}</DaysAfterInitiation></{name}>"

    def as_a_gateway_does(request):
        reply = proxy.forward(request)
        reply.headers["server"] = "nginx"
        return reply

    expire = "<Expiration><Days>30</Days></Expiration>"
    rules = [rule("aged", "team/", expire), rule("hasty", "", abort_after(1))]
    rules += [rule("patient", "", abort_after(7)), rule("elsewhere", "logs/", expire)]
    rules += [rule("off", "", expire, "Disabled")]
    xml = f"<LifecycleConfiguration>{''.join(rules)}</LifecycleConfiguration>".encode()
    proxy.on("get", lambda x: Reply(body=xml) if "lifecycle" in x.query else proxy.forward(x), 99)
    proxy.on("list", as_a_gateway_does, 999)
    set_versioning(own_bucket, "Enabled")
    is_fit = isinstance(own_bucket.server, Ceph)
    said = copyhold("doctor", own_bucket.url(), env=proxy.env, code=0 if is_fit else 78).stdout
    assert re.findall(r"(\w+) +failed", said) == ([] if is_fit else ["listing"])
    assert re.findall(r'warning .* rule "(\w+)"', said) == ["aged", "hasty"]
    assert "frees no room" in said


@pytest.mark.parametrize("state", ["Enabled", "Suspended"])
def test_a_versioned_bucket_is_read_whole_or_refused(copyhold, own_bucket, tmp_path, state):
    store = own_bucket
    set_versioning(store, "Enabled")
    for number in range(20):
        store.write(f"tree/{number}", b"")
        store.client.delete_object(**store.bucket, Key=store.key(f"tree/{number}"))
    store.write("tree/z", b"kept")
    set_versioning(store, state)
    if isinstance(store.server, Ceph):
        copyhold("mv", store.url("tree"), tmp_path / "moved")
        assert read_tree(tmp_path / "moved") == {"z": "kept"}
        return
    for words in ("mv", store.url("tree"), tmp_path / "moved"), ("doctor", store.url()):
        refusal = copyhold(*words, code=78)
        assert "versioned bucket" in refusal.stdout + refusal.stderr
    assert store.read("tree/z") == b"kept"


@pytest.mark.parametrize("reply", [error(404, "NoSuchKey"), error(403, "AccessDenied")])
def test_no_answer_about_versioning_hides_no_file(copyhold, store, proxy, reply):
    store.write("tree/f", b"kept")
    proxy.on("versioning", reply, times=99)
    copyhold("get", store.url("tree"), copyhold.scratch / "copy", env=proxy.env)
    assert read_tree(copyhold.scratch / "copy") == {"f": "kept"}
    assert bool(proxy.count("versioning")) != isinstance(store.server, Ceph)


def policy_in_manual(heading):
    page = (ROOT / "docs" / "guide" / "s3.md").read_text()
    return json.loads(re.search(rf"{heading}.*?```json\n(.*?)```", page, re.DOTALL)[1])


def test_the_manuals_policies_are_enough(copyhold, own_bucket, tmp_path):
    """On SeaweedFS, whose policies have no conditions to try, this user may only read."""
    store, theirs = own_bucket, {"AWS_ACCESS_KEY_ID": READER_KEY}
    theirs["AWS_SECRET_ACCESS_KEY"] = READER_SECRET
    is_ceph = isinstance(store.server, Ceph)

    def grant(heading):
        policy = policy_in_manual(heading)
        for statement in policy["Statement"]:
            statement["Principal"] = {"AWS": [f"arn:aws:iam:::user/{READER_KEY}"]}
        text = json.dumps(policy).replace("my-bucket", store.authority)
        if is_ceph:
            store.client.put_bucket_policy(**store.bucket, Policy=text)

    grant("A writer needs")
    file = make_file(tmp_path / "model", "model")
    for version in (1, 2):
        words = store.url("run"), file, "--version", version, "--keep", 1
        assert "left" not in copyhold("publish", *words, env=theirs if is_ceph else {}).stderr
    assert store.names("run") == [".copyhold", "CURRENT", "v2"]

    grant("A reader needs")
    copyhold("fetch", store.url("run"), tmp_path / "got", env=theirs)
    copyhold("get", store.url("missing"), tmp_path / "none", env=theirs, code=66)
    copyhold("put", file, store.url("f"), env=theirs, code=77)
