"""Whether a run passed. Locust's own exit code ignores slow answers, and even a run with no requests."""

import math
from collections import Counter
from dataclasses import dataclass, field

from loadtest.schedule import Schedule

RATE_TOLERANCE = 0.98
SOUND = {"model", "guardrail"}
ANSWERED = {*SOUND, "fallback", "not recorded"}  # every outcome of a 200


@dataclass
class Results:
    latencies_ms: list[float] = field(default_factory=list)  # from the scheduled send
    outcomes: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0  # from the start to the last answer

    @property
    def rate(self) -> float:
        return len(self.latencies_ms) / self.seconds if self.seconds else 0.0

    def percentile_ms(self, percent: int) -> float:
        ordered = sorted(self.latencies_ms)
        return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else math.inf

    def summary(self) -> str:
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in self.outcomes.most_common())
        return (
            f"{len(self.latencies_ms)} requests at {self.rate:.1f} a second: "
            f"P50 {self.percentile_ms(50):.1f} ms, P99 {self.percentile_ms(99):.1f} ms, "
            f"slowest {self.percentile_ms(100):.1f} ms; {outcomes}"
        )

    def faults(self, schedule: Schedule, p99_limit_ms: float) -> list[str]:
        faults = [f"{count} x {outcome}" for outcome, count in self.outcomes.items() if outcome not in SOUND]
        if len(self.latencies_ms) < schedule.requests:
            faults.append(f"only {len(self.latencies_ms)} of {schedule.requests} requests ended")
        if self.rate < RATE_TOLERANCE * schedule.rate:
            faults.append(f"the rate of {schedule.rate:g} a second was not reached")
        if self.percentile_ms(99) >= p99_limit_ms:
            faults.append(f"P99 is not under {p99_limit_ms:g} ms")
        return faults
