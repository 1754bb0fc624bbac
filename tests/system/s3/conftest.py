"""One real S3 server for all the workers. $COPYHOLD_S3_SERVER says which."""

import contextlib
import os
import tempfile
import uuid

import pytest
from e2e.conftest import sanitized  # noqa: F401
from support import s3_servers
from support.s3 import S3Proxy, S3Store

running = contextlib.ExitStack()


def server_class():
    return s3_servers.SERVERS[os.environ["COPYHOLD_S3_SERVER"]]


def pytest_configure():
    s3_servers.seal_off()
    if "COPYHOLD_S3_HOME" not in os.environ:
        home = running.enter_context(tempfile.TemporaryDirectory(prefix="s3-"))
        running.enter_context(server_class()(home))
        os.environ["COPYHOLD_S3_HOME"] = home


def pytest_unconfigure():
    running.close()


@pytest.fixture(scope="session")
def s3_server():
    return server_class()(os.environ["COPYHOLD_S3_HOME"])


@pytest.fixture
def store(s3_server):
    """At the end, every object must outlast a garbage collection."""
    folder = S3Store(s3_server, f"/{uuid.uuid4().hex}")
    folder.client.put_object(**folder.bucket, Key=folder.key() + "/")
    yield folder
    s3_server.collect_garbage()
    folder.tree("")


@pytest.fixture
def copyhold(copyhold, store):
    copyhold.env |= store.env
    return copyhold


@pytest.fixture
def proxy(s3_server):
    with S3Proxy(s3_server) as started:
        yield started
