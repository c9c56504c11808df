import numpy as np
import pytest
import torch

from segb.bidding.features import FEATURES, INDEX, OUTLOOK, PLANNED
from segb_training.models.diffusion import Diffusion
from segb_training.models.planner import Planner
from segb_training.models.policy import Policy
from segb_training.settings import PRESETS, Settings


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.rand(3, 8, len(FEATURES)), torch.rand(3, 8), torch.rand(3, 8, len(PLANNED + OUTLOOK))


def test_an_action_sees_the_past_and_its_own_plan_alone(inputs):
    policy = Policy(Settings().policy).eval()
    before = policy.act_each(*inputs)
    for index, changed_ticks in enumerate([[4, 5, 6, 7], [4, 5, 6, 7], [4]]):
        changed = [part.clone() for part in inputs]
        changed[index][:, 4] += 0.5
        moved = (policy.act_each(*changed) != before).any(dim=0)
        assert moved.nonzero()[:, 0].tolist() == changed_ticks


def test_a_policy_with_nothing_to_add_bids_as_the_controller(inputs):
    policy = Policy(Settings().policy).eval()
    for weight in policy.head.parameters():
        torch.nn.init.zeros_(weight)
    torch.testing.assert_close(policy.act_each(*inputs), inputs[0][..., INDEX["reference"]])


def test_the_action_depends_on_the_outlook(inputs):
    states, returns, plans = inputs
    policy, other = Policy(Settings().policy).eval(), plans.clone()
    other[..., len(PLANNED) :] += 0.1
    assert (policy.act_each(states, returns, other) != policy.act_each(*inputs)).all()


def test_serving_gives_the_action_that_training_fits(inputs):
    states, returns, plans = inputs
    policy = Policy(Settings().changed(["policy.context=8"]).policy).eval()
    torch.testing.assert_close(policy(states, returns, plans[:, -1]), policy.act_each(*inputs)[:, -1])


@pytest.mark.parametrize("guidance", [0.2, 1.0])
def test_even_an_untrained_planner_never_grows_the_budget(inputs, guidance):
    states = inputs[0].repeat(50, 1, 1)
    planner = Planner(Settings().changed([f"planner.guidance={guidance}"]).planner).eval()
    plan = planner(states, 10 * torch.randn(150, 38, planner.changes.size))
    assert ((plan[:, 0] >= 0) & (plan[:, 0] <= states[:, -1, 1])).all()


def test_only_the_cosine_schedule_ends_in_pure_noise():
    assert Diffusion(38, "linear").alpha_bar[-1] == pytest.approx(0.68, abs=0.01)
    assert Diffusion(38, "cosine").alpha_bar[-1] < 1e-4


def test_the_sampler_draws_from_a_gaussian_given_its_exact_denoiser():
    diffusion, mean, variance = Diffusion(38, "cosine"), 2.0, 0.25

    def velocity(sample, level):
        signal, spread = np.sqrt(diffusion.alpha_bar[level]), np.sqrt(1 - diffusion.alpha_bar[level])
        clean = mean + signal * variance * (sample - signal * mean) / (signal**2 * variance + spread**2)
        return (signal * sample - clean) / spread

    torch.manual_seed(0)
    samples = diffusion.sample(velocity, torch.randn(20_000, 38, 1))
    assert samples.mean() == pytest.approx(2.0, abs=0.02)
    assert samples.std() == pytest.approx(0.5, abs=0.05)


def test_the_paper_preset_has_the_papers_size():
    with torch.device("meta"):
        networks = Planner(PRESETS["paper"].planner), Policy(PRESETS["paper"].policy)
    assert 44e6 < sum(weight.numel() for network in networks for weight in network.parameters()) < 46e6
