"""The shadow model's decisions: made after the answers have gone, measured, and thrown away."""

import asyncio
from collections.abc import Sequence

from segb.serving.inference import Inference
from segb.serving.metrics import Metrics
from segb.storage.history import Decision, Placed

MOST_AT_ONCE = 256  # beyond this the shadow misses decisions, and takes no more of the machine
PATIENCE_SECONDS = 5.0
SHADOWED = ("", "controller_switch", "controller_arm")  # the reasons that tell of no strain and no stop


class Shadowing:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._tasks: dict[asyncio.Task[None], int] = {}  # each one's number of decisions

    def start(
        self, shadow: Inference, requests: Sequence[Placed], seeds: Sequence[int], served: Sequence[Decision]
    ) -> None:
        rows = [row for row, each in enumerate(served) if each.origin.reason in SHADOWED and each.multiplier]
        room = MOST_AT_ONCE - sum(self._tasks.values())
        if len(rows) > room:
            self._metrics.shadow_skips.labels("overloaded").inc(len(rows) - room)
        if rows := rows[:room]:
            chosen = (
                [requests[row] for row in rows],
                [seeds[row] for row in rows],
                [served[row] for row in rows],
            )
            task = asyncio.create_task(self._measure(shadow, *chosen))
            self._tasks[task] = len(rows)
            task.add_done_callback(self._tasks.pop)

    async def _measure(
        self, shadow: Inference, requests: Sequence[Placed], seeds: Sequence[int], served: Sequence[Decision]
    ) -> None:
        await asyncio.sleep(0.001)  # in which the answers go out
        decisions = await shadow.decide(requests, seeds, asyncio.get_running_loop().time() + PATIENCE_SECONDS)
        ratios = []
        for decision, theirs in zip(decisions, served, strict=True):
            if decision.origin.source == "model":
                ratios.append(decision.multiplier / theirs.multiplier)
            else:
                self._metrics.shadow_skips.labels(decision.origin.reason).inc()
        self._metrics.shadow_ratio.labels(shadow.model.version).observe_many(ratios)
