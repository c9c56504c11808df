import numpy as np
import pytest

from segb.bidding.features import observe, returns_to_go
from segb.runtime.bundle import read_bundle
from segb.runtime.device import Runtime
from segb.runtime.loading import load_model
from tests.released import V1


@pytest.mark.parametrize("runtime", Runtime)
def test_it_plans_and_acts_as_it_did(runtime):
    model, then = load_model(read_bundle(V1 / "bundle"), runtime), np.load(V1 / "outputs.npz")
    observation = observe(then["records"], model.context)
    returns = returns_to_go(observation.scores, model.target_return)
    plan, action = model.infer(observation.states, returns, range(len(returns)))
    assert plan == pytest.approx(then["plan"], abs=1e-5)
    assert action == pytest.approx(then["action"], abs=1e-5)
