import pytest

from tests.api.service import Campaign, service
from tests.servers import redis_server


@pytest.fixture(scope="session")
def shared_redis():
    with redis_server() as url:
        yield url


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store(request, shared_redis, tmp_path_factory):
    """The settings that choose a store."""
    redis_url = shared_redis if request.param == "redis" else None
    return {"state_dir": tmp_path_factory.mktemp("state"), "redis_url": redis_url}


@pytest.fixture(scope="module")
def client(store):
    with service(**store) as client:
        yield client


@pytest.fixture
def campaign(client):
    return Campaign(client)
