"""What the bundled model promises, on simulated days that it has not seen."""

from dataclasses import replace

import numpy as np
import pytest

from segb.bidding.records import Field
from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.onnx_backend import onnx_model
from segb_training.data.dataset import Dataset
from segb_training.data.periods import Landscapes
from segb_training.evaluation.evaluate import OVER_TARGET, run_trials, summarise
from segb_training.evaluation.scenarios import Scenario, stage
from segb_training.market.bidders import controller_bidder, model_bidder
from segb_training.market.live import self_play
from segb_training.market.replay import replay
from segb_training.market.simulate import simulate


@pytest.fixture(scope="module")
def starter():
    return model_bidder(onnx_model(read_bundle(STARTER)))


@pytest.fixture(scope="module")
def dense():
    return simulate("dense", periods=2, steps=48, seed=101)


def lead(starter, periods, scenario=Scenario.NORMAL):
    trials = run_trials(
        Dataset((periods,)), {"model": starter, "controller": controller_bidder}, [1], scenario
    )
    return summarise(trials)["model_lead"]["controller"]


@pytest.mark.parametrize("scenario", Scenario)
def test_it_beats_the_controller_in_every_scenario(starter, dense, scenario):
    # A budget that is halved without notice favours the even spender, so there it need only not lose.
    assert lead(starter, dense, scenario)["high" if scenario == Scenario.BUDGET_HALVED else "low"] > 0


@pytest.mark.parametrize("steps", [24, 46, 96])
def test_it_beats_the_controller_at_other_period_lengths(starter, steps):
    assert lead(starter, simulate("mixed", periods=1, steps=steps, seed=102))["lead"] > 0


@pytest.mark.parametrize(("money", "outcomes"), [(100, 1), (0.01, 1), (1, 10)])
def test_other_units_move_the_multiplier_by_their_factor_alone(starter, dense, money, outcomes):
    other = (
        dense.scaled(Field.BUDGET, money).scaled(Field.PRICE_SUM, money).scaled(Field.PVALUE_SUM, outcomes)
    )
    market = Landscapes(
        dense.market.log_grid + np.log(money / outcomes), dense.market.outcomes * [1, money, outcomes]
    )
    other = replace(other.scaled(Field.TARGET_CPA, money / outcomes), landscapes=market)
    plain, changed = replay(dense, starter), replay(other, starter)
    # Whether the last cent of a budget is left depends on rounding.
    live = plain.histories[:, :-1, Field.COST] < 0.999 * plain.table[..., Field.BUDGET]
    expected = plain.table[..., Field.MULTIPLIER] * money / outcomes
    np.testing.assert_allclose(changed.table[..., Field.MULTIPLIER][live], expected[live], rtol=0.01)


def test_reported_conversions_correct_high_pvalues(starter, dense):
    periods, engine = stage(Scenario.PVALUES_HIGH, dense.scaled(Field.BUDGET, 3))
    silent = replace(engine, omits=stage(Scenario.NORMAL, dense)[1].omits)
    runs = [replay(periods, starter, each) for each in (engine, silent)]
    told, untold = (
        run.cost > OVER_TARGET * run.conversions * periods.table[:, 0, Field.TARGET_CPA] for run in runs
    )
    assert told.mean() < untold.mean() - 0.2
    soft = periods.with_soft_target(True)
    assert replay(soft, starter, engine).score.sum() > replay(soft, starter, silent).score.sum()


def test_an_auction_of_starters_keeps_its_targets_and_does_not_end_in_a_rush(starter):
    def play(bidder):
        weeks = [list(self_play(np.random.default_rng(seed), bidder, 7, 48))[1:] for seed in (200, 201)]
        days, runs = zip(*weeks[0], *weeks[1], strict=True)
        table = np.concatenate([day.table for day in days])
        cost, conversions = np.hstack([(run.cost, run.conversions) for run in runs])
        prices = (table[..., Field.PRICE_SUM] / table[..., Field.OPPORTUNITIES]).mean(axis=0)
        over = cost > OVER_TARGET * conversions * table[:, 0, Field.TARGET_CPA]
        return np.mean([run.score for run in runs]), over.mean(), prices[-1] / prices[20:28].mean()

    (score, over, rush), controlled = play(starter), play(controller_bidder)
    print(f"Score, over target, last price over midday's: {np.round([(score, over, rush), controlled], 3)}")
    assert score >= controlled[0]
    assert over <= 0.05
    assert rush <= 1.3


def test_a_bidder_has_no_lead_over_itself(dense):
    assert lead(controller_bidder, dense) == {"lead": 0, "low": 0, "high": 0}
