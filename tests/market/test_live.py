from dataclasses import replace

import numpy as np
import pytest

from segb.bidding.records import Field
from segb_training.market.auction import draw_advertisers
from segb_training.market.bidders import constant_bidder, controller_bidder
from segb_training.market.live import LiveDay, self_play

OTHERS = ~np.eye(48, dtype=bool)


def times(factor):
    def bid(records, keys, priors):
        decisions = constant_bidder(records, keys, priors)
        return replace(decisions, multiplier=factor * decisions.multiplier)

    return bid


@pytest.fixture(scope="module")
def day():
    return LiveDay(0, *draw_advertisers(np.random.default_rng(0), dense=False), dense=False, steps=8)


def test_rivals_start_alike_and_then_react_to_the_seat(day):
    (absent, calm), (_, pressed), (_, again) = (day.play(times(factor)) for factor in (0, 3, 3))
    assert not absent.cost.any()
    assert np.array_equal(pressed, again)
    assert np.array_equal(calm[OTHERS][:, 0], pressed[OTHERS][:, 0])
    assert (calm[OTHERS][:, -1] != pressed[OTHERS][:, -1]).mean() > 0.1


@pytest.mark.parametrize("factor", [0.7, 1.5, 10])
def test_no_seat_overspends_or_pays_more_than_it_bid(day, factor):
    run, _ = day.play(times(factor))
    table = run.table
    assert run.cost.any()
    assert (run.cost <= table[:, 0, Field.BUDGET] * (1 + 1e-9)).all()
    assert (
        table[..., Field.COST] <= table[..., Field.MULTIPLIER] * table[..., Field.EXPECTED_CONVERSIONS]
    ).all()


def test_seats_that_all_run_the_controller_keep_their_limits_and_do_not_bid_up_the_last_step():
    *_, (day, run) = self_play(np.random.default_rng(0), controller_bidder, days=2, steps=24)
    assert run.cost.all() and (run.cost <= day.table[:, 0, Field.BUDGET] * (1 + 1e-9)).all()
    assert (run.cost > 1.1 * day.table[:, 0, Field.TARGET_CPA] * run.conversions).mean() <= 0.05
    prices = day.table[0, :, Field.PRICE_SUM] / day.table[..., Field.PVALUE_SUM].mean(axis=0)
    assert prices[-1] < 1.3 * prices[8:16].mean()
