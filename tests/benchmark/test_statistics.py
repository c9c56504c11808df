import numpy as np
import pytest

from segb_training.benchmark.results import Board
from segb_training.benchmark.statistics import best_of_runs

SEEDS, DAYS, CAMPAIGNS = 3, 7, 20
SHAPE = (SEEDS, 1, DAYS * CAMPAIGNS)
DAY, CAMPAIGN = np.divmod(np.arange(DAYS * CAMPAIGNS), CAMPAIGNS)


def board(**scores):
    keys = {"budget_scale": 1.0, "campaign_id": CAMPAIGN.astype(str), "period_id": DAY.astype(str)}
    policies = {
        policy: {name: np.broadcast_to(values, SHAPE) for name, values in (keys | {"score": score}).items()}
        for policy, score in scores.items()
    }
    return Board(policies, {}, "oracle")


def test_pairing_finds_a_small_lead_among_large_differences_between_periods():
    share = np.random.default_rng(0).uniform(0.2, 0.9, SHAPE[2])
    results = board(oracle=10.0, worse=10 * share, better=10 * share + 0.01)
    own = results.share("worse", [1.0])
    assert own.value == pytest.approx(share.mean())
    assert own.high - own.low > 0.03
    assert results.lead("better", "worse", [1.0]).value == pytest.approx(0.001)
    assert results.lead("better", "worse", [1.0]).verdict == "leads"
    assert results.lead("worse", "better", [1.0]).verdict == "trails"
    assert results.gain("better", "worse", [1.0]).value == pytest.approx(0.001 / share.mean())


def test_luck_of_seeds_days_or_campaigns_is_seldom_called_a_lead():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(400):
        luck = rng.normal(size=(SEEDS, 1, 1)) / 2 + rng.normal(size=DAYS)[DAY] + rng.normal(size=SHAPE)
        luck += rng.normal(size=CAMPAIGNS)[CAMPAIGN]
        verdicts.append(board(oracle=100.0, one=50.0, other=50 + luck).lead("one", "other", [1.0]).verdict)
    assert 0.92 <= verdicts.count("unclear") / 400 <= 0.985


def test_the_papers_best_5_of_30_flatters_sparse_conversions_most():
    def flattery(conversions):
        shape = (SEEDS, 200)
        return best_of_runs(np.full(shape, conversions), np.zeros(shape), np.ones(shape)).mean() / conversions

    assert flattery(30) == pytest.approx(1.27, abs=0.02)
    assert flattery(300) == pytest.approx(1.085, abs=0.01)
