"""Running the load generator, and reading what a process costs."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

from support.admin import setting
from support.cluster import BUILD
from support.proxy import addresses


def memory_mib(pid, kind="VmRSS"):
    """VmHWM gives the peak."""
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Target:
    """A server as tests/bench/load sees it."""

    def __init__(self, driver, address, *options):
        self.driver, self.address, self.options = driver, address, options

    @classmethod
    def of(cls, connect_file, *options):
        address = addresses(connect_file)[0]
        return cls("copyhold", address, "-k", setting(connect_file, "token"), *options)

    def command(self, work, *options):
        words = (BUILD / "bench" / "load", self.driver, work, self.address, *self.options, *options)
        return [str(word) for word in words]

    def run(self, work, *options):
        return json.loads(subprocess.check_output(self.command(work, *options)))

    @contextlib.contextmanager
    def holding(self, count, *options):
        """Takes `count` locks. Their connections stay open for the block."""
        command = self.command("fill", "-n", count, *options)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as load:
            assert json.loads(load.stdout.readline())["count"] == count
            yield
