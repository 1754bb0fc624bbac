"""What store.h and multipart.h promise, and the suites that every store passes."""

import itertools
import random

import pytest
from e2e.test_store_conformance import (  # noqa: F401
    column,
    source,
    test_a_download_replaces_its_local_file_and_reports_what_is_missing,
    test_a_proof_passes_only_the_sealed_bytes,
    test_a_proof_sees_a_change_after_the_upload,
    test_a_source_that_changes_is_refused,
    test_an_interrupted_transfer_leaves_the_store_usable,
    test_delete_takes_whole_trees_and_prune_only_empty_folders,
    test_seals_are_the_standard_checksums,
    test_sizes_around_block_boundaries_make_the_round_trip,
    test_stat_and_list_tell_files_from_folders,
    tool,
)
from e2e.test_store_streams import (  # noqa: F401
    seal,
    test_a_proof_sees_a_change_after_the_stream,
    test_a_reader_finds_no_file_where_there_is_none,
    test_a_reader_gives_any_range,
    test_a_reader_goes_on_after_an_interruption,
    test_a_small_file_moves_from_and_to_memory,
    test_nothing_follows_a_failed_write,
    test_open_streams_are_not_disturbed,
    test_streams_that_are_given_up_leave_the_store_usable,
)
from support.s3_servers import Ceph
from support.stores import AWKWARD_NAMES
from support.trees import make_file, make_tree, read_tree

# ruff: noqa: F811

MIB = 1 << 20
NAMES = [name for name in AWKWARD_NAMES if "\\" not in name]


@pytest.mark.parametrize("size", [0, 16 * MIB, 32 * MIB + 1])
def test_parts_are_sealed_as_the_whole_is_and_show_only_when_completed(store, tool, tmp_path, size):
    content = random.Random(size).randbytes(size)
    (local := tmp_path / "source").write_bytes(content)
    file = {"path": store.path("f"), "local": local, "upload_mark": "mark"}
    (sent,) = tool.upload(*tool.begin(file))
    assert (tool.moved, seal(sent)) == (size, seal(tool.seal_local(file)[0]))
    assert column(tool.prove(sent), "verdict") == ["whole"]
    assert tool.find({**sent, "upload_parts": None})[0]["upload_parts"] == sent["upload_parts"]
    assert store.keys() == [""]

    tool.complete(sent)
    assert column(tool.find(sent), "verdict") == ["no_file"]
    assert store.lasting("f") == content
    assert seal(tool.stream({"path": store.path("g")}, content)) == seal(sent)
    for hint in ({}, {"is_sealed": True, "size": 40 * MIB}, {"is_sealed": True, "size": 32 * MIB}):
        (got,) = tool.download({"path": store.path("g"), "local": tmp_path / "copy", **hint})
        assert (tool.moved, seal(got)) == (size, seal(sent))
        assert (tmp_path / "copy").read_bytes() == content


def test_a_reader_fetches_far_ahead_and_goes_back(store, tool):
    content = random.Random(1).randbytes(30 * MIB)
    store.write("f", content)
    ranges = [(at, 3 * MIB, 30 * MIB) for at in range(0, 33 * MIB, 3 * MIB)]
    ranges += [(5, 9, 20 * MIB), (12 * MIB, 9, 0), (1, 29 * MIB, 0)]
    tool.reader_open(store.path("f"))
    assert tool.read_ranges(*ranges) == [content[at : at + count] for at, count, _ in ranges]


def test_many_names_are_looked_up_by_one_listing(store, tool):
    for name in [*(f"é{number}" for number in range(0, 40, 2)), "é1/deep"]:
        store.write(name, b"x")
    kinds = column(tool.stat(*(store.path(f"é{n}") for n in [*range(40), 0])), "kind")
    assert kinds == ["file", "folder", *["file", "missing"] * 19, "file"]


def test_many_names_are_found_on_later_pages(store, proxy):
    names = [f"tensor-{number}" for number in range(64)]
    for name in names:
        store.write(name, b"x")
    proxy.on("list", lambda x: proxy.forward_signed(x, **{"max-keys": 20}), times=999)
    with store.tool(env=store.env | proxy.env) as paged:
        assert column(paged.stat(*map(store.path, names)), "kind") == ["file"] * len(names)
    assert proxy.count("list") >= 4


@pytest.mark.parametrize("page_keys", [2, 1000])
def test_emptied_folders_hide_no_files(copyhold, store, proxy, tmp_path, page_keys):
    """Each staging folder leaves one, and SeaweedFS counts them against a page."""
    files = {"z": "1", "m/z": "2", "m/y/z": "3"}
    for name in (f"{folder}{number}/x" for folder in ("", "m/") for number in range(6)):
        store.write(f"tree/{name}", b"")
        store.client.delete_object(**store.bucket, Key=store.key(f"tree/{name}"))
    for name, text in files.items():
        store.write(f"tree/{name}", text.encode())

    def as_a_gateway_does(request):
        most = min(int(request.query.get("max-keys", page_keys)), page_keys)
        reply = proxy.forward_signed(request, **{"max-keys": most})
        reply.headers["server"] = "nginx"
        return reply

    proxy.on("list", as_a_gateway_does, times=9999)
    copyhold("mv", store.url("tree"), tmp_path / "moved", env=proxy.env)
    assert (read_tree(tmp_path / "moved"), store.keys()) == (files, [""])
    if isinstance(store.server, Ceph):  # It has only keys, so it need not be walked.
        assert any(x.kind == "list" and "delimiter" not in x.query for x in proxy.seen)


