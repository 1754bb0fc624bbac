"""Publishing, switching, pinning and dropping versions."""

import json
import os
import shutil

import pytest
from support.trees import in_namespaces, litter, make_file, make_tree, read_tree

SHORT_COPY = ["--", "sh", "-c", 'head -c 3 "$0" > "$1"', "{src}", "{dst}"]


def start_rank(copyhold, series, rank, world, *words, version=1):
    words = words or [make_tree(series.scratch / "nothing", {})]
    job = ["--job", "train", "--rank", rank, "--world", world]
    return copyhold.start("publish", series.path, "--version", version, *job, *words)


def hold_pin(copyhold, series, version, gate):
    script = 'touch "$0"; until [ -e "$1" ]; do sleep 0.02; done'
    command = ["--", "sh", "-c", script, gate.reached, gate.opened]
    pin = copyhold.start("pin", series.path, "--version", version, *command)
    gate.wait()
    return pin


def test_what_a_publish_leaves_on_storage(copyhold, series):
    copyhold("current", series.path, code=66)
    series.publish(7, content="123456789")
    stored = read_tree(series.path)
    manifest = json.loads(stored.pop(".copyhold/v7.json"))
    assert manifest.pop("published_ms") > 0
    assert manifest == {
        "format": 1,
        "version": 7,
        "pointer": "CURRENT",
        "files": [{"name": "v7/model", "size_bytes": 9, "crc32c": "e3069283"}],
    }
    server = copyhold.json("status")["server"]
    assert json.loads(stored.pop(".copyhold/owner.json")) == {"format": 1, "server": server}
    assert stored == {"CURRENT": "7\n", "v7/model": "123456789"}
    assert copyhold("current", series.path).stdout == "7\n"
    assert series.fetch() == {"model": "123456789"}


def test_the_pointer_keeps_the_name_that_it_was_given(series):
    series.publish(1, "--pointer", "latest")
    series.publish(2)
    assert (series.path / "latest").read_text() == "2\n"
    assert not (series.path / "CURRENT").exists()
    series.publish(3, "--pointer", "../out", code=64)


def test_ranks_with_shards_in_one_folder_write_at_once(copyhold, series, tmp_path, gate):
    sources = [make_tree(tmp_path / f"{rank}/ckpt", {f"shard-{rank}": "x"}) for rank in (0, 1)]
    slow = start_rank(copyhold, series, 0, 3, sources[0], *gate.command)
    gate.wait()
    others = [start_rank(copyhold, series, 1, 3, sources[1]), start_rank(copyhold, series, 2, 3)]
    others[0].says("barrier")
    assert (series.path / "v1/ckpt/shard-1").exists()
    copyhold("current", series.path, code=66)
    gate.open()
    for rank in (*others, slow):
        rank.ends(0)
        assert series.pointer() == "1\n"
    assert series.fetch() == {"ckpt/shard-0": "x", "ckpt/shard-1": "x"}


def test_a_short_copy_fails_every_rank_and_publishes_nothing(copyhold, series, tmp_path):
    series.publish(1)
    good = start_rank(copyhold, series, 0, 2, make_file(tmp_path / "a", "whole"), version=2)
    good.says("barrier")
    source = make_file(tmp_path / "b", "whole")
    start_rank(copyhold, series, 1, 2, source, "--wait", "1s", *SHORT_COPY, version=2).ends(65)
    assert "3 bytes of 5 bytes" in good.ends(76).err()
    assert (series.pointer(), series.fetch()) == ("1\n", {"model": "weights 1"})

    # What the failed attempt did commit is no part of the next one's version.
    series.publish(2)
    assert read_tree(series.path / "v2") == series.fetch() == {"model": "weights 2"}


def test_every_rank_is_told_why_the_switch_failed(copyhold, series, tmp_path):
    series.publish(1)
    series.publish(2)
    first = start_rank(copyhold, series, 0, 2, make_file(tmp_path / "a", "1"), version=3)
    first.says("barrier")
    copyhold("switch", series.path, 1)
    second = start_rank(copyhold, series, 1, 2, version=3)
    assert first.ends(73).err().splitlines()[-1].removeprefix("copyhold: ") in second.ends(73).err()
    assert series.pointer() == "1\n"


def test_ranks_that_disagree_on_the_number_publish_nothing(copyhold, series, tmp_path):
    source = make_file(tmp_path / "a", "1")
    for rank in [start_rank(copyhold, series, n, 2, source, version=n + 1) for n in (0, 1)]:
        rank.ends(65)
    copyhold("current", series.path, code=66)


def test_ranks_on_disks_of_their_own_publish_nothing(copyhold, series, tmp_path):
    series.path.mkdir()
    script = """
        for rank in 0 1; do
            echo $rank > "$2/shard-$rank"
            unshare --mount --uts sh -c '
                hostname gpu$0; mount -t tmpfs tmpfs "$1"
                copyhold publish "$1" "$2" --version 1 --job j --rank $0 --world 2; echo $?
            ' $rank "$1" "$2/shard-$rank" &
        done
        wait
    """
    result = in_namespaces(copyhold, script, series.path, tmp_path)
    assert result.stdout == "65\n65\n"
    assert "is not shared" in result.stderr


def test_sources_with_one_name_and_no_sources_are_refused(copyhold, series, tmp_path):
    sources = [make_file(tmp_path / folder / "model", folder) for folder in "ab"]
    failed = copyhold("publish", series.path, *sources, "--version", 1, code=64)
    assert "would both be stored as" in failed.stderr
    assert not series.path.exists()
    empty = make_tree(tmp_path / "empty", {})
    assert "no files" in copyhold("publish", series.path, empty, "--version", 1, code=65).stderr


