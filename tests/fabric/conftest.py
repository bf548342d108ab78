import pytest
from fabric_parts import found

from pocl_network.throwaway import fabric_network


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Two organisations, and wallets for payer and payee."""
    with fabric_network(tmp_path_factory.mktemp("fabric")) as network:
        with network.ledger("org1", patience=30) as ledger:
            found(ledger)
        yield network


@pytest.fixture
def ledger(network):
    with network.ledger("org1", patience=30) as ledger:
        yield ledger
