"""Whole periods against engines whose totals come late, or whose steps are short."""

import numpy as np
import pytest

from segb.bidding.decide import decide, fall_back
from segb.bidding.records import Field
from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.onnx_backend import onnx_model
from tests.records import FixedModel, history, record

MODEL = onnx_model(read_bundle(STARTER))
BIDDERS = {
    "model": lambda records: decide(records, MODEL, [records.shape[1]]),
    "controller": lambda records: fall_back(records, "test"),
}
NAMES = ("opportunities", "wins", "cost", "expected_conversions", "pvalue_sum")


def play(bid, report, steps=48, until=None, seed=0, charge=lambda cost, _: cost):
    """Prices are uniform up to 4 targets. `report` turns the true totals so far into those sent.
    The engine knows only the caps. Returns the true totals, and the decisions."""
    random, truth, rows, decisions = np.random.default_rng(seed), [dict.fromkeys(NAMES, 0.0)], [], []
    for step in range(until or steps):
        rows.append(record(step, steps=steps, **report(truth)))
        decisions.append(decision := bid(np.array([rows])))
        rows[-1][Field.MULTIPLIER] = multiplier = decision.multiplier[0]
        volume = 480_000 / steps * random.uniform(0.8, 1.2)
        won = min(multiplier / 200, 1) * volume
        cost = charge(won * 0.001 * min(multiplier, 200) / 2, random)
        kept = min(1, decision.spend_cap[0] / cost) if cost else 1
        gains = (volume, won * kept, cost * kept, won * kept * 0.001, volume * 0.001)
        truth.append({name: truth[-1][name] + gain for name, gain in zip(NAMES, gains, strict=True)})
    return truth[-1], decisions


def refreshed(names, every):
    return lambda truth: truth[-1] | {name: truth[(len(truth) - 1) // every * every][name] for name in names}


@pytest.mark.parametrize("bidder", BIDDERS)
@pytest.mark.parametrize("late", [["cost"], ["cost", "expected_conversions"]])
@pytest.mark.parametrize("every", [2, 6, 12])
def test_cost_that_comes_late_is_held_back(bidder, late, every):
    for seed in range(3):
        spent, decisions = play(BIDDERS[bidder], refreshed(late, every), seed=seed)
        assert 930 < spent["cost"] <= 1010
        # One report alone may also fit a fixed delay, so look after the second.
        assert [each.cost_estimated[0] for each in decisions[2 * every : 3 * every + 1]] == [
            False,
            *[True] * (every - 1),
            False,
        ]


@pytest.mark.parametrize("bidder", BIDDERS)
@pytest.mark.parametrize("delay", [1, 6, 12])
def test_cost_that_trails_by_a_fixed_delay_is_held_back(bidder, delay):
    def report(truth):
        return truth[-1] | {"cost": truth[max(len(truth) - 1 - delay, 0)]["cost"]}

    spent, decisions = play(BIDDERS[bidder], report)
    assert 930 < spent["cost"] <= 1010
    assert all(each.cost_estimated[0] for each in decisions[1:40])


@pytest.mark.parametrize("bidder", BIDDERS)
def test_the_multiplier_waits_for_totals_that_stand_still(bidder):
    _, decisions = play(BIDDERS[bidder], refreshed(NAMES, 4), until=24)
    by_refresh = np.reshape([each.multiplier[0] for each in decisions], (-1, 4))[1:]
    assert np.ptp(by_refresh, axis=1).max() < 1e-9 < np.ptp(by_refresh[:, 0])


def test_billing_by_the_click_is_not_taken_for_late_cost():
    def by_the_click(cost, random):
        return 40.0 * random.poisson(cost / 40)

    days = [
        play(BIDDERS["controller"], lambda truth: truth[-1], seed=seed, charge=by_the_click)
        for seed in range(8)
    ]
    assert np.mean([each.cost_estimated[0] for _, decisions in days for each in decisions[24:]]) < 0.15


@pytest.mark.parametrize("bidder", BIDDERS)
@pytest.mark.parametrize(
    "report", [lambda truth: truth[-1] | {"wins": 0}, refreshed(["wins"], 6)], ids=["0", "late"]
)
def test_cost_counts_as_a_win(bidder, report):
    spent, decisions = play(BIDDERS[bidder], report)
    assert max(each.multiplier[0] for each in decisions) < 100
    assert (
        spent["expected_conversions"]
        > 0.98 * play(BIDDERS[bidder], lambda truth: truth[-1])[0]["expected_conversions"]
    )


def test_an_hour_of_short_steps_without_wins_spends_little():
    spent, _ = play(BIDDERS["model"], lambda truth: truth[-1] | {"wins": 0}, steps=1440, until=60)
    assert spent["cost"] < 150


@pytest.mark.parametrize("steps", [48, 96, 1440])
@pytest.mark.parametrize(("action", "rise"), [(-9, 1.1), (9, 2)])
def test_rises_are_bounded_by_time(steps, action, rise):
    def bid(records):
        return decide(records, FixedModel(action if records.shape[1] > 1 else -3), [0])

    nothing = {"wins": 0, "cost": 0, "expected_conversions": 0}
    _, decisions = play(bid, lambda truth: truth[-1] | nothing, steps, until=2 * steps // 48 + 1)
    assert decisions[-1].multiplier / decisions[0].multiplier == pytest.approx(rise**2)


def test_the_cap_shrinks_with_the_steps_share_of_the_period():
    caps = [
        decide(history(0, steps=steps, budget=30_000), FixedModel(0), [0]).spend_cap[0]
        for steps in (24, 48, 720)
    ]
    assert caps == pytest.approx([9000, 9000, 600])
