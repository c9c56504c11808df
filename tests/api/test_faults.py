"""A slow or broken model, a failing store and overload."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from segb.storage.codec import FORMAT_VERSION, seal
from segb.storage.store import history_key
from tests.api.service import Campaign, ToyModel, metric, service, verdict
from tests.servers import redis_process, wait_until

STORE_DOWN = ("fallback", "history_unavailable", False)


@pytest.fixture
def own_redis():
    with redis_process() as server:
        yield server


def test_a_late_model_gets_a_fallback_that_its_result_never_overwrites(store):
    model = ToyModel()
    with service(model=model, deadline_ms=2000, **store) as client:
        campaign = Campaign(client)
        with model.stalled():
            assert verdict(Campaign(client).bid(48)) == ("guardrail", "closed", True)
            first = campaign.bid(1, max_multiplier=3)
        assert verdict(first) == ("fallback", "deadline", True)
        assert (first["multiplier"], first["plan"]) == (3, None)
        assert Campaign(client).bid(1)["source"] == "model"  # so the late result has come
        assert campaign.bid(1, max_multiplier=3) == first


@pytest.mark.parametrize(
    ("eagerness", "reason"),
    [(float("nan"), "model_not_finite"), (float("inf"), "model_not_finite"), (None, "model_error")],
)
def test_a_broken_model_gets_a_fallback(tmp_path, eagerness, reason):
    with service(tmp_path, ToyModel(eagerness)) as client:
        answer = Campaign(client).bid(1)
        assert verdict(answer) == ("fallback", reason, True)
        assert 0 < answer["multiplier"] <= 100
        assert metric(client, "segb_answers_total", source="fallback", reason=reason) == 1


def test_without_redis_the_request_alone_is_answered(tmp_path, own_redis):
    with service(tmp_path, redis_url=own_redis.url) as client:
        campaign = Campaign(client)
        campaign.bid(0)
        own_redis.process.kill()
        own_redis.process.wait()
        answer = campaign.bid(1, budget=30)
        assert (verdict(answer), answer["spend_cap"] <= 10) == (STORE_DOWN, True)
        assert verdict(campaign.bid(2, budget=30)) == ("guardrail", "budget_spent", False)
        assert client.get(campaign.path).status_code == client.delete(campaign.path).status_code == 503
        assert client.get("/readyz").status_code == 200


def test_a_frozen_redis_costs_only_the_deadline(tmp_path, own_redis):
    with service(tmp_path, redis_url=own_redis.url, deadline_ms=100) as client:
        own_redis.process.send_signal(signal.SIGSTOP)
        try:
            began = time.monotonic()
            assert verdict(Campaign(client).bid(1)) == STORE_DOWN
            assert time.monotonic() - began < 0.9  # the connection's own timeout is a second
        finally:
            own_redis.process.send_signal(signal.SIGCONT)
        wait_until(lambda: verdict(Campaign(client).bid(1)) == ("model", None, True))


def test_a_batch_stops_waiting_for_a_frozen_redis(tmp_path, own_redis):
    with service(tmp_path, redis_url=own_redis.url, deadline_ms=1000) as client:
        own_redis.process.send_signal(signal.SIGSTOP)
        try:  # at a timeout for each 32 items, the batch's 120 seconds would pass, and the reason change
            requests = [Campaign(client).request(1) for _ in range(5000)]
            answers = client.post("/bid/batch", json={"requests": requests}).json()["responses"]
        finally:
            own_redis.process.send_signal(signal.SIGCONT)
        assert set(map(verdict, answers)) == {STORE_DOWN}
        wait_until(lambda: verdict(Campaign(client).bid(1)) == ("model", None, True))


def test_a_full_redis_gets_a_fallback_and_keeps_its_history(tmp_path, own_redis):
    with service(tmp_path, redis_url=own_redis.url) as client, redis.Redis.from_url(own_redis.url) as admin:
        campaign = Campaign(client)
        first = campaign.bid(0)
        admin.config_set("maxmemory", 1)
        assert campaign.bid(0) == first
        assert verdict(campaign.bid(1)) == STORE_DOWN
        admin.config_set("maxmemory", 0)
        assert verdict(campaign.bid(2)) == ("model", None, True)


def test_a_write_without_a_reply_is_served_but_not_called_recorded(tmp_path, own_redis):
    with (
        service(tmp_path, redis_url=own_redis.url, deadline_ms=1000) as client,
        redis.Redis.from_url(own_redis.url) as admin,
    ):
        admin.client_pause(30_000, all=False)
        answer = Campaign(client).bid(1)
        admin.client_unpause()
    assert verdict(answer) == ("model", None, False)


@pytest.mark.parametrize(
    ("stored", "kind", "expected"),
    [
        (b"rubbish", "corrupt", ("model", None, True)),
        (seal(bytes([FORMAT_VERSION + 1])), "newer", ("fallback", "history_newer", False)),
    ],
    ids=["corrupt", "newer"],
)
def test_an_unreadable_history_is_answered_and_counted(tmp_path, shared_redis, stored, kind, expected):
    with service(tmp_path, redis_url=shared_redis) as client, redis.Redis.from_url(shared_redis) as admin:
        campaign = Campaign(client)
        key = history_key(**campaign.ids)
        neighbour = Campaign(client)
        first = neighbour.bid(8)
        admin.set(key, stored)
        assert verdict(campaign.bid(9)) == expected
        assert metric(client, "segb_history_faults_total", kind=kind) == 1
        assert (admin.get(key) == stored) == (kind == "newer")
        assert neighbour.bid(8) == first


def test_a_full_worker_answers_503_and_recovers(tmp_path):
    model = ToyModel()
    with service(tmp_path, model, max_pending=1) as client, ThreadPoolExecutor() as pool:
        with model.stalled():
            held = pool.submit(Campaign(client).bid, 1)
            assert model.entered.wait(30)
            refused = [Campaign(client).post(1), client.post("/bid/batch", json={"requests": []})]
        assert [(each.status_code, each.headers["Retry-After"]) for each in refused] == [(503, "1")] * 2
        assert held.result()["source"] == Campaign(client).bid(1)["source"] == "model"
