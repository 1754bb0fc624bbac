"""The cluster that the end-to-end tests share."""

from collections.abc import Iterator

import pytest

from support.hdfs import Hdfs
from support.hdfs_proxy import HdfsProxy


@pytest.fixture(scope="session")
def hdfs() -> Iterator[Hdfs]:
    with Hdfs() as cluster:
        yield cluster


@pytest.fixture
def hdfs_folder(hdfs: Hdfs) -> Iterator[str]:
    """The path, within HDFS, of an empty folder."""
    folder = hdfs.new_folder()
    yield folder
    hdfs.delete(folder)


@pytest.fixture
def hdfs_proxy(hdfs: Hdfs) -> Iterator[HdfsProxy]:
    with HdfsProxy(hdfs) as proxy:
        yield proxy
