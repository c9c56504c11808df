import numpy as np
import pytest
import torch

from segb.bidding.features import observe
from segb.bidding.records import TOTALS, Field
from segb.errors import SegbError
from segb_training.data.dataset import Dataset
from segb_training.data.periods import Periods, blank_table
from segb_training.data.stream import Stream
from segb_training.market.bidders import controller_bidder
from segb_training.market.engine import Engine
from segb_training.market.replay import replay
from segb_training.market.simulate import simulate
from segb_training.models.policy import Policy
from segb_training.settings import Settings
from segb_training.stages.episodes import logged_episodes, observe_periods
from segb_training.stages.grpo import evolve_policy, objective
from segb_training.stages.imitation import train_policy
from segb_training.stages.iql import train_critic
from segb_training.stages.team import Team
from segb_training.stages.trainer import Trainer

TINY = Settings().changed(
    [
        f"{network}.{change}"
        for network in ("policy", "critic")
        for change in ("width=16", "layers=1", "context=2")
    ]
)
CPU = Team(torch.device("cpu"))


def logs(conversions, logged_steps=None):
    """Free conversions, worth one budget / target each."""
    conversions = np.array(conversions, dtype=float)
    count, steps = conversions.shape
    table = blank_table(count, steps)
    table[..., TOTALS] = 0
    table[..., [Field.BUDGET, Field.TARGET_CPA, Field.MULTIPLIER, Field.OPPORTUNITIES, Field.PVALUE_SUM]] = 10
    table[..., Field.EXPECTED_CONVERSIONS] = conversions
    ids = np.arange(count).astype(str)
    return Dataset((Periods(ids, ids, table, np.array(logged_steps or [steps] * count), None),))


def test_returns_to_go_are_the_same_in_training_and_serving():
    episodes = logged_episodes(logs([[1, 2, 3, 4, 5] + [0] * 43]))
    assert (
        episodes.returns[0, :5].tolist() == episodes.returns_to_go(15)[0, :5].tolist() == [15, 14, 12, 9, 5]
    )


def test_a_return_stops_at_the_end_of_its_period():
    assert logged_episodes(logs([[0, 0], [100, 0]])).returns[:, 0].tolist() == [0, 100]


def test_training_sees_the_states_that_were_served():
    periods = simulate("sparse", periods=1, steps=48, seed=0)
    engine = Engine.unreliable(periods, np.random.default_rng(0))
    run = replay(periods, controller_bidder, engine)
    logged = Periods(periods.campaign_ids, periods.period_ids, run.table, periods.logged_steps, None)
    asked = engine.asks[:, 30]
    served = observe(run.histories[asked, :31], 8).states
    np.testing.assert_allclose(observe_periods(logged, engine)[0].states[asked, 23:31], served, atol=1e-4)


def test_copies_under_other_budgets_never_overspend():
    episodes = logged_episodes(
        Dataset((simulate("sparse", periods=1, steps=24, seed=0),)), at_least=200, relabel=True
    )
    assert len(episodes) == 240
    broke = episodes.states[..., 1] == 0
    assert broke.any()
    assert not episodes.acted[broke].any()
    assert episodes.rewards[broke].abs().max() < 1e-5


def test_a_log_without_bids_is_refused():
    dataset = logs([[1, 1]])
    dataset.groups[0].table[..., Field.MULTIPLIER] = np.nan
    with pytest.raises(SegbError, match="no bids"):
        logged_episodes(dataset)


def test_the_critic_learns_a_last_step_reward_and_does_not_take_a_cut_for_an_end(tmp_path):
    dataset = logs([[0] * 47 + [1], [0] * 48], logged_steps=[48, 31])
    episodes = logged_episodes(dataset)
    changes = [
        "critic.updates=900",
        "critic.target_rate=0.5",
        "critic.learning_rate=3e-3",
        "critic.expectile=0.5",
    ]
    critic = train_critic(
        Trainer(tmp_path, 0, CPU), TINY.changed(changes).critic, Stream.of(episodes), "critic"
    )
    history = critic.encode(episodes.states[:, 29:31])[:, -1]
    assert (critic.base(history) + critic.v_offset(history)).tolist() == pytest.approx(
        [0.99**17] * 2, abs=0.12
    )


