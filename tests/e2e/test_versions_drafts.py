"""The steps of a publish apart, and the other calls that only the library has."""

from support.trees import read_tree


def test_a_switch_names_the_file_that_is_missing(series, new_drafter):
    drafter = new_drafter()
    drafter("open", series.path, 1)
    assert drafter("put", series.path / "model.v1.h5", "model") == "model.v1.h5 sealed 5 1"
    refusal = drafter("switch", "model.v1.h5", "parts/0.v1.h5", code=65)
    assert refusal.endswith("it is missing parts/0.v1.h5")
    drafter("put", series.path / "parts/0.v1.h5", "part")
    drafter("switch", "model.v1.h5", "./parts//0.v1.h5")
    assert series.fetch() == {"model.v1.h5": "model", "parts/0.v1.h5": "part"}


def test_writers_with_no_job_share_a_draft(series, new_drafter):
    first, second = new_drafter(), new_drafter()
    for drafter in (first, second):
        drafter("open", series.path, 1)
    first("put", series.path / "a", "first")
    first("put", series.path / "b", "first")
    assert second("get", series.path / "a") == "5 first"
    second("put", series.path / "a", "second")
    second("put", series.path / "c", "second")
    first("remove", series.path / "c")
    first("switch")
    assert series.fetch() == {"a": "second", "b": "first"}


def test_files_that_no_longer_count_are_removed_before_the_switch(series, new_drafter):
    drafters = {name: new_drafter() for name in ("gone", "discarded", "kept")}
    for name, drafter in drafters.items():
        drafter("open", series.path, 1)
        drafter("put", series.path / "v1" / name, name)
    drafters["gone"].close()
    drafters["discarded"]("discard")
    assert "missing v1/gone" in drafters["kept"]("switch", "v1/gone", code=65)
    drafters["kept"]("switch")
    assert read_tree(series.path / "v1") == series.fetch() == {"kept": "kept"}


def test_gc_drops_a_draft_only_once_it_is_abandoned(copyhold, series, new_drafter):
    series.publish(1)
    drafter = new_drafter()
    drafter("open", series.path, 2)
    drafter("put", series.path / "v2/a", "a")
    assert copyhold.json("gc", "--keep", 1, series.path)["dropped"] == []
    drafter.close()
    assert copyhold.json("gc", series.path)["dropped"] == [2]
    assert series.stored() == ["CURRENT", "v1", "v1.json"]


def test_a_drafts_file_must_lie_in_its_series(series, new_drafter, tmp_path):
    drafter = new_drafter()
    drafter("open", series.path, 1)
    drafter("put", tmp_path / "outside", "x", code=64)
    assert not (tmp_path / "outside").exists()


def test_a_fetch_refuses_two_files_that_would_get_one_name(copyhold, series, new_drafter, tmp_path):
    drafter = new_drafter()
    drafter("open", series.path, 1)
    drafter("put", series.path / "a", "outer")
    drafter("put", series.path / "v1/a", "inner")
    drafter("switch")
    assert "one name" in copyhold("fetch", series.path, tmp_path / "got", code=64).stderr


def test_bytes_are_read_and_written_within_a_lease(new_drafter, tmp_path):
    drafter = new_drafter()
    file = tmp_path / "d/counter"
    drafter("get", file, code=66)
    drafter("put", file, "")
    assert drafter("get", file) == "0 "
    drafter("append", file, "a")
    drafter("append", file, "b")
    assert drafter("get", file) == "2 ab"
    assert drafter("stat", file) == "counter sealed 2 -1"
    assert drafter("stat", file.parent) == "d folder 0 -1"
    drafter("get", file.parent, code=64)
