"""The cluster that the end-to-end tests share."""

from collections.abc import Iterator

import pytest

from support.hdfs import Hdfs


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