def test_grpo_moves_toward_valued_actions_as_far_as_the_penalty_allows(tmp_path):
    episodes = logged_episodes(logs([[1] * 48]))
    torch.manual_seed(0)
    reference = Policy(TINY.policy)
    inputs = episodes.states[:, :2], episodes.returns_to_go(1)[:, :2], episodes.plans[:, :2]

    def shift(kl_weight):
        settings = TINY.changed(
            ["grpo.updates=120", "grpo.learning_rate=3e-3", f"grpo.kl_weight={kl_weight}"]
        ).grpo
        trainer = Trainer(tmp_path / str(kl_weight), 0, CPU)
        evolved = evolve_policy(
            trainer,
            settings,
            reference,
            lambda _, actions: actions,
            Stream.of(episodes),
            1,
            (-np.inf, np.inf),
        )
        return (evolved.act_each(*inputs) - reference.act_each(*inputs)).mean()

    assert 0 < 3 * shift(3) < shift(0.3)


@pytest.mark.parametrize(("known", "bound"), [((-0.5, 2.0), -0.5), ((3.0, 4.0), None)])
def test_grpo_follows_the_critic_no_further_than_the_logs_or_the_reference_go(known, bound):
    episodes = logged_episodes(logs([[1] * 48]))
    torch.manual_seed(0)
    reference = Policy(TINY.policy)
    inputs = episodes.states[:, :2], episodes.returns_to_go(1)[:, :2], episodes.plans[:, :2]
    settings = TINY.changed(["grpo.updates=200", "grpo.learning_rate=3e-3", "grpo.old_policy_updates=1"]).grpo
    evolved = evolve_policy(
        Trainer(None, 0, CPU), settings, reference, lambda _, actions: -actions, Stream.of(episodes), 1, known
    )
    expected = reference.act_each(*inputs).mean().item() if bound is None else bound
    assert evolved.act_each(*inputs).mean().item() == pytest.approx(expected, abs=0.25)


def test_clipping_removes_the_gain_from_a_large_move():
    def gradient(mean):
        mean, zero = torch.tensor([mean], requires_grad=True), torch.zeros(1)
        settings = TINY.changed(["grpo.kl_weight=0"]).grpo
        objective(settings, torch.tensor([[0.15]]), torch.ones(1, 1), mean, zero, zero).backward()
        return mean.grad.item()

    assert gradient(0.0) > 0
    assert gradient(0.1) == 0


def test_losses_stay_finite_when_a_log_stops_bidding(tmp_path):
    dataset = logs([[1] * 20 + [0] * 28])
    dataset.groups[0].table[:, 20:, Field.MULTIPLIER] = 0
    episodes = logged_episodes(dataset)
    policy = train_policy(
        Trainer(tmp_path, 0, CPU), TINY.changed(["policy.updates=10"]).policy, Stream.of(episodes), episodes
    )
    assert all(weight.isfinite().all() for weight in policy.parameters())
    assert episodes.acted.sum() == 20


def test_an_interrupted_stage_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("segb_training.stages.trainer.CHECKPOINT_SECONDS", 0)
    schedule = TINY.changed(["grpo.updates=12"]).grpo

    def run(folder, stop_at=None):
        torch.manual_seed(0)
        network, updates = torch.nn.Linear(3, 1), []

        def loss(update=None):
            if update is not None and update == stop_at:
                raise KeyboardInterrupt
            updates.append(update)
            return (network(torch.randn(4, 3)) - 1).square().mean()

        Trainer(tmp_path / folder, 0, CPU).fit("stage", network, schedule, loss, loss)
        return network.weight, updates[0]

    with pytest.raises(KeyboardInterrupt):
        run("broken", stop_at=7)
    resumed, first_update = run("broken")
    assert first_update == 7
    assert torch.equal(resumed, run("whole")[0])


@pytest.mark.parametrize("steps", [24, 46, 48, 96])
def test_no_state_shows_the_action_that_is_learnt_from_it(steps):
    dataset = logs(np.ones((steps + 1, steps)))
    dataset.groups[0].table[np.arange(1, steps + 1), np.arange(steps), Field.MULTIPLIER] = 20
    episodes = logged_episodes(dataset)
    changed = (episodes.actions != episodes.actions[0]) & episodes.decided
    assert changed.sum() == min(steps, 48)
    torch.testing.assert_close(
        episodes.states[changed], episodes.states[:1].expand_as(episodes.states)[changed]
    )
