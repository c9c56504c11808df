"""The record of decisions, and the way from it back to the features that were served."""

import json
import random

import numpy as np
import pytest

from loadtest.market import CampaignDay
from segb.bidding.features import INDEX, observe
from segb.bidding.records import Field
from segb.errors import SegbError
from segb.storage.record_files import Segments
from segb_training.data.dataset import Dataset
from segb_training.data.stored import StoredDataset, load_dataset
from segb_training.ingest.prepare import prepare
from segb_training.market.engine import Engine
from segb_training.stages.episodes import closed_histories, logged_episodes, with_logged_memory
from tests.api.service import Campaign, ToyModel, metric, service
from tests.servers import wait_until


class Witness(ToyModel):
    def infer(self, states, returns, seeds):
        self.states = states[0].copy()
        return super().infer(states, returns, seeds)


def play(client, model, name, troubled, period="14.0", **settings):
    """The states that the model was given, by step; and the closing totals."""
    day, luck, served = CampaignDay(name, period, seed=len(name)), random.Random(name), {}
    day.budget *= 3
    answer = {"multiplier": day.target_cpa, "spend_cap": day.budget}
    for step in range(49):
        request = day.request()
        if troubled:
            day.budget *= 1.5 if step == 20 else 1
            day.totals["cost"] *= 0.5 if step == 30 else 1  # a refund
            request = day.request() | ({"forecast": None} if luck.random() < 0.3 else {})
            request["totals"] |= {"conversions": step // 4, "matured_expected_conversions": step / 3}
            request["totals"] |= {name: None for name in ("bid_sum", "price_sum") if luck.random() < 0.2}
        if not troubled or step == 48 or (step > 3 and luck.random() > 0.2):
            if troubled and step == 25:
                client.post("/bid", json=request | {"target_cpa": 1})
            answer = client.post("/bid", json=request | settings).raise_for_status().json()
            if answer["source"] == "model":
                served[step] = model.states
        day.play(answer["multiplier"], answer["spend_cap"])
    return served, request["totals"]


@pytest.mark.parametrize("troubled", [False, True])
def test_the_record_gives_back_the_features_that_were_served(tmp_path, troubled):
    model, names = Witness(), [" a ", "007", "it's\né"]
    with service(tmp_path, model) as client:
        days = {name: play(client, model, name, troubled) for name in names}
        Campaign(client, period_id="replay:1").bid(5)
    summary = prepare([tmp_path / "decisions"], tmp_path / "dataset")
    assert "--with-replays keeps them): 1." in str(summary)

    (periods,) = load_dataset(tmp_path / "dataset").groups
    assert (sorted(periods.campaign_ids), set(periods.period_ids)) == (names, {"14.0"})
    histories = closed_histories(periods, periods.table, Engine.as_logged(periods))
    learnt = logged_episodes(Dataset((periods,))).states
    for row, name in enumerate(periods.campaign_ids):
        served, totals = days[name]
        assert len(served) > 25
        assert periods.table[row, :, Field.COST].sum() == pytest.approx(totals["cost"])
        for step, states in served.items():
            np.testing.assert_allclose(
                observe(histories[row : row + 1, : step + 1], 4).states[0], states, atol=1e-5
            )
            if not troubled:
                np.testing.assert_allclose(learnt[row, step], states[-1], atol=1e-5)


def test_training_sees_the_memory_and_the_soft_target_that_were_served(tmp_path):
    """The first day's record is gone, so only the second day's own lines can tell what was remembered."""
    model, kinds = Witness(), {"limit": False, "soft": True}
    for period in ("first", "second"):
        with service(tmp_path, model, record_dir=tmp_path / period) as client:
            served = {
                name: play(client, model, name, False, period, soft_target=soft)[0]
                for name, soft in kinds.items()
            }
    prepare([tmp_path / "second"], tmp_path / "dataset")
    dataset = with_logged_memory(load_dataset(tmp_path / "dataset"))
    learnt = logged_episodes(dataset).states
    for row, name in enumerate(dataset.groups[0].campaign_ids):
        assert len(served[name]) > 25
        for step, states in served[name].items():
            assert states[-1, INDEX["remembered"]] > 0 and states[-1, INDEX["soft_target"]] == kinds[name]
            np.testing.assert_allclose(learnt[row, step], states[-1], atol=1e-4)


@pytest.mark.parametrize("memory", ["AAAA", "not base64"])
def test_a_damaged_memory_is_refused_with_its_row(tmp_path, memory):
    with service(tmp_path) as client:
        for step in (0, 1):
            Campaign(client, "shoes").bid(step)
    (path,) = (tmp_path / "decisions").iterdir()
    first, second = map(json.loads, path.read_text().splitlines())
    path.write_text(f"{json.dumps(first | {'memory': memory})}\n{json.dumps(second)}\n")
    with pytest.raises(SegbError, match=r"1, column memory: found .* bytes in base64"):
        prepare([path.parent], tmp_path / "dataset")


def test_the_latest_period_is_known_by_its_time_and_only_a_whole_one_is_finished(tmp_path):
    asked = {"monday": [0, 48], "sunday": [0, 47], "friday": [0, 43], "rotated away": [40, 48]}
    with service(tmp_path) as client:
        for period, steps in asked.items():
            for step in steps:
                Campaign(client, "shoes", period).bid(step)
    prepare([tmp_path / "decisions"], tmp_path / "dataset")
    stored = StoredDataset.open(tmp_path / "dataset")
    assert list(stored.split()[1].keys["period_id"]) == ["friday"]
    assert list(stored.keys["period_id"][stored.finished]) == ["monday", "sunday"]


def test_a_live_record_is_read_up_to_its_last_whole_line(tmp_path):
    with service(tmp_path) as client:
        campaign = Campaign(client)
        answers = [campaign.bid(step) for step in (0, 1, 1, 2)]
        wait_until(lambda: metric(client, "segb_decision_records_total", fate="written") == 3)
        (path,) = (tmp_path / "decisions").iterdir()
        whole = path.read_text()
    assert json.loads(whole.splitlines()[-1])["multiplier"] == answers[-1]["multiplier"]
    path.write_text(whole + whole[:40])
    path.with_name("decisions-20270101T000000Z-empty.jsonl").touch()
    assert prepare([path.parent], tmp_path / "dataset").step_rows == 2
    path.write_text(whole.replace('"segb_record":2', '"segb_record":3'))
    with pytest.raises(SegbError, match="a later segb"):
        prepare([path.parent], tmp_path / "dataset")


def test_workers_keep_the_record_within_its_limit_and_touch_nothing_else(tmp_path):
    (tmp_path / "mine.jsonl").write_text("mine")
    workers = [Segments(tmp_path, 6400), Segments(tmp_path, 6400)]
    for number in range(400):
        workers[number % 2].append(b"%049d\n" % number)
        assert sum(path.stat().st_size for path in tmp_path.glob("decisions-*")) <= 6400 + 2 * 100
    kept = {int(line) for path in tmp_path.glob("decisions-*") for line in path.read_text().split()}
    assert set(range(300, 400)) <= kept and (tmp_path / "mine.jsonl").exists()


def test_a_disk_that_fails_costs_records_and_no_bid(tmp_path):
    (tmp_path / "decisions").write_text("in the way")
    with service(tmp_path) as client:
        assert Campaign(client).bid(1)["source"] == "model"
        wait_until(lambda: metric(client, "segb_decision_records_total", fate="lost") == 1)
        (tmp_path / "decisions").unlink()
        Campaign(client).bid(1)
        wait_until(lambda: metric(client, "segb_decision_records_total", fate="written") == 1)
