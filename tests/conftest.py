import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of logs from outside the project, named by SEGB_DATA."""
    return Path(os.environ["SEGB_DATA"])


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("SEGB_DATA"):
        needing = [item for item in items if "shared_data" in getattr(item, "fixturenames", ())]
        config.hook.pytest_deselected(items=needing)
        items[:] = [item for item in items if item not in needing]
