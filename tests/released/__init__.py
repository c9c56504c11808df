"""What users stored with each release, written by that release. These files never change."""

import gzip
import json
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

from segb.runtime.bundle import read_bundle
from tests.servers import redis_server

V1 = Path(__file__).parent / "v1"


def answers(store):
    """What the release's server said of the contents of `store`, which is "sqlite" or "redis"."""
    return json.loads(gzip.decompress((V1 / store / "answers.json.gz").read_bytes()))


@contextmanager
def released_store(store, folder):
    """Yields the settings of a copy of that store, with its models folder, before its histories expire."""
    model = read_bundle(V1 / "bundle").manifest.checksum
    shutil.copytree(V1 / "bundle", folder / "models" / model)
    shutil.copy(V1 / store / "rollout", folder / "models")
    if store == "redis":
        shutil.copy(V1 / store / "dump.rdb", folder)
        with redis_server("--dir", folder) as url:
            yield {"state_dir": folder, "redis_url": url}
    else:
        with (
            closing(sqlite3.connect(shutil.copy(V1 / store / "history.sqlite3", folder))) as database,
            database,
        ):
            database.execute("UPDATE histories SET expires_at = max(expires_at, ?)", [time.time() + 3600])
        yield {"state_dir": folder, "redis_url": None}
