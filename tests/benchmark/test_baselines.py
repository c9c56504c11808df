from dataclasses import replace

import duckdb
import numpy as np
import pytest
import torch
from d3rlpy.algos.transformer.inputs import TransformerInput

from segb.bidding.records import Field
from segb_training.benchmark.baselines.d3rlpy_learners import DecisionTransformer
from segb_training.benchmark.baselines.online_lp import OnlineLp
from segb_training.benchmark.baselines.tuning import BASELINES, build
from segb_training.benchmark.baselines.views import VIEWS, auctionnet_states
from segb_training.benchmark.baselines.voting import with_voting
from segb_training.benchmark.trajectory_diffusion import futures
from segb_training.data.auctionnet_features import auctionnet_features
from segb_training.data.dataset import Dataset
from segb_training.data.load import save_dataset
from segb_training.market.bidders import controller_bidder
from segb_training.market.oracle import oracle
from segb_training.market.replay import replay
from segb_training.market.simulate import simulate


@pytest.fixture(scope="module")
def day():
    return simulate("sparse", periods=1, steps=48, seed=0).with_soft_target(True)


@pytest.fixture(scope="module")
def played(day):
    """The controller's logs, and the requests that it got."""
    run = replay(day, controller_bidder)
    return replace(day, table=run.table), run.histories


def test_auctionnets_state_is_that_of_its_converter_in_training_and_in_replay(played, tmp_path):
    logs, histories = played
    table = logs.table.copy()
    table[..., Field.CONVERSIONS] = table[..., Field.EXPECTED_CONVERSIONS]
    save_dataset(replace(logs, table=table), tmp_path)
    rows = auctionnet_features(duckdb.read_parquet(str(tmp_path / "steps.parquet"))).fetchall()
    converted = np.array([row[3:19] for row in sorted(rows, key=lambda row: (int(row[0]), row[2]))])
    trained_on = VIEWS["auctionnet"].episodes(Dataset((logs,)), 0, 0).states.numpy()
    np.testing.assert_allclose(trained_on[:, :48, :16], converted.reshape(48, 48, 16), rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(auctionnet_states(histories[:, :31])[:, -31:], trained_on[:, :31], rtol=1e-5)


@pytest.mark.parametrize("tick", [0, 3, 30])
def test_the_batched_decision_transformer_is_d3rlpys_own(day, tick):
    learner = DecisionTransformer(VIEWS["segb"], updates=30)
    learner.study(learner.view.episodes(Dataset((day,)), 0, 0))
    for _ in range(30):
        learner.update()
    episodes, ticks = learner.episodes, np.arange(tick + 1)
    theirs = learner.algorithm.predict(
        TransformerInput(
            observations=episodes.states[0, ticks].numpy(),
            actions=episodes.actions[0, ticks, None].numpy(),
            rewards=episodes.rewards[0, ticks, None].numpy(),
            returns_to_go=episodes.returns[0, ticks, None].numpy(),
            timesteps=ticks + 1,
        )
    )
    window = np.arange(tick + 1 - learner.context, tick + 1).clip(0)
    ours = learner.eval().act(
        *(part[:1, window] for part in (episodes.states, episodes.actions, episodes.returns))
    )
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)


@pytest.mark.parametrize("name", BASELINES)
def test_every_candidate_trains_and_bids_within_the_guardrails(name, played):
    logs, histories = played
    for options in BASELINES[name].candidates:
        learner = build(name, options, updates=2)
        learner.study(learner.view.episodes(Dataset((logs,)), 0, 0))
        before = [weight.clone() for weight in learner.parameters()]
        learner.update()
        assert not all(map(torch.equal, before, learner.parameters()))
        decisions = learner.bidder(1.0)(histories[:, :20], [], logs.known)
        request = histories[:, 19]
        assert (decisions.multiplier <= 2.0001 * histories[:, 18, Field.MULTIPLIER]).all()
        assert (decisions.spend_cap <= np.maximum(request[:, Field.BUDGET] - request[:, Field.COST], 0)).all()


def test_the_online_lp_that_has_seen_the_day_before_matches_the_oracle(day):
    lp = OnlineLp(Dataset((day,)))
    shares = [replay(day, lp.bidder(own, 0.5)).score.sum() / oracle(day).sum() for own in (True, False)]
    assert shares[0] > 0.98
    assert shares[1] < 0.95


def test_the_online_lp_does_not_take_a_log_that_was_cut_short_for_a_quiet_day(day):
    cut = day.take(np.arange(48))
    cut.logged_steps[:], cut.market.outcomes[:, 10:] = 10, 0
    scores = [replay(day, OnlineLp(Dataset(past)).bidder(True, 0)).score for past in ((day,), (day, cut))]
    np.testing.assert_allclose(*scores, rtol=0.01)


def test_a_campaign_that_the_online_lp_has_not_seen_gets_the_average_history(day):
    lp, new = OnlineLp(Dataset((day.take(np.arange(24)),))), day.take(np.arange(24, 30))
    assert np.array_equal(replay(new, lp.bidder(True, 0)).score, replay(new, lp.bidder(False, 0)).score)


class Opinions(torch.nn.Module):
    def __init__(self, slopes):
        super().__init__()
        self.slopes = slopes

    def action_values(self, states, actions, last_only):
        return torch.stack([slope * actions for slope in self.slopes])


@pytest.mark.parametrize(("slopes", "move"), [([1, 1, -100], 0.1), ([-1, -1, 100], -0.1), ([0, 0], 0)])
def test_each_critic_has_one_vote(played, slopes, move):
    torch.manual_seed(0)
    asked = played[1][:, :10], [], played[0].known
    voted = with_voting(controller_bidder, Opinions(slopes), 2, 200, 0.1)(*asked)
    moves = np.log(voted.multiplier / controller_bidder(*asked).multiplier)
    assert np.median(moves) == pytest.approx(move, abs=0.005)


def test_a_future_holds_the_changes_to_every_later_tick():
    later = futures(torch.arange(49.0)[None, :, None])
    assert later[0, 0].tolist() == list(range(1, 49))
    assert later[0, 46, :4].tolist() == [1, 2, 2, 2]
