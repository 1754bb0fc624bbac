"""Verified reads, listings, writes in place, and files that Copyhold did not write."""

import os

import pytest
from support.trees import in_namespaces, litter, make_file, make_tree, read_tree, states

FILES = {"a": "one", "d/b": "two"}


@pytest.fixture
def tree(copyhold, tmp_path):
    copyhold("put", make_tree(tmp_path / "source", FILES), tmp_path / "shared/tree")
    return tmp_path / "shared/tree"


def test_a_reader_waits_for_the_sealed_bytes(copyhold, tree, tmp_path):
    (tree / "a").write_text("old")
    get = copyhold.start("get", tree, tmp_path / "got")
    get.says("a is incomplete")
    assert not (tmp_path / "got").exists()
    (tree / "a").write_text("one")
    get.ends(0)
    assert read_tree(tmp_path / "got") == FILES


@pytest.mark.parametrize("harm", [lambda file: file.write_text("TWO"), lambda file: file.unlink()])
def test_a_harmed_file_is_incomplete_and_nothing_is_delivered(copyhold, tree, tmp_path, harm):
    harm(tree / "d/b")
    got = make_tree(tmp_path / "got", {"a": "mine"})
    assert "d/b is incomplete" in copyhold("get", "--wait", "0", tree, got, code=65).stderr
    assert (os.listdir(got), read_tree(got)) == (["a"], {"a": "mine"})
    copyhold("get", "--wait", "0", tree, tmp_path / "new/got", code=65)
    assert not (tmp_path / "new").exists()
    copyhold("read", "--wait", "0", tree, "--", "touch", tmp_path / "ran", code=65)
    assert not (tmp_path / "ran").exists()


def test_a_get_into_a_folder_adds_and_replaces(copyhold, tree, tmp_path):
    got = make_tree(tmp_path / "got", {"a": "old", "mine": "mine"})
    copyhold("get", tree, got)
    assert read_tree(got) == FILES | {"mine": "mine"}
    assert litter(tmp_path) == []


def test_a_get_does_not_leave_its_destination(copyhold, tree, tmp_path):
    outside, got = make_tree(tmp_path / "outside", {}), make_tree(tmp_path / "got", {})
    (got / "d").symlink_to(outside)
    copyhold("get", tree, got, code=64)
    assert (os.listdir(outside), os.listdir(got)) == ([], ["d"])


