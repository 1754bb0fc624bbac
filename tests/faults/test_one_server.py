"""One server and its clients under every fault; and wrong clients, which the check must catch."""

import pytest
from faults.clients import Clients
from faults.nemesis import Nemesis, stop
from faults.trial import FAULT_COUNT, run_trial
from support.cluster import wait_until


@pytest.mark.timeout(300 + 5 * FAULT_COUNT)
def test_the_history_is_linearizable_and_no_update_is_lost(network, server, tmp_path):
    with Clients(network, server.connect, tmp_path) as clients:
        nemesis = run_trial(network, {"server": [server]}, clients)
    assert nemesis.spoiled_packets > 0 or FAULT_COUNT < 24


def results(clients):
    violations = clients.history.violations(clients.folder)
    return {name: verdict["result"] for name, verdict in violations.items()}


def test_clients_that_skip_the_lease_are_caught(network, server, tmp_path):
    with Clients(network, server.connect, tmp_path, count=2, manner="leaseless") as clients:
        wait_until(lambda: clients.history.count("add") >= 10 and results(clients), "a lost update")
    assert results(clients) == {"counter-a": "Illegal"}


@pytest.mark.parametrize(
    ("manner", "step", "harmed"),
    [("unfenced", "add", "counter-a"), ("trusting", "hold", "lease-on-mutex")],
)
def test_clients_that_are_wrong_only_when_paused_are_caught(
    network, server, tmp_path, manner, step, harmed
):
    with Clients(network, server.connect, tmp_path, 2, ttl_ms=200, manner=manner) as clients:
        roles = {"client": clients.nodes}
        nemesis = Nemesis(network, roles, lambda: clients.history.count(step), 0.6, faults=[stop])
        nemesis.await_progress()
        wait_until(lambda: nemesis.strike(1) or results(clients), "a pause to do harm", 240)
    assert results(clients) == {harmed: "Illegal"}
