"""A series on a local disk, and the drafter program."""

import subprocess

import pytest

from support.cluster import BUILD
from support.trees import make_file, read_tree


class Series:
    def __init__(self, copyhold, scratch):
        self.copyhold, self.scratch = copyhold, scratch
        self.path = scratch / "run"
        self.fetches = 0

    def publish(self, version, *words, content=None, name="model", **options):
        source = make_file(self.scratch / "sources" / name, content or f"weights {version}")
        return self.copyhold("publish", self.path, source, "--version", version, *words, **options)

    def fetch(self, *words):
        self.fetches += 1
        folder = self.scratch / f"fetched-{self.fetches}"
        self.copyhold("fetch", self.path, folder, *words)
        return read_tree(folder)

    def versions(self):
        listed = self.copyhold.json("versions", self.path)["versions"]
        return {version["version"]: version["state"] for version in listed}

    def stored(self):
        """The names in the series, and in its own folder."""
        names = [*self.path.iterdir(), *(self.path / ".copyhold").iterdir()]
        return sorted(path.name for path in names if path.name not in (".copyhold", "owner.json"))

    def pointer(self):
        return (self.path / "CURRENT").read_text()


class Drafter:
    """drafter("put", path, text) makes one call in tests/e2e/programs/drafter.c."""

    def __init__(self, copyhold):
        program = BUILD / "tests/drafter"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([program], env=copyhold.env, text=True, **pipes)

    def __call__(self, *words, code=0):
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        status, text = self.process.stdout.readline().rstrip("\n").split("\t", 1)
        assert int(status) == code, text
        return text

    def close(self):
        if self.process.returncode is None:
            self.process.communicate()
        assert self.process.returncode == 0


@pytest.fixture
def series(copyhold, tmp_path):
    return Series(copyhold, tmp_path)


@pytest.fixture
def new_drafter(copyhold):
    started = []
    yield lambda: started.append(Drafter(copyhold)) or started[-1]
    for drafter in started:
        drafter.close()