def test_a_get_does_not_replace_a_folder_or_a_special_file(copyhold, tree, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    copyhold("get", tree / "a", tmp_path / "pipe", code=64)
    copyhold("get", tree / "a", tmp_path / "source", code=64)
    copyhold("get", tree, tmp_path / "source/a", code=64)
    assert (tmp_path / "pipe").is_fifo()


def test_a_file_with_no_seal_is_read_once_it_is_closed(copyhold, tmp_path):
    with (tmp_path / "plain").open("w") as writer:
        writer.write("half")
        writer.flush()
        get = copyhold.start("get", "--json", tmp_path / "plain", tmp_path / "got")
        get.says("still open")
        writer.write(" and half")
    assert "unverified" in get.ends(0).out()
    assert (tmp_path / "got").read_text() == "half and half"


def test_sealed_refuses_a_file_until_it_is_adopted(copyhold, tree, tmp_path):
    make_file(tree / "by-hand", "three")
    assert "no seal" in copyhold("get", "--sealed", tree, tmp_path / "got", code=65).stderr
    copyhold("verify", "--sealed", tree, code=65)
    copyhold("adopt", tree)
    copyhold("get", "--sealed", tree, tmp_path / "got")
    assert read_tree(tmp_path / "got") == FILES | {"by-hand": "three"}


def test_ls_and_verify_say_what_is_wrong(copyhold, tmp_path):
    tree = tmp_path / "tree"
    names = ("flipped", "gone", "good", "short", "d/deep")
    copyhold("put", make_tree(tmp_path / "source", dict.fromkeys(names, "abc")), tree)
    make_tree(tree, {"flipped": "abd", "short": "a", "plain": ""})
    (tree / "gone").unlink()
    copyhold("write", tree / "dirty", "--", "false", code=1)
    common = {"dirty": "dirty", "gone": "missing", "good": "sealed", "short": "corrupt"}
    common["plain"] = "unverified"

    listed = states(copyhold.json("ls", tree))
    assert listed == common | {"d": "folder", "flipped": "sealed"}
    assert list(listed) == sorted(listed)
    verified = states(copyhold.json("verify", tree, code=65))
    assert verified == common | {"d/deep": "sealed", "flipped": "corrupt"}
    copyhold("verify", tree / "d")
    copyhold("ls", tree / "nothing", code=66)


def test_a_write_in_place_is_dirty_until_it_is_sealed(copyhold, tree):
    copyhold("write", tree / "a", "--", "sh", "-c", 'echo half > "$0"; exit 3', tree / "a", code=3)
    assert "dirty" in copyhold("get", tree / "a", "-", code=65).stderr
    copyhold("write", tree / "a", "--", "sh", "-c", 'echo whole > "$0"', tree / "a")
    assert copyhold("read", "--sealed", tree, "--", "cat", tree / "a").stdout == "whole\n"


def test_a_dirty_folder_covers_its_files(copyhold, tree, tmp_path):
    copyhold("write", tree, "--", "touch", tree / "new", tree / "no/such", code=1)
    for name in ("", "d/b", "new"):
        copyhold("get", tree / name, tmp_path / "got", code=65)
    copyhold("put", tmp_path / "source/a", tree / "a")
    assert copyhold("get", tree / "a", "-").stdout == "one"
    copyhold("get", tree, tmp_path / "got", code=65)

    copyhold("write", tree, "--", "rm", tree / "d/b")
    assert states(copyhold.json("verify", tree)) == {"a": "sealed", "new": "sealed"}


def test_a_dirty_folder_can_be_removed(copyhold, tree):
    copyhold("write", tree, "--", "false", code=1)
    copyhold("rm", "-r", tree)
    copyhold("ls", tree, code=66)


def test_a_write_in_place_is_held_to_what_was_expected(copyhold, tmp_path):
    source, target = make_tree(tmp_path / "source", FILES), tmp_path / "shared/target"
    write = ["write", target, "--expect", source, "--wait", "1s", "--"]
    assert (
        "d/b is incomplete"
        in copyhold(*write, "install", "-D", source / "a", target / "a", code=65).stderr
    )
    copyhold("get", target, tmp_path / "got", code=65)
    copyhold(*write, "cp", "-rT", source, target)
    assert states(copyhold.json("verify", target)) == dict.fromkeys(FILES, "sealed")


def test_a_write_that_leaves_nothing_is_incomplete(copyhold, tmp_path):
    failed = copyhold("write", "--wait", "0", tmp_path / "f", "--", "true", code=65)
    assert "nothing was written" in failed.stderr


def test_forget_drops_the_record_and_keeps_the_files(copyhold, tree):
    copyhold("forget", tree)
    assert states(copyhold.json("verify", tree)) == dict.fromkeys(FILES, "unverified")


def test_a_node_local_path_fails_at_once_on_another_host(copyhold, tmp_path):
    scratch = make_tree(tmp_path / "scratch", {})
    on_host = 'hostname "$1"; mount -t tmpfs tmpfs "$2"; shift 2; copyhold "$@"'
    source = make_file(tmp_path / "source", "bytes")
    in_namespaces(copyhold, on_host, "gpu01", scratch, "put", source, scratch / "f")
    get = ["get", "--wait", "1h", scratch / "f", tmp_path / "got"]
    failed = in_namespaces(copyhold, on_host, "gpu02", scratch, *get, code=65)
    assert "is not shared" in failed.stderr
    assert "gpu01" in failed.stderr
