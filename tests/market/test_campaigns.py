"""Campaigns of many periods: what memory gains, and the target as a limit for any model."""

from dataclasses import replace

import numpy as np
import pytest

from segb.bidding.prior import Known
from segb.bidding.records import TOTALS, Field
from segb.runtime.bundle import read_bundle
from segb.runtime.onnx_backend import onnx_model
from segb_training.data.periods import Landscapes
from segb_training.market.bidders import controller_bidder, model_bidder
from segb_training.market.campaigns import Memories
from segb_training.market.lives import draw_lives
from segb_training.market.oracle import oracle
from segb_training.market.replay import replay
from segb_training.market.simulate import simulate
from tests.records import FixedModel
from tests.released import V1

GREEDY = FixedModel(50)


@pytest.fixture(scope="module")
def days():
    return simulate("sparse", periods=3, steps=48, seed=3)


@pytest.fixture(scope="module")
def rich(days):
    """A remembered day on which the target binds, and the budget does not."""
    days = days.scaled(Field.BUDGET, 30)
    _, priors = Memories().replay(days, controller_bidder)
    return replace(days, priors=priors).take(np.flatnonzero(days.period_ids == "2"))


def cpa_over_target(run):
    return run.cost / run.conversions / run.table[:, -1, Field.TARGET_CPA]


def mean_multiplier(run):
    return run.table[..., Field.BID_SUM].sum(axis=1) / run.table[..., Field.PVALUE_SUM].sum(axis=1)


def test_memory_teaches_the_controller_when_a_dayparted_campaign_has_traffic():
    days = simulate("random", periods=3, steps=48, seed=3).scaled(Field.BUDGET, 0.25)
    closed = np.arange(48) // 12 != 1
    days.table[:, closed, TOTALS] = days.market.outcomes[:, closed] = 0
    last = days.period_ids == "2"
    remembering, forgetting = Memories().replay(days, controller_bidder)[0], replay(days, controller_bidder)
    shares = [run.score[last].sum() / oracle(days)[last].sum() for run in (remembering, forgetting)]
    assert shares[0] > max(0.85, shares[1] + 0.1)


def test_a_memory_of_a_far_cheaper_market_gives_way_to_the_day(days):
    market = Landscapes(days.market.log_grid - np.log(100), days.market.outcomes * [1, 0.01, 1])
    _, priors = Memories().replay(
        replace(days, landscapes=market).scaled(Field.BUDGET, 0.01), controller_bidder
    )
    misled = replay(replace(days, priors=priors), controller_bidder).score
    assert (
        misled[days.period_ids != "0"].sum()
        > 0.75 * replay(days, controller_bidder).score[days.period_ids != "0"].sum()
    )


def test_periods_are_played_in_their_own_order_and_know_only_earlier_ones(days):
    days = replace(days, period_ids=(days.period_ids.astype(int) + 9).astype(str))  # 9 comes before 10
    run, priors = Memories().replay(days, controller_bidder)
    assert priors[:, Known.PERIODS].tolist() == (days.period_ids.astype(int) - 9).tolist()
    rows = np.random.default_rng(0).permutation(len(days))
    np.testing.assert_allclose(
        Memories().replay(days.take(rows), controller_bidder)[0].score, run.score[rows]
    )


@pytest.mark.parametrize("remembers", [False, True])
@pytest.mark.parametrize(
    "model", [GREEDY, onnx_model(read_bundle(V1 / "bundle"))], ids=["greedy", "released"]
)
def test_any_model_keeps_the_target_and_never_bids_more_while_over_it(rich, model, remembers):
    run = replay(rich if remembers else replace(rich, priors=None), model_bidder(model))
    assert (cpa_over_target(run) > 1.1).mean() <= 0.05
    sent = run.histories[:, 1:-1]
    over = (
        sent[..., Field.COST] > 1.0001 * sent[..., Field.TARGET_CPA] * sent[..., Field.EXPECTED_CONVERSIONS]
    )
    assert over.any()
    assert (np.diff(run.table[..., Field.MULTIPLIER])[over] <= 1e-9).all()


@pytest.mark.parametrize("pauses", [False, True])
def test_a_model_that_saves_its_budget_cannot_dump_it_at_the_end(rich, pauses):
    rich = replace(rich, table=rich.table.copy())
    rich.table[:, 2, Field.MAX_MULTIPLIER] = 0 if pauses else np.nan

    def saver(records, keys, priors):
        late = records[0, -1, Field.STEP] >= 44
        return model_bidder(GREEDY if late else FixedModel(-0.3))(records, keys, priors)

    held, soft = (replay(rich.with_soft_target(soft), saver) for soft in (False, True))
    assert (held.table[:, -1, Field.MULTIPLIER] <= 1.5 * mean_multiplier(held)).all()
    assert np.median(soft.table[:, -1, Field.MULTIPLIER] / mean_multiplier(soft)) > 3


def test_a_soft_target_lifts_the_limit_but_not_the_budget(rich):
    run = replay(rich.with_soft_target(True), model_bidder(GREEDY))
    assert np.median(cpa_over_target(run)) > 1.2
    assert (run.cost <= rich.table[:, 0, Field.BUDGET] * (1 + 1e-9)).all()


def test_lives_mix_first_days_with_remembered_ones_and_leave_the_pool_as_it_was(days):
    before = days.table.copy(), days.market.outcomes.copy()
    periods, engine = draw_lives(days, 150, 1.0, np.random.default_rng(0))
    known, day = periods.priors[:, Known.PERIODS], periods.period_ids.astype(int)
    assert (known <= day).all() and (known[day > 0] > 0).mean() > 0.7
    assert set(periods.table[:, 0, Field.SOFT_TARGET]) == {0, 1}
    for habit in (engine.click_price, engine.refresh, engine.true_rate):
        assert len(set(habit)) > 1 and (np.diff(habit)[day[1:] > 0] == 0).all()
    np.testing.assert_equal((days.table, days.market.outcomes), before)
