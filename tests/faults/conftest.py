"""A network, and one server in it."""

import pytest
from faults.network import Network
from faults.nodes import ServerNode


@pytest.fixture
def network():
    with Network() as made:
        yield made


@pytest.fixture
def server(network, tmp_path):
    with ServerNode(network.add_host("server"), tmp_path / "server") as node:
        node.await_connect_file()
        yield node
