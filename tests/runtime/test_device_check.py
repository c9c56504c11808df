import subprocess
import sys

import numpy as np

from segb.bidding.features import observe
from segb.cli import TRAIN_EXTRA
from segb.runtime.parity import multiplier_gap
from segb.runtime.sample_histories import sample_histories


def test_the_command_needs_no_train_extra():
    hidden = dict.fromkeys(TRAIN_EXTRA)
    script = f"import sys; sys.modules.update({hidden}); from segb.cli import main; main()"
    command = [sys.executable, "-c", script, "check-device", "--device", "cpu", "--histories", "8"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert "The multipliers match." in done.stdout


def test_sample_histories_cover_the_period_and_the_budget():
    observation = observe(sample_histories(96), 1)
    assert len(np.unique(observation.feature("time_left"))) == 48
    assert np.ptp(observation.feature("budget_left")) > 0.9


def test_one_action_that_is_not_a_number_spoils_the_gap():
    actions = np.zeros(1000, np.float32)
    actions[0] = np.nan
    assert np.isnan(multiplier_gap(actions, np.zeros_like(actions)))
