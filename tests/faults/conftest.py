"""One server, on a host of its own."""

import pytest
from faults.nodes import ServerNode


@pytest.fixture
def server(network, tmp_path):
    with ServerNode(network.add_host("server"), tmp_path / "server") as node:
        node.await_connect_file()
        yield node