@pytest.mark.parametrize("folder", [".uploads", "deep/a.versions"])
def test_nothing_is_written_where_no_listing_shows_it(copyhold, store, proxy, tmp_path, folder):
    files = {f"{folder}/x": "1", "a.uploads/x": "2", "b.versions": "3"}
    source = make_tree(tmp_path / "source", files)
    if not isinstance(store.server, Ceph):
        refusal = copyhold("put", source, store.url("tree"), env=proxy.env, code=64)
        assert "hide a folder" in refusal.stderr
        assert (store.keys(), proxy.count("begin")) == ([""], 0)
        (source / folder / "x").unlink()
        (source / folder).rmdir()
        del files[f"{folder}/x"]
    copyhold("put", source, store.url("tree"))
    assert store.tree("tree") == {name: text.encode() for name, text in files.items()}


def test_awkward_names_are_ordinary_keys(copyhold, store, tmp_path):
    for turn in (1, 2):
        files = {name: f"{turn} {name}" for name in NAMES} | {"a:b [c]*\n%/x1": "", "trash": "t"}
        copyhold("put", make_tree(tmp_path / "source", files), store.url("tree"))
    assert store.keys("tree") == sorted(files)
    assert store.tree("tree") == {name: text.encode() for name, text in files.items()}
    copyhold("get", "--sealed", store.url("tree"), tmp_path / "copy")
    assert read_tree(tmp_path / "copy") == files
    copyhold("rm", "-r", store.url("tree"))
    assert (store.keys(), store.uploads()) == ([""], {})
    copyhold("get", store.url("tree"), tmp_path / "gone", code=66)


def test_a_late_request_about_a_folder_spares_a_file_of_that_name(copyhold, store, proxy, tmp_path):
    (tmp_path / "empty").mkdir()
    copyhold("put", tmp_path / "empty", store.url("name"), env=proxy.env)
    copyhold("rm", "-r", store.url("name"), env=proxy.env)
    late = [x for x in proxy.seen if x.path.endswith("/name/") and x.kind in ("put", "delete")]
    assert len(late) == 2
    for request, text in itertools.product(late, ["", "file"]):
        copyhold("put", make_file(tmp_path / "file", text), store.url("name"))
        proxy.forward(request)
        assert store.lasting("name") == text.encode()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a\\b", "backslash"), ("a\x01", "control"), ("/".join(["d" * 200] * 5), "1024")],
    ids=["backslash", "control", "long"],
)
def test_a_name_that_cannot_be_held_is_refused_at_once(copyhold, store, tmp_path, name, cause):
    tree = make_tree(tmp_path / "source", {"!first": "fine", name: "unfit"})
    assert cause in copyhold("put", tree, store.url("tree"), code=64).stderr
    assert (store.keys(), store.uploads()) == ([""], {})


def test_only_an_empty_folder_gets_a_marker(copyhold, store, tmp_path):
    (make_tree(tmp_path / "source", {"a/b": "1"}) / "c" / "empty").mkdir(parents=True)
    copyhold("put", tmp_path / "source", store.url("new/tree"))
    assert store.keys("new") == ["tree/a/b", "tree/c/empty/"]
    copyhold("get", store.url("new/tree"), tmp_path / "copy")
    assert (tmp_path / "copy" / "c" / "empty").is_dir()


def test_keys_that_cannot_be_files_are_named_and_not_left_out(copyhold, store, proxy, tmp_path):
    def list_also(key):
        def act(request):
            reply = proxy.forward(request)
            entry = f"<Contents><Key>{store.key(key)}</Key><Size>1</Size></Contents></ListB"
            if request.query["prefix"] == store.key("t") + "/" and "max-keys" not in request.query:
                reply.body = reply.body.replace(b"</ListB", entry.encode())
            return reply

        proxy.rules.clear()
        proxy.on("list", act, times=99)

    store.write("t/a", b"file")
    for key, code, cause in ("t/a/b", 73, "both a file"), ("t/../x", 64, "cannot be a file"):
        list_also(key)
        said = copyhold("get", store.url("t"), tmp_path / "copy", env=proxy.env, code=code).stderr
        assert cause in said
    assert not (tmp_path / "copy").exists()


def test_files_are_copied_and_moved_in_and_out(copyhold, store, tmp_path):
    files = {"small": "1", "deep/large": "x" * (17 * MIB)}
    copyhold("put", make_tree(tmp_path / "source", files), tmp_path / "sealed")
    copyhold("cp", "-r", tmp_path / "sealed", store.url("a"))
    copyhold("mv", store.url("a"), store.url("b"))
    assert store.keys() == ["", "b/deep/large", "b/small"]
    again = copyhold.json("put", "--update", tmp_path / "source", store.url("b"))
    assert [file["skipped"] for file in again["files"]] == [True, True]
    copyhold("mv", store.url("b"), tmp_path / "out")
    assert (read_tree(tmp_path / "out"), store.keys()) == (files, [""])


def test_what_s3_cannot_do_is_refused_with_the_reason(copyhold, store, tmp_path):
    file, sign = make_file(tmp_path / "f", "x"), tmp_path / "ran"
    put = "put", file, store.url("f"), "--", "sh", "-c", f"touch {sign}", "{src}", "{dst}"
    in_place = "publish", store.url("run"), "--version=1", "--in-place", "--"
    in_place += "touch", sign, "{dst}"
    for words, reason in (put, "S3 has no rename"), (in_place, "S3 cannot rename"):
        assert reason in copyhold(*words, code=64).stderr
    assert (sign.exists(), store.keys()) == (False, ["", "run/.copyhold/owner.json"])
