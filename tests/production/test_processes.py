"""Replicas, kills, a graceful stop and a change of model, all with real processes and the starter model."""

import json
import random
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import psutil
import pytest

from loadtest.market import CampaignDay
from loadtest.processes import HOST, responds, segb_process
from segb.runtime.bundle import GRAPH
from tests.api.service import Campaign, metric
from tests.commands import segb
from tests.production.days import Days, one_by_one
from tests.runtime.bundles import write_bundle
from tests.servers import GENEROUS, connect, redis_server, segb_server, wait_until


def workers_started(server):
    lines = map(json.loads, server.log.read_text().rpartition("\n")[0].splitlines())
    return [line["pid"] for line in lines if line["message"] == "Application startup complete."]


def test_two_replicas_decide_as_one_does(shared_redis):
    choose, period = random.Random(0), uuid.uuid4().hex
    with (
        segb_server("--redis-url", shared_redis) as first,
        segb_server("--redis-url", shared_redis) as second,
        connect(first) as one,
        connect(second) as other,
        ThreadPoolExecutor(2) as pool,
    ):

        def either_or_both(requests):
            clients = choose.choice([[one], [other], [one, other]])
            answers = list(pool.map(lambda client: one_by_one(client)(requests), clients))
            assert answers[0] == answers[-1]
            return answers[0]

        alone = Days(period).play(one_by_one(one))
        alone.forget(one)
        together = Days(period).play(either_or_both)
        assert together.answers == alone.answers
        assert together.stored_multipliers(other) == alone.multipliers
        assert {answer["source"] for answer in alone.answers[10]} == {"model"}


def test_a_day_ends_the_same_after_a_worker_and_then_the_service_are_killed(store):
    place = ["--redis-url", store["redis_url"]] if store["redis_url"] else ["--state-dir", store["state_dir"]]
    flags, period = list(map(str, place)), uuid.uuid4().hex
    with segb_process(*flags, "--workers=2", env=GENEROUS) as server, connect(server.url) as client:
        wait_until(lambda: len(workers_started(server)) == 2, 90)
        unbroken = Days(period, 3).play(one_by_one(client))
        unbroken.forget(client)
        days = Days(period, 3).play(one_by_one(client), until=16)
        psutil.Process(workers_started(server)[0]).kill()
        days.play(one_by_one(client), until=32)
        wait_until(lambda: len(workers_started(server)) == 3, 90)
        assert metric(client, "segb_workers") == 2
        assert metric(client, "segb_answers_total") == 3 * (49 + 32)  # the dead worker's still count
        for process in [server.process, *map(psutil.Process, workers_started(server)[1:])]:
            process.kill()
    with segb_server(*flags) as url, connect(url) as client:
        assert days.stored_multipliers(client) == days.multipliers
        assert days.play(one_by_one(client)).answers == unbroken.answers
    assert [day.totals for day in days.days] == [day.totals for day in unbroken.days]


def test_workers_do_not_outlive_a_killed_parent():
    with segb_process("--workers=2") as server:
        wait_until(lambda: len(workers_started(server)) == 2, 90)
        server.process.kill()
        wait_until(lambda: not responds(server.port, "/healthz"))


@pytest.mark.parametrize("workers", [1, 2])
def test_requests_in_flight_finish_after_sigterm(shared_redis, workers):
    period = uuid.uuid4().hex
    requests = [CampaignDay(str(seed), period, seed).request() for seed in range(6000)]
    body = json.dumps(CampaignDay("slow", period, 0).request()).encode()
    with (
        segb_process("--redis-url", shared_redis, f"--workers={workers}", env=GENEROUS) as server,
        connect(server.url) as client,
        socket.create_connection((HOST, server.port)) as slow,
        ThreadPoolExecutor(1) as pool,
    ):
        head = b"POST /bid HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        head += b"Content-Length: %d\r\n\r\n"
        slow.sendall(head % len(body) + body[:10])
        batch = pool.submit(client.post, "/bid/batch", json={"requests": requests})
        wait_until(lambda: metric(client, "segb_answers_total") > 0)
        server.process.terminate()
        wait_until(lambda: "Shutting down" in server.log.read_text())
        slow.sendall(body[10:])
        assert slow.recv(4096).startswith(b"HTTP/1.1 200")
        assert {(each["source"], each["recorded"]) for each in batch.result().json()["responses"]} == {
            ("model", True)
        }
        server.process.wait(30)


def test_an_operator_changes_models_under_load_and_no_request_fails(tmp_path):
    good, damaged = write_bundle(tmp_path / "good"), write_bundle(tmp_path / "damaged")
    (damaged / GRAPH).write_bytes(b"damaged")
    done, deciders = Event(), []
    with (
        redis_server() as redis_url,
        segb_server("--redis-url", redis_url, "--workers=2") as url,
        connect(url) as client,
        ThreadPoolExecutor(1) as pool,
    ):

        def load():
            for number in count():
                answer = Campaign(client, f"campaign-{number}").bid(0)
                assert answer["recorded"] and answer["reason"] in (None, "controller_switch")
                deciders.append(answer["reason"] or answer["model_version"].partition("-")[0])
                if done.wait(0.005):
                    return

        def run(*words, then, check=True):
            finished = segb("rollout", *words, "--url", url, check=check)
            start = len(deciders)
            wait_until(
                lambda: loading.done() or (set(deciders[start:][-40:]) == then and len(deciders) > start + 40)
            )
            return finished.stdout + finished.stderr

        loading = pool.submit(load)
        try:
            assert "Serving     tiny-1" in run("deploy", good, then={"tiny"})
            assert f"damaged: {GRAPH}" in run("deploy", damaged, then={"tiny"}, check=False)
            run("rollback", then={"starter"})
            run("controller", "on", then={"controller_switch"})
            run("controller", "off", then={"starter"})
            run("shadow", good, then={"starter"})
            assert "50% on tiny-1" in run("split", "shadow", "--share", "50%", then={"starter", "tiny"})
            assert "score_to_budget" in run("compare", then={"starter", "tiny"})
            run("promote", then={"tiny"})
            assert json.loads(segb("rollout", "compare", "--json", "--url", url).stdout)["still_open"] > 40
        finally:
            done.set()
        loading.result()
