import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from loadtest.market import REQUESTS_A_DAY
from loadtest.schedule import Schedule
from loadtest.verdict import Results
from tests.runtime.bundles import write_bundle
from tests.servers import need

ROOT = Path(__file__).parents[2]
SCHEDULE = Schedule(rate=49, campaigns=2, days=1)


@pytest.mark.parametrize(("seconds", "rate"), [(1, 10), (60, 200), (120, 500)])
def test_the_schedule_is_whole_days_at_an_even_rate(seconds, rate):
    schedule = Schedule.lasting(seconds, rate)
    turns = np.ndindex(schedule.campaigns, schedule.days, REQUESTS_A_DAY)
    np.testing.assert_allclose(
        sorted(schedule.due(*turn) for turn in turns), np.arange(schedule.requests) / rate
    )
    assert schedule.seconds >= seconds


@pytest.mark.parametrize(
    ("changes", "faults"),
    [
        ({}, []),
        ({"latencies_ms": [1.0] * 97 + [37.5]}, ["P99 is not under 37.5 ms"]),
        ({"seconds": 2.1}, ["the rate of 49 a second was not reached"]),
        ({"outcomes": Counter({"model": 97, "fallback (deadline)": 1})}, ["1 x fallback (deadline)"]),
        ({"latencies_ms": [1.0] * 97}, ["only 97 of 98 requests ended"]),
    ],
)
def test_each_shortfall_fails_the_run(changes, faults):
    sound = {"latencies_ms": [1.0] * 98, "outcomes": Counter(model=96, guardrail=2), "seconds": 2.0}
    assert Results(**(sound | changes)).faults(SCHEDULE, 37.5) == faults


def test_a_run_with_no_requests_fails():
    assert len(Results().faults(SCHEDULE, 37.5)) == 3


def test_the_command_plays_whole_days_and_fails_on_a_limit_that_nothing_meets(tmp_path):
    flags = ["--rate=49", "--duration=2", "--p99-ms=0.001", "--deadline-ms=30000"]
    need("redis-server")
    command = [sys.executable, "-m", "loadtest", *flags, "--model", write_bundle(tmp_path)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert result.returncode == 1
    assert "98 requests" in result.stdout, result.stderr
    assert "96 model, 2 guardrail" in result.stdout
    assert "P99 is not under 0.001 ms" in result.stdout
