import json
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from segb.api.bids import CHUNKS_AT_ONCE
from segb.schemas import MAX_BATCH_REQUESTS, MAX_PVALUES
from tests.api.service import Campaign, ToyModel, metric, service, verdict
from tests.servers import wait_until


def batch(client, requests):
    response = client.post("/bid/batch", json={"requests": requests})
    assert response.status_code == 200, response.text
    return response.json()["responses"]


def test_each_item_is_answered_in_order_as_it_would_be_alone(client):
    steps = [number % 49 for number in range(100)]
    alone = [Campaign(client).bid(step, pvalues=[0.5]) for step in steps]
    assert batch(client, [Campaign(client).request(step, pvalues=[0.5]) for step in steps]) == alone


def test_a_failed_item_leaves_the_others_alone(client, campaign):
    campaign.bid(5)
    requests = [campaign.request(4), None, "text", campaign.request(6, budget=-1), campaign.request(6)]
    *failed, answer = batch(client, requests)
    assert [item["error"]["status"] for item in failed] == [409, 422, 422, 422]
    assert failed[0]["error"]["latest_step"] == 5
    assert verdict(answer) == ("model", None, True)


def test_one_campaigns_items_keep_their_order(client, campaign):
    steps = [*range(48), 47]
    twin = Campaign(client)
    assert batch(client, [campaign.request(step) for step in steps]) == [twin.bid(step) for step in steps]
    assert len(campaign.history()) == 48


def test_a_batch_may_be_empty_but_not_too_long(client):
    assert batch(client, []) == []
    response = client.post("/bid/batch", json={"requests": [{}] * (MAX_BATCH_REQUESTS + 1)})
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", "requests"])


def test_a_batch_has_a_deadline_of_its_own(tmp_path):
    model = ToyModel()
    with service(tmp_path, model, batch_deadline_ms=500) as client, model.stalled():
        answers = batch(client, [Campaign(client).request(1) for _ in range(100)])
    assert {answer["source"] for answer in answers} == {"fallback"}
    assert "deadline" in {answer["reason"] for answer in answers}


def test_an_item_that_is_not_strict_json_fails_alone_and_changes_no_other(client):
    names = ["NaN", "-Infinity", "\\ud800 \U0001f600", ":" * 256]
    sound = [Campaign(client, name, name) for name in names]
    bad = [Campaign(client).request(0, budget=value) for value in (math.nan, -math.inf, "\udfff")]
    body = json.dumps({"requests": [*bad, *(each.request(0) for each in sound)]}, indent=1)
    response = client.post(
        "/bid/batch", content=body.encode("utf-8-sig"), headers={"Content-Type": "application/json"}
    )
    answers = response.json()["responses"]
    assert [answer["error"]["detail"][0]["loc"] for answer in answers[:3]] == [["budget"]] * 3
    assert [len(each.history()) for each in sound] == [1] * 4


def test_large_items_take_turns_in_their_order(tmp_path):
    model, pvalues = ToyModel(), [0.5] * MAX_PVALUES
    with service(tmp_path, model) as client, ThreadPoolExecutor(1) as pool:
        campaign = Campaign(client)
        requests = [Campaign(client).request(1, pvalues=pvalues) for _ in range(3)]
        requests += [campaign.request(step, pvalues=pvalues[: 50_000 * (step % 2)]) for step in range(6)]
        reads = partial(metric, client, "segb_stage_duration_seconds_count", stage="read")
        before = reads()
        with model.stalled():
            answers = pool.submit(batch, client, requests)
            wait_until(model.entered.is_set)
            assert reads() <= before + 2 * CHUNKS_AT_ONCE  # a history and a memory for each
        assert [verdict(answer) for answer in answers.result()] == [("model", None, True)] * 9
