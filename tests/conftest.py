import os
from pathlib import Path

import pytest

from segb.runtime.device import missing_gpu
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
    """Tests are left out where this machine lacks what they need."""
    no_data, no_gpu = not os.environ.get("SEGB_DATA"), missing_gpu()
    lacking = [
        item
        for item in items
        if (no_data and "shared_data" in getattr(item, "fixturenames", ()))
        or (no_gpu and item.get_closest_marker("gpu"))
    ]
    config.hook.pytest_deselected(items=lacking)
    items[:] = [item for item in items if item not in lacking]
