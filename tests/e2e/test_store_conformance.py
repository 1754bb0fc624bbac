"""What store.h promises, asked of every driver.

Each test puts its cases in few batches, because a call of `hadoop fs` takes seconds.
"""

import hashlib
import os
import random

import pytest
from support.store_tool import StoreError
from support.stores import AWKWARD_NAMES, AWKWARD_SIZES

# The check value that catalogues of CRCs give for CRC-32C.
DIGITS, DIGITS_CRC32C = b"123456789", 0xE3069283


@pytest.fixture
def tool(store):
    with store.tool() as opened:
        yield opened


@pytest.fixture
def source(tmp_path):
    """Makes a local file."""

    def make(content):
        file = tmp_path / f"source {len(os.listdir(tmp_path))}: [%20]"
        file.write_bytes(content)
        return file

    return make


def column(items, key):
    return [item[key] for item in items]


def seals(items):
    return [(item["size"], item["crc32c"], item["sha256"]) for item in items]


def listing(entries):
    return sorted((entry["path"], entry["kind"], entry["size"]) for entry in entries)


def test_awkward_names_make_the_round_trip(store, tool, source, tmp_path):
    # The folders are awkward too, and a pattern read as a glob would match the decoy.
    store.write("run 1/decoy", b"decoy")
    folder = "run [1]/é%+;\n{a,b}\\*"
    staging = f"{folder}/.copyhold-1-a"
    contents = [name.encode() for name in AWKWARD_NAMES]
    staged = [store.path(f"{staging}/{name}") for name in AWKWARD_NAMES]
    final = [store.path(f"{folder}/{name}") for name in AWKWARD_NAMES]
    for path in staged:
        tool.check_path(path)

    tool.make_staging(store.path(staging))
    pairs = zip(staged, contents, strict=True)
    files = tool.upload(*({"path": path, "local": source(data)} for path, data in pairs))
    assert set(column(tool.prove(*files), "verdict")) == {"whole"}
    assert set(tool.rename(*zip(staged, final, strict=True))) == {"moved"}
    tool.delete(store.path(staging))

    assert [store.read(f"{folder}/{name}") for name in AWKWARD_NAMES] == contents
    expected = [(path, "file", len(data)) for path, data in zip(final, contents, strict=True)]
    assert listing(tool.list(store.path(folder))) == sorted(expected)
    wanted = [{"path": path, "local": tmp_path / f"copy{i}"} for i, path in enumerate(final)]
    assert seals(tool.download(*wanted)) == seals(files)
    assert [file["local"].read_bytes() for file in wanted] == contents

    tool.delete(*(path for path in final if not path.endswith("/x1")))
    assert store.names(folder) == ["x1"]
    assert store.names() == ["run 1", "run [1]"]
    assert store.names("run 1") == ["decoy"]


def test_sizes_around_block_boundaries_make_the_round_trip(store, tool, source, tmp_path):
    contents = [random.Random(size).randbytes(size) for size in AWKWARD_SIZES]
    files = [{"path": store.path(str(len(data))), "local": source(data)} for data in contents]

    uploaded = tool.upload(*files)
    assert tool.moved == sum(AWKWARD_SIZES)
    assert set(column(uploaded, "verdict")) == {"whole"}
    assert column(uploaded, "size") == AWKWARD_SIZES
    assert seals(uploaded) == seals(tool.seal_local(*files))
    assert all(store.read(str(len(data))) == data for data in contents)
    assert set(column(tool.prove(*uploaded), "verdict")) == {"whole"}
    assert tool.moved == 0

    wanted = [{"path": file["path"], "local": tmp_path / f"c{i}"} for i, file in enumerate(files)]
    assert seals(tool.download(*wanted)) == seals(uploaded)
    assert tool.moved == sum(AWKWARD_SIZES)
    assert all(f["local"].read_bytes() == data for f, data in zip(wanted, contents, strict=True))


