import pytest
import redis

from segb.rollout.record import KEY
from tests.rollout.fleet import Fleet


@pytest.fixture(params=["sqlite", "redis"])
def fleet(request, tmp_path):
    url = request.getfixturevalue("shared_redis") if request.param == "redis" else None
    with Fleet(tmp_path, url) as fleet:
        yield fleet
    if url:
        with redis.Redis.from_url(url) as client:
            client.delete(KEY)
