"""What became of a run's requests."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from loadtest.verdict import SOUND

P99_LIMIT_MS = 37.5
ANSWER_LIMIT_MS = 100.0


class GeneratorLoad(NamedTuple):
    core_share: float
    microseconds_each: float  # of CPU
    late_p99_ms: float  # from when a request was due until the generator got to it
    latest_ms: float

    def __str__(self) -> str:
        return (
            f"generator: {self.core_share:.0%} of a core, {self.microseconds_each:.0f} us a request, "
            f"late by {self.late_p99_ms:.1f} ms at P99 and {self.latest_ms:.1f} ms at most"
        )


class Reply(NamedTuple):
    due: float  # seconds from the start
    latency_ms: float  # from when it was due
    outcome: str

    @property
    def judged_ms(self) -> float:
        """A fallback or an error is a miss, however quick."""
        return self.latency_ms if self.outcome in SOUND else math.inf


class Replies(list[Reply]):
    generator: GeneratorLoad | None = None  # of a whole run

    def between(self, start: float, end: float) -> "Replies":
        return Replies(reply for reply in self if start <= reply.due < end)

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(reply.outcome for reply in self)

    def percentile_ms(self, percent: int) -> float:
        """A miss counts as infinitely slow."""
        return percentile((reply.judged_ms for reply in self), percent)

    def summary(self) -> str:
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in self.outcomes.most_common())
        return f"{spread([reply.judged_ms for reply in self])}; {outcomes}"


def percentile(values: Iterable[float], percent: int) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else math.inf


def spread(latencies_ms: list[float]) -> str:
    median, tail, slowest = (percentile(latencies_ms, percent) for percent in (50, 99, 100))
    return f"P50 {median:.1f} ms, P99 {tail:.1f} ms, slowest {slowest:.1f} ms"
