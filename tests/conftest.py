import os
from pathlib import Path

import pytest

from tests.servers import redis_server

os.environ["OMP_NUM_THREADS"] = "1"  # tiny networks gain nothing from more, and tests share the cores


@pytest.fixture(scope="session")
def shared_data():
    """The folder of logs from outside the project, named by SEGB_DATA."""
    return Path(os.environ["SEGB_DATA"])


@pytest.fixture(scope="session")
def shared_redis():
    with redis_server() as url:
        yield url


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store(request, tmp_path_factory):
    """The settings that choose a store."""
    redis_url = request.getfixturevalue("shared_redis") if request.param == "redis" else None
    return {"state_dir": tmp_path_factory.mktemp("state"), "redis_url": redis_url}


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("SEGB_DATA"):
        needing = [item for item in items if "shared_data" in getattr(item, "fixturenames", ())]
        config.hook.pytest_deselected(items=needing)
        items[:] = [item for item in items if item not in needing]
