import pytest

from tests.api.service import Campaign, service


@pytest.fixture(scope="module")
def client(store):
    with service(**store) as client:
        yield client


@pytest.fixture
def campaign(client):
    return Campaign(client)