def test_seals_are_the_standard_checksums(store, tool, source):
    standard = [(9, DIGITS_CRC32C, hashlib.sha256(DIGITS).hexdigest())]
    file = {"path": store.path("digits"), "local": source(DIGITS), "sha256": ""}
    assert seals(tool.seal_local(file)) == standard
    assert seals(tool.upload(file)) == standard
    assert seals(tool.download({**file, "local": None})) == standard


def test_a_proof_passes_only_the_sealed_bytes(store, tool, source):
    data = random.Random(1).randbytes(1_100_000)
    flipped = data[:-1] + bytes([data[-1] ^ 1])
    copies = {"same": data, "short": data[:-1], "long": data + b"!", "flipped": flipped, "0": b""}
    for name, content in copies.items():
        store.write(name, content)
    store.mkdir("folder")
    (sealed,) = tool.seal_local({"local": source(data), "sha256": ""})
    names = [*copies, "missing", "missing/too", "same/beneath", "folder"]
    expected = ["whole", *["mismatch"] * 4, *["no_file"] * 3]

    # With the source at hand, as after a user's own copy, and without, as in a repair.
    for known in ({"sha256": None}, {"local": None}):
        proved = tool.prove(*({**sealed, **known, "path": store.path(name)} for name in names))
        assert column(proved, "verdict")[:-1] == expected
        assert proved[-1]["verdict"] in ("mismatch", "no_file")
        assert all(column(proved, "detail")[1:])

    forged = {**sealed, "local": None, "sha256": "00" * 32, "path": store.path("same")}
    assert column(tool.prove(forged), "verdict") == ["mismatch"]


def test_a_proof_sees_a_change_after_the_upload(store, tool, source):
    (file,) = tool.upload({"path": store.path("f"), "local": source(b"first")})
    store.write("f", b"other")
    assert column(tool.prove(file), "verdict") == ["mismatch"]


def test_an_upload_makes_no_parent_and_needs_a_source(store, tool, source, tmp_path):
    with pytest.raises(StoreError, match="fenced"):
        tool.upload({"path": store.path("fenced/f"), "local": source(b"late")})
    with pytest.raises(StoreError, match=r"absent: .*nowhere"):
        tool.upload({"path": store.path("f"), "local": tmp_path / "nowhere"})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StoreError, match=r"invalid: .*pipe is not a regular file"):
        tool.upload({"path": store.path("f"), "local": tmp_path / "pipe"})
    assert store.names() == []


def test_a_source_that_changes_is_refused(store, tool):
    # Its stated size is 0, and reading it gives more: just what a growing file does.
    with pytest.raises(StoreError, match=r"incomplete: .* changed"):
        tool.upload({"path": store.path("f"), "local": "/proc/version"})


def test_a_download_replaces_its_local_file_and_reports_what_is_missing(store, tool, source):
    store.write("f", b"new")
    store.mkdir("folder")
    local = source(b"older and longer")
    names = ["missing", "f", "f/beneath", "folder"]
    got = tool.download(
        *({"path": store.path(n), "local": local if n == "f" else None} for n in names)
    )
    assert column(got, "verdict")[:3] == ["no_file", "whole", "no_file"]
    assert got[3]["verdict"] in ("mismatch", "no_file")
    assert local.read_bytes() == b"new"
    with pytest.raises(StoreError, match=r"io: cannot write /dev/full: No space left"):
        tool.download({"path": store.path("f"), "local": "/dev/full"})


def test_an_interrupted_transfer_leaves_the_store_usable(store, tool):
    store.write("f", bytes(5_000_000))
    with pytest.raises(StoreError, match="interrupted"):
        tool.download({"path": store.path("f")}, interrupt_after_bytes=1)
    assert column(tool.stat(store.path("f")), "size") == [5_000_000]


