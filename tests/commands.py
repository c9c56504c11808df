"""The `segb` command, run as a user runs it."""

import subprocess
import sys

_CHANGES = [
    "episodes=100",
    "planner.diffusion_steps=3",
    "planner.guidance=1.2",
    "critic.ensemble=1",
    *("hindsight.rounds=2", "hindsight.episodes=96", "hindsight.grpo.periods=8", "hindsight.grpo.updates=4"),
    *("hindsight.planner.updates=20", "hindsight.policy.updates=100"),
    *(f"{stage}.updates=40" for stage in ("planner", "policy", "critic", "grpo")),
    *(
        f"{network}.{size}"
        for network in ("planner", "policy", "critic")
        for size in ("width=16", "layers=1")
    ),
]
TINY = [word for change in _CHANGES for word in ("--set", change)]


def segb(*arguments, check=True):
    command = [sys.executable, "-m", "segb", *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert not check or finished.returncode == 0, finished.stderr
    return finished