def test_a_version_of_more_files_than_a_lease_can_name(copyhold, series, tmp_path):
    files = {f"{number % 7}/{number}": str(number) for number in range(1100)}
    copyhold("publish", series.path, make_tree(tmp_path / "ckpt", files), "--version", 1)
    assert series.fetch() == {f"ckpt/{name}": text for name, text in files.items()}
    series.publish(2, "--keep", 1)
    assert series.stored() == ["CURRENT", "v2", "v2.json"]


def test_a_published_version_cannot_be_changed(copyhold, series, tmp_path, gate):
    series.publish(1)
    model, other = series.path / "v1/model", make_file(tmp_path / "other", "other")
    gate.open()
    copyhold("put", other, model, *gate.command, code=73)
    series.publish(1, *gate.command, content="other", code=73)
    assert not gate.reached.exists()
    copyhold("rm", model, code=73)
    copyhold("rm", "-r", series.path, code=73)
    copyhold("write", model, "--", "rm", model, code=73)
    copyhold("write", series.path, "--", "rm", model, code=73)
    assert series.fetch() == {"model": "weights 1"}


def test_a_pin_defers_a_drop_until_a_later_gc(copyhold, series, gate):
    series.publish(1)
    pin = hold_pin(copyhold, series, 1, gate)
    series.publish(2)
    series.publish(3, "--keep", 1)
    assert series.stored() == ["CURRENT", "v1", "v1.json", "v3", "v3.json"]
    assert copyhold.json("gc", series.path)["deferred"] == [1]
    gate.open()
    pin.ends(0)
    assert copyhold.json("gc", series.path)["dropped"] == [1]
    assert series.stored() == ["CURRENT", "v3", "v3.json"]


def test_collectors_at_once_drop_each_version_once(copyhold, series):
    for version in range(1, 9):
        series.publish(version)
    collectors = [copyhold.start("gc", "--json", "--keep", 1, series.path) for _ in range(3)]
    dropped = [n for gc in collectors for n in json.loads(gc.ends(0).out())["dropped"]]
    assert sorted(dropped) == list(range(1, 8))
    assert series.stored() == ["CURRENT", "v8", "v8.json"]


def test_a_rolled_back_number_is_reused_once_its_pins_are_gone(copyhold, series, tmp_path, gate):
    series.publish(1)
    series.publish(2)
    pin = hold_pin(copyhold, series, 2, gate)
    copyhold("switch", series.path, 1, "--from", 5, code=73)
    copyhold("switch", series.path, 1, "--from", 2)
    assert (series.pointer(), series.fetch()) == ("1\n", {"model": "weights 1"})

    again = copyhold.start("publish", series.path, make_file(tmp_path / "b", "b"), "--version", 2)
    again.says("must be dropped first")
    assert read_tree(series.path / "v2") == {"model": "weights 2"}
    gate.open()
    pin.ends(0)
    again.ends(0)
    assert read_tree(series.path / "v2") == series.fetch() == {"b": "b"}


def test_watch_reports_every_switch(copyhold, series):
    series.publish(4)
    watch = copyhold.start("watch", series.path, "--count", 4)
    watch.says("4\n")
    series.publish(5)
    copyhold("switch", series.path, 4)
    series.publish(6)
    assert watch.ends(0).out() == "4\n5\n4\n6\n"


def test_gc_removes_the_empty_folder_that_an_earlier_drop_left(copyhold, series):
    series.publish(1)
    litter_of_a_dead_writer = series.path / "v1" / "deep" / ".copyhold-1-0123456789abcdef"
    (litter_of_a_dead_writer / "trash").mkdir(parents=True)
    (series.path / ".copyhold-2-0123456789abcdef.leaving").touch()
    series.publish(2, "--keep", 1)
    (series.path / "videos").mkdir()
    (series.path / "v0" / "logs").mkdir(parents=True)
    (series.path / "v0" / "notes").write_text("not Copyhold's")
    assert (series.path / "v1").exists()
    copyhold("gc", series.path)
    assert not (series.path / "v1").exists()
    assert litter(series.path) == []
    assert (series.path / "videos").is_dir()
    assert (series.path / "v0" / "logs").is_dir()


def test_gc_restores_manifests_and_the_pointer(copyhold, series):
    series.publish(1)
    series.publish(2)
    before = read_tree(series.path)
    shutil.rmtree(series.path / ".copyhold")
    (series.path / "CURRENT").unlink()
    copyhold("gc", series.path)
    assert read_tree(series.path) == before
    assert litter(series.path) == []


@pytest.mark.parametrize("names", [["v1", "CURRENT"], ["v1", "CURRENT", ".copyhold"]])
def test_a_series_that_was_emptied_by_hand_names_forget(copyhold, series, tmp_path, names):
    series.publish(1)
    for name in names:
        os.rename(series.path / name, tmp_path / name)
    fetch = copyhold("fetch", "--wait", "0", series.path, tmp_path / "got", code=65)
    for message in (fetch.stderr, series.publish(1, code=73).stderr):
        assert "emptied" in message
        assert f"copyhold forget {series.path}" in message
    copyhold("forget", series.path)
    series.publish(1, content="afresh")
    assert series.fetch() == {"model": "afresh"}


def test_gc_writes_no_pointer_to_a_version_that_has_no_manifest(copyhold, series, tmp_path):
    series.publish(1)
    for name in ("v1", "CURRENT", ".copyhold"):
        os.rename(series.path / name, tmp_path / name)
    assert "copyhold forget" in copyhold("gc", series.path, "--wait=0", code=65).stderr
    assert not (series.path / "CURRENT").exists()


def test_a_forgotten_series_can_be_removed_whole(copyhold, series):
    series.publish(1)
    copyhold("forget", series.path)
    copyhold("rm", "-r", series.path)
    assert not series.path.exists()