def test_stat_and_list_tell_files_from_folders(store, tool):
    store.write("a/b/deep", b"12345")
    store.write("a/.hidden", b"")
    store.mkdir("a/empty")
    names = ["a/b/deep", "missing", "a", "missing/too", "a/b/deep/beneath", "a/.hidden"]
    found = tool.stat(*map(store.path, names), "/")
    kinds = ["file", "missing", "folder", "missing", "missing", "file", "folder"]
    assert column(found, "kind") == kinds
    assert found[0]["size"] == 5

    top = [("a/.hidden", "file", 0), ("a/b", "folder", 0), ("a/empty", "folder", 0)]
    for recursive, expected in ((False, top), (True, [*top, ("a/b/deep", "file", 5)])):
        entries = tool.list(store.path("a"), recursive=recursive)
        assert listing(entries) == sorted((store.path(name), *rest) for name, *rest in expected)
    assert tool.list(store.path("a/empty")) == []
    for name in ("missing", "a/b/deep"):
        with pytest.raises(StoreError, match="absent"):
            tool.list(store.path(name))
    with pytest.raises(StoreError, match="conflict: the visitor"):
        tool.list(store.path("a"), most_entries=1)


def test_folders_are_made_with_their_parents(store, tool):
    store.write("there/file", b"kept")
    tool.make_folders(*map(store.path, ["a/b/c", "a/b", "a/d", "there"]))
    assert (store.names("a"), store.names("a/b")) == (["b", "d"], ["c"])
    with pytest.raises(StoreError, match="there/file"):
        tool.make_folders(store.path("there/file/below"))
    assert store.read("there/file") == b"kept"
    tool.check_writable(store.path("a"), store.path("missing"))
    assert store.names("a") == ["b", "d"]


def test_staging_takes_the_mode_of_its_parent(store, tool):
    modes = {"shared": 0o777, "private": 0o700}
    for name, mode in modes.items():
        store.mkdir(name, mode)
    tool.make_staging(*(store.path(f"{name}/.copyhold-1-a") for name in modes))
    for name, mode in modes.items():
        assert store.names(f"{name}/.copyhold-1-a") == ["trash"]
        assert store.mode(f"{name}/.copyhold-1-a") == mode
        assert store.mode(f"{name}/.copyhold-1-a/trash") == mode


def test_a_rename_replaces_in_one_step_or_not_at_all(store, tool):
    for name in ("s/fresh", "s/taken", "s/late", "s/old name"):
        store.write(name, name.encode())
    store.write("taken", b"before")
    store.write("kept", b"kept")
    moves = [
        ("s/fresh", "fresh"),
        ("s/old name", "new name"),
        ("s/late", "fenced/late"),
        ("s/kept", "kept"),
        ("s/taken", "taken"),
    ]
    *outcomes, taken = tool.rename(*(list(map(store.path, move)) for move in moves))

    assert outcomes == ["moved", "moved", "missing", "missing"]
    assert store.names() == ["fresh", "kept", "new name", "s", "taken"]
    assert (store.read("new name"), store.read("kept")) == (b"s/old name", b"kept")
    assert (taken, store.read("taken"), store.names("s")) in [
        ("moved", b"s/taken", ["late"]),
        ("occupied", b"before", ["late", "taken"]),
    ]


def test_a_file_is_never_renamed_onto_or_into_a_folder(store, tool):
    store.write("s/f", b"file")
    store.write("f/precious", b"precious")
    with pytest.raises(StoreError, match="conflict"):
        tool.rename([store.path("s/f"), store.path("f")])
    assert (store.names("s"), store.names("f")) == (["f"], ["precious"])


def test_delete_takes_whole_trees_and_prune_only_empty_folders(store, tool):
    for name in ("tree/a/b/f", "tree/.g", "file", "full/f", "plain"):
        store.write(name, b"x")
    store.mkdir("outer/inner")
    tool.delete(*map(store.path, ["tree", "file", "missing", "missing/too"]))
    tool.prune(*map(store.path, ["full", "missing", "plain", "outer/inner", "outer"]))
    assert store.names() == ["full", "plain"]
    assert store.names("full") == ["f"]


@pytest.mark.parametrize(
    "name", ["n" * 256, "字" * 86, "n" * 256 + "/f", "d/" * 4100 + "f"], ids=len
)
def test_a_name_that_cannot_be_held_is_refused(store, tool, name):
    with pytest.raises(StoreError, match=r"invalid: .*limit"):
        tool.check_path(store.path(name))
