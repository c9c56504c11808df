"""Whole days of campaigns on a fixed schedule: `locust -f loadtest/locustfile.py --headless --host URL`.

An ordinary Locust user waits for each answer before it asks again, so a stall hides itself. Here one
user plays every campaign, and each request is timed from when it was due.
"""

import time
import uuid
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

import gevent
from locust import FastHttpUser, events, task
from locust.env import Environment

from loadtest.market import REQUESTS_A_DAY, CampaignDay
from loadtest.schedule import Schedule
from loadtest.verdict import SOUND, Results
from segb.secrets import read_secret
from segb.storage.history import REPLAY_PREFIX

LEAD_SECONDS = 0.25  # for every campaign to be waiting before the first request is due
GRACE_SECONDS = 10.0  # past the schedule's end; then the run is cut off

KEY = read_secret("SEGB_API_KEY")
HEADERS = {"Authorization": f"Bearer {KEY}"} if KEY else {}

results = Results()


class AdEngine(FastHttpUser):
    fixed_count = 1
    concurrency = 64  # connections
    connection_timeout = network_timeout = GRACE_SECONDS

    @task
    def play_schedule(self) -> None:
        options = self.environment.parsed_options
        schedule = Schedule.lasting(options.duration, options.rate)
        run = REPLAY_PREFIX + uuid.uuid4().hex[:8]  # apart from real periods, and from an earlier run's
        start = time.perf_counter() + LEAD_SECONDS
        campaigns = [
            gevent.spawn(self._play_campaign, schedule, run, campaign, start)
            for campaign in range(schedule.campaigns)
        ]
        try:
            gevent.joinall(campaigns, timeout=LEAD_SECONDS + schedule.seconds + GRACE_SECONDS)
        finally:
            gevent.killall(campaigns)
        results.seconds = time.perf_counter() - start
        gevent.spawn(self.environment.runner.quit).join()

    def _play_campaign(self, schedule: Schedule, run: str, campaign: int, start: float) -> None:
        for day in range(schedule.days):
            market = CampaignDay(f"load-{campaign}", f"{run}-{day}", seed=day * schedule.campaigns + campaign)
            for step in range(REQUESTS_A_DAY):
                due = start + schedule.due(campaign, day, step)
                while (wait := due - time.perf_counter()) > 0:
                    gevent.sleep(wait)
                answer = self._ask(market.request(), due)
                market.play(answer.get("multiplier", 0.0), answer.get("spend_cap", 0.0))

    def _ask(self, request: dict[str, Any], due: float) -> dict[str, Any]:
        with self.client.post("/bid", json=request, headers=dict(HEADERS), catch_response=True) as response:
            latency_ms = response.request_meta["response_time"] = (time.perf_counter() - due) * 1000
            answer: dict[str, Any] = response.json() if response.status_code == 200 else {}
            outcome = _outcome(response.status_code, answer)
            if outcome not in SOUND:
                response.failure(outcome)
        results.latencies_ms.append(latency_ms)
        results.outcomes[outcome] += 1
        return answer


def _outcome(status: int, answer: dict[str, Any]) -> str:
    if status != 200:
        return f"status {status}" if status else "no response"
    if answer["source"] == "fallback":
        return f"fallback ({answer['reason']})"
    return str(answer["source"]) if answer["recorded"] else "not recorded"


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ArgumentTypeError("must be above 0")
    return float(text)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--rate", type=positive, default=200.0, help="Requests a second.")
    parser.add_argument("--duration", type=positive, default=60.0, help="Seconds.")
    parser.add_argument("--p99-ms", type=positive, default=37.5, help="The run fails at or above this P99.")


def judge(environment: Environment, **_: object) -> None:
    options = environment.parsed_options
    assert options is not None
    faults = results.faults(Schedule.lasting(options.duration, options.rate), options.p99_ms)
    print(results.summary())
    print(f"FAILED: {'; '.join(faults)}" if faults else "PASSED")
    environment.process_exit_code = 1 if faults else 0


events.init_command_line_parser.add_listener(add_options)  # type: ignore[no-untyped-call]
events.quitting.add_listener(judge)  # type: ignore[no-untyped-call]
