"""Names mean what they mean to cp, rm and Hadoop."""

import os

import pytest
from support.trees import make_file, make_tree, read_tree


@pytest.fixture
def here(copyhold, tmp_path):
    """The command, run in a folder that has the files a and b, and the tree t."""
    make_tree(tmp_path, {"a": "A", "b": "B", "t/c": "C"})
    return lambda *words, **options: copyhold(*words, cwd=tmp_path, **options)


@pytest.mark.parametrize("verb", ["put", "get"])
def test_a_file_goes_into_what_is_spelt_as_a_folder_and_a_tree_becomes_it(here, tmp_path, verb):
    here(verb, "a", "new/")
    here(verb, "b", "new/.")
    here(verb, "t", "new/")
    here(verb, "t/c", ".")
    assert read_tree(tmp_path / "new") == {"a": "A", "b": "B", "c": "C"}
    assert (tmp_path / "c").read_text() == "C"
    assert "with a slash" in here(verb, "a", "new", code=64).stderr
    assert here(verb, "a", "b/", code=None).returncode != 0
    assert (tmp_path / "b").read_text() == "B"


@pytest.mark.parametrize("verb", ["put", "get"])
def test_several_sources_go_into_a_folder(here, tmp_path, verb):
    here(verb, "a", "b", "t/", "new")
    assert read_tree(tmp_path / "new") == {"a": "A", "b": "B", "t/c": "C"}
    assert "would both" in here(verb, "a", "new/a", "clash", code=64).stderr
    assert here(verb, "t", "a", "b", code=None).returncode != 0
    assert not (tmp_path / "clash").exists()
    assert (tmp_path / "b").read_text() == "B"


@pytest.mark.parametrize("verb", ["put", "get"])
def test_the_copy_of_a_link_has_the_name_of_the_link(here, tmp_path, verb):
    (tmp_path / "latest").symlink_to("a")
    here(verb, "latest", "new/")
    assert read_tree(tmp_path / "new") == {"latest": "A"}


def test_several_sources_are_put_in_one_commit(here, tmp_path):
    here("put", "a", "missing", "new", code=66)
    assert not (tmp_path / "new").exists()


def test_stdin_and_cat(here, tmp_path):
    env = {"TMPDIR": str(make_tree(tmp_path / "temporary", {}))}
    here("put", "-", "piped", input="x" * 200_000, env=env)
    here("put", "a", "sealed")
    assert here("cat", "--sealed", "piped", "sealed", env=env).stdout == "x" * 200_000 + "A"
    for words in ["-", "new/"], ["-", "a", "new"]:
        assert "stdin has no name" in here("put", *words, input="", code=64).stderr
    (tmp_path / "sealed").write_text("Z")
    assert here("cat", "sealed", "--wait=0", code=65).stdout == ""
    assert os.listdir(env["TMPDIR"]) == []


def test_rm_takes_several_paths_and_force(here, tmp_path):
    for dots in ".", "t/.", "t/../", "t/none/..":
        assert "will not remove" in here("rm", "-rf", dots, code=64).stderr
    said = here("rm", "gone", "t", "a", "lost", code=66).stderr
    assert "gone does not exist" in said
    assert "lost does not exist" in said
    assert here("rm", "-rf", "gone", "t", "*.none").stderr == ""
    assert os.listdir(tmp_path) == ["b"]
    assert "no globs" in here("rm", "-f", f"file://{tmp_path}/*", code=66).stderr
    assert "has no option -rx" in here("rm", "-rx", "b", code=64).stderr


@pytest.mark.parametrize("target", ["step100", "step100/model", "dangling"])
def test_rm_of_a_link_removes_only_the_link(here, tmp_path, target):
    here("put", "a", "step100/model")
    (tmp_path / "latest").symlink_to(target)
    assert "leave out the slash" in here("rm", "-r", "latest/", code=64).stderr
    here("rm", "-r", "latest")
    assert not (tmp_path / "latest").is_symlink()
    (tmp_path / "latest").symlink_to("step100")
    assert here("cat", "--sealed", "latest/model").stdout == "A"


def test_the_urls_of_frameworks_and_of_hadoop_are_taken(here, tmp_path):
    here("put", f"copyhold+file://{tmp_path}/a", f"copyhold+file://{tmp_path}/x")
    here("put", f"file:{tmp_path}/b", f"file:{tmp_path}/y")
    assert here("cat", "--sealed", "x", "y").stdout == "AB"


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("hdfs:user/me", "hdfs:///path"),
        ("hdfs:/localhost:8020/me", "hdfs://localhost:8020/me for a host"),
        ("s3:/bucket/key", "s3://bucket/path"),
        ("s3a://bucket/key", "not supported"),
        ("copyhold+gs://bucket/key", "not supported"),
    ],
)
def test_a_mangled_url_is_never_a_local_name(here, tmp_path, url, advice):
    assert advice in here("put", "a", url, code=64).stderr
    assert "is not a local file" in here("put", url, "copy", code=64).stderr
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "t"]


def test_a_folder_that_was_written_as_a_host_gets_a_hint(here):
    assert (
        "write hdfs:///user/me/a, with three"
        in here("put", "a", "hdfs://user/me/a", code=64).stderr
    )


def test_habits_from_the_shell_get_a_hint(here):
    said = here("mkdir", "c", code=64).stderr
    assert "put makes the folders" in said
    assert "did you mean" not in said
    assert "no globs" in here("ls", "t/*", code=66).stderr
    assert "no globs" in here("put", "t/*", "new/", code=66).stderr


def test_a_reader_of_every_name_in_a_folder_sees_no_staged_file(copyhold, tmp_path, gate):
    """Hadoop and Spark skip "_" and "." beneath what a glob has matched."""
    dataset = make_tree(tmp_path / "ds", {"old.parquet": "old"})
    source = make_file(tmp_path / "new.parquet", "new")
    put = copyhold.start("put", source, f"{dataset}/", *gate.command)
    gate.wait()
    (staged,) = dataset.glob(".copyhold-*/*.parquet")
    assert staged.name.startswith("_")
    gate.open()
    put.ends()
