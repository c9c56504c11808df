import pytest

from segb.serving import rollout_sync
from tests.rollout.fleet import Fleet
from tests.servers import redis_server


@pytest.fixture(autouse=True)
def quick_answers(monkeypatch):
    monkeypatch.setattr(rollout_sync, "AT_ONCE_SECONDS", 0)


@pytest.fixture(params=["sqlite", "redis"])
def redis_url(request):
    if request.param == "sqlite":
        yield None
    else:
        with redis_server() as url:
            yield url


@pytest.fixture
def fleet(tmp_path, redis_url):
    with Fleet(tmp_path, redis_url) as fleet:
        yield fleet
