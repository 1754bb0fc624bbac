"""The Python package of this checkout, in the tests' own process and in others."""

import importlib
import os
import sys
import textwrap

import pytest

from support.cluster import BUILD, ROOT, clean_environment

BINDING_ENV = {
    "COPYHOLD_LIBRARY": str(BUILD / "lib" / "libcopyhold.so.0"),
    "PYTHONPATH": str(ROOT / "client-lib" / "python"),
    "PYTHONDONTWRITEBYTECODE": "",  # Or each process would compile torch afresh.
    "PYTHONPYCACHEPREFIX": str(BUILD / "pycache"),
}

# The package loads its library when a test module imports it.
os.environ["COPYHOLD_LIBRARY"] = BINDING_ENV["COPYHOLD_LIBRARY"]


@pytest.fixture
def session(server, monkeypatch):
    """This process's default session, on a new server."""
    package = importlib.import_module("copyhold")
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("COPYHOLD_CONNECT", str(server.connect))
    with package.default_session() as opened:
        yield opened


@pytest.fixture
def python(copyhold, tmp_path_factory):
    """python(source, *arguments) starts a script that has `copyhold`, `os` and `sys` imported."""

    def start(source, *arguments, env=None, **options):
        script = tmp_path_factory.mktemp("script") / "script.py"
        script.write_text("import copyhold, os, sys\n" + textwrap.dedent(source))
        env = BINDING_ENV | (env or {})
        return copyhold.start("-u", script, *arguments, program=sys.executable, env=env, **options)

    return start
