"""Totals that are reset, wrong for a moment, late or out of turn."""

import numpy as np
import pytest

from segb.bidding.records import Field
from segb_training.data.stored import load_dataset
from segb_training.ingest.prepare import prepare
from tests.api.service import Campaign, metric, service, totals, verdict

ZEROS = totals(0)


def after(client, count, **changes):
    campaign = Campaign(client)
    for step in range(count):
        campaign.bid(step, **changes)
    return campaign


def test_a_spent_budget_stays_spent_when_the_engine_restarts(campaign):
    assert campaign.bid(20, totals=totals(20, cost=1000))["warnings"] == []
    for step, sent in [(20, ZEROS), (21, ZEROS), (22, totals(1)), (30, totals(9))]:
        answer = campaign.bid(step, totals=sent)
        assert (verdict(answer), answer["warnings"]) == (
            ("guardrail", "budget_spent", True),
            ["totals_reset"],
        )
        assert campaign.bid(step, totals=sent) == answer


@pytest.mark.parametrize("restart", [2, 10, 30])
def test_an_engine_that_counts_from_0_again_adds_to_what_was_spent(client, restart):
    campaign = after(client, restart + 1)
    for step in range(restart + 1, 48):
        answer = campaign.bid(step, totals=totals(step - restart))
        assert answer["spend_cap"] <= 1000 - 20 * step and answer["warnings"] == ["totals_reset"]
    assert campaign.history()[-1]["totals"]["cost"] == 20 * 47


@pytest.mark.parametrize("wrong", [ZEROS, totals(1), totals(14)], ids=["zeros", "restart", "checkpoint"])
def test_restored_totals_carry_on_as_if_the_steps_had_been_lost(client, wrong):
    campaign, twin = after(client, 20), after(client, 20)
    assert campaign.bid(20, totals=wrong)["warnings"] == ["totals_reset"]
    assert [campaign.bid(step) for step in (21, 22)] == [twin.bid(step) for step in (21, 22)]


def test_a_higher_revision_makes_lower_totals_the_truth(campaign):
    campaign.bid(20, totals=totals(20, cost=1000))
    answer = campaign.bid(21, totals=totals(2), revision=1)
    assert (answer["source"], answer["warnings"], answer["spend_cap"]) == ("model", [], 300)


@pytest.mark.parametrize("glitch", [1, 2, 20])
def test_one_glitch_is_forgotten(client, glitch):
    campaign = after(client, glitch)
    assert campaign.bid(glitch, totals=totals(1000 * glitch))["reason"] == "budget_spent"
    answer = campaign.bid(glitch + 1)
    assert (answer["source"], answer["warnings"]) == ("model", [])


@pytest.mark.parametrize("seed", range(10))
def test_no_run_of_restarts_reopens_money_that_was_reported_spent(client, seed):
    random, campaign, counted_from, reported = np.random.default_rng(seed), after(client, 5), 0, 80
    for step in range(5, 48):
        if step - counted_from > 4 and random.random() < 0.2:
            counted_from = step
        else:
            reported += 20
        assert campaign.bid(step, totals=totals(step - counted_from))["spend_cap"] <= 1000 - reported


@pytest.mark.parametrize(
    ("stop", "reason"), [({"max_multiplier": 0}, "paused"), ({"budget": 100}, "budget_spent")]
)
def test_a_stop_gets_its_guardrail_even_out_of_turn(client, stop, reason):
    campaign = after(client, 11)
    campaign.bid(47)
    before = campaign.history()
    assert campaign.post(11).status_code == 409
    assert verdict(campaign.bid(11, **stop)) == ("guardrail", reason, False)
    assert campaign.history() == before


def test_a_higher_revision_may_go_back(client):
    campaign, twin = after(client, 11), after(client, 11)
    campaign.bid(47)
    assert campaign.bid(11, revision=1) == twin.bid(11, revision=1)
    assert [entry["step"] for entry in campaign.history()] == list(range(12))


@pytest.mark.parametrize(("steps", "step"), [(24, 10), (96, 40)])
def test_a_higher_revision_may_cut_the_period_into_other_steps(client, steps, step):
    answer = after(client, 20).bid(step, steps=steps, totals=totals(20), revision=1)
    assert answer["multiplier"] == pytest.approx(after(client, 20).bid(20)["multiplier"])


def test_a_longer_period_keeps_its_steps(client):
    answer = after(client, 20).bid(20, steps=96, revision=1)
    assert answer["multiplier"] == pytest.approx(after(client, 20, steps=96).bid(20, steps=96)["multiplier"])


def test_late_cost_has_its_warning(client):
    campaign = after(client, 10)
    answer = campaign.bid(10, totals=totals(10, cost=180), budget=220)
    assert answer["warnings"] == campaign.history()[-1]["warnings"] == ["cost_estimated"]
    assert 15 < answer["spend_cap"] <= 20
    assert campaign.bid(11)["warnings"] == []


def test_replays_are_left_out_of_the_bidding_metrics(tmp_path):
    with service(tmp_path) as client:
        for period, count in [("replay:monday", 0), ("monday", 1)]:
            Campaign(client, period_id=period).bid(5)
            for name in ("pace", "cpa_to_target", "multiplier_to_target"):
                assert metric(client, f"segb_{name}_count") == count


def recorded_costs(folder):
    summary = prepare([folder / "decisions"], folder / "dataset")
    (periods,) = load_dataset(folder / "dataset").groups
    return str(summary), periods.table[..., Field.COST]


@pytest.mark.parametrize(
    ("sent", "cost"),
    [
        (lambda step: ZEROS if step == 20 else totals(step), 960),
        (lambda step: ZEROS if step == 48 else totals(step), 940),
        (lambda step: totals(step - 20 * (step > 20)), 960),
    ],
    ids=["for a step", "at the close", "for good"],
)
def test_the_dataset_has_the_believed_totals(tmp_path, sent, cost):
    with service(tmp_path) as client:
        campaign = Campaign(client)
        for step in range(49):
            campaign.bid(step, totals=sent(step))
    summary, (costs,) = recorded_costs(tmp_path)
    assert (costs.sum(), costs.max()) == pytest.approx((cost, 20))
    assert "totals were reset" in summary


@pytest.mark.parametrize("revision", [0, 1])
def test_a_period_id_that_is_used_again_gives_two_periods(tmp_path, revision):
    with service(tmp_path) as client:
        campaign = Campaign(client)
        for day, (price, skipped) in enumerate([(20, ()), (10, range(10, 20))]):
            for step in sorted(set(range(49)) - set(skipped)):
                campaign.bid(step, totals=totals(step, cost=price * step), revision=day * revision)
            client.delete(campaign.path)
    summary, costs = recorded_costs(tmp_path)
    assert costs == pytest.approx(np.repeat([[20], [10]], 48, axis=1))
    assert "shared an id" in summary


def test_a_step_that_a_higher_revision_took_back_is_not_in_the_dataset(tmp_path):
    with service(tmp_path) as client:
        campaign = after(client, 11)
        campaign.bid(47, totals=totals(10))
        for step in [*range(11, 47), 48]:
            campaign.bid(step, revision=1)
    assert recorded_costs(tmp_path)[1] == pytest.approx(np.full((1, 48), 20))
