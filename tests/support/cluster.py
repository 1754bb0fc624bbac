"""A real server, and the real command pointed at it."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("COPYHOLD_BUILD", ROOT / "build"))
PATIENCE_S = 60


def wait_until(condition, what, timeout=PATIENCE_S):
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def clean_environment():
    """Ours, less whatever would make a test a rank of the job that runs the tests."""
    prefixes = ("COPYHOLD_", "SLURM_", "OMPI_", "PMI", "PBS_", "TORCHELASTIC_")
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
    env = {k: v for k, v in os.environ.items() if not k.startswith(prefixes) and k not in names}
    return env | {"PATH": f"{BUILD / 'bin'}{os.pathsep}{env['PATH']}"}


class Server:
    def __init__(self, state, *options, wrapper=(), env=None):
        self.state = Path(state)
        self.connect = self.state / "connect"
        self.log_path = self.state.with_name(self.state.name + ".log")
        program = BUILD / "bin" / "copyhold-server"
        self.command = [str(word) for word in (*wrapper, program, "--state", state, *options)]
        self.env = clean_environment() | (env or {})
        self.process = None

    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def start(self):
        starts = self.log().count("ready on")
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=self.env)
        wait_until(
            lambda: self.log().count("ready on") > starts or self.process.poll() is not None,
            "the server to start",
        )
        assert self.process.poll() is None, self.log()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def stop(self):
        """Returns the exit status."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Background(subprocess.Popen):
    """A command in a process group of its own, with its output in files."""

    def __init__(self, command, stem, **options):
        self.paths = stem.with_suffix(".out"), stem.with_suffix(".err")
        options.setdefault("stdin", subprocess.DEVNULL)
        with self.paths[0].open("w") as out, self.paths[1].open("w") as err:
            super().__init__(command, stdout=out, stderr=err, start_new_session=True, **options)

    def out(self):
        return self.paths[0].read_text()

    def err(self):
        return self.paths[1].read_text()

    def says(self, text):
        wait_until(lambda: self.poll() is not None or text in self.err() + self.out(), repr(text))
        assert text in self.err() + self.out(), self.err()

    def ends(self, code=0):
        assert self.wait(2 * PATIENCE_S) == code, self.err()
        return self


class Copyhold:
    """copyhold("put", a, b, code=0) runs the command. copyhold.start(...) leaves it running."""

    def __init__(self, connect, scratch):
        self.env = clean_environment() | {"COPYHOLD_CONNECT": str(connect)}
        self.scratch = scratch
        self.started = []

    def command(self, words, program):
        return [str(word) for word in (program or BUILD / "bin" / "copyhold", *words)]

    def __call__(self, *words, code=0, env=None, program=None, **options):
        result = subprocess.run(
            self.command(words, program),
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=4 * PATIENCE_S,
            **options,
        )
        assert code is None or result.returncode == code, result.stderr
        return result

    def json(self, subcommand, *words, **options):
        return json.loads(self(subcommand, "--json", *words, **options).stdout)

    def start(self, *words, env=None, program=None, **options):
        stem = self.scratch / f"process-{len(self.started)}"
        env = self.env | (env or {})
        self.started.append(Background(self.command(words, program), stem, env=env, **options))
        return self.started[-1]

    def close(self):
        for process in self.started:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@pytest.fixture
def server_options():
    """Override or parametrize this, for example with ("--listen", "127.0.0.1:0")."""
    return ()


@pytest.fixture
def server(tmp_path_factory, server_options):
    with Server(tmp_path_factory.mktemp("server") / "state", *server_options) as running:
        yield running


@pytest.fixture
def copyhold(server, tmp_path_factory):
    with contextlib.closing(Copyhold(server.connect, tmp_path_factory.mktemp("output"))) as command:
        yield command
