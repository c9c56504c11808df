"""A failover as on managed Redis: a name moves to the new primary, and connections stay with the old."""

import pytest
import redis

from tests.api.service import Campaign, metric, service, verdict
from tests.servers import redis_process, wait_until


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
def test_a_worker_reports_a_demoted_primary_and_finds_the_new_one(tmp_path, tmp_path_factory, program):
    folder = tmp_path_factory.mktemp("s")  # a socket's path must be short
    name = folder / "primary"
    name.symlink_to("old")
    with (
        redis_process("--unixsocket", folder / "old", program=program) as old,
        redis_process(
            "--unixsocket", folder / "new", "--repl-diskless-sync-delay", 0, program=program
        ) as new,
        redis.Redis.from_url(old.url) as admin,
        service(tmp_path, redis_url=f"unix://{name}") as client,
    ):
        assert (Campaign(client).bid(0)["source"], metric(client, "segb_store_up")) == ("model", 1)
        admin.replicaof("127.0.0.1", new.port)
        wait_until(lambda: metric(client, "segb_store_up") == 0, 10)
        assert verdict(Campaign(client).bid(0)) == ("fallback", "history_unavailable", False)
        (folder / "next").symlink_to("new")
        (folder / "next").replace(name)
        wait_until(lambda: metric(client, "segb_store_up") == 1, 10)
        assert verdict(Campaign(client).bid(0)) == ("model", None, True)
