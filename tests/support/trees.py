"""Local trees of files as dictionaries, and the ways in which tests hold a writer up."""

import os
import tempfile
from pathlib import Path

import pytest

from support.cluster import wait_until


def make_tree(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def make_file(path, content):
    return make_tree(path.parent, {path.name: content}) / path.name


def read_tree(folder):
    """Every file beneath it, hidden ones too, as text."""
    return {
        str(path.relative_to(folder)): path.read_bytes().decode()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def litter(folder):
    return sorted(str(path) for path in Path(folder).rglob(".copyhold-*"))


def states(result):
    """From the --json of a command on files."""
    return {file["name"]: file["state"] for file in result["files"]}


class Gate:
    """A copy command that copies, and then waits to be let through."""

    def __init__(self, folder):
        self.reached, self.opened = folder / "gate-reached", folder / "gate-opened"
        script = 'cp "$0" "$1"; touch "$2"; until [ -e "$3" ]; do sleep 0.02; done'
        self.command = ["--", "sh", "-c", script, "{src}", "{dst}", self.reached, self.opened]

    def wait(self):
        wait_until(self.reached.exists, "the copy to start")

    def open(self):
        self.opened.touch()


def in_namespaces(copyhold, script, *arguments, code=0):
    """Runs a shell script with mounts and a host name of its own."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    words = [*user, "--mount", "--uts", "sh", "-ec", script, "sh", *arguments]
    return copyhold(*words, program="unshare", code=code)


@pytest.fixture
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"))


@pytest.fixture
def in_memory():
    """A folder for tests in which syncs to a disk would only take time."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)
