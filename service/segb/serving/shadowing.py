"""The shadow model's decisions: made after the answer has gone, measured, and thrown away."""

import asyncio

from segb.bidding.records import Floats
from segb.serving.inference import MODEL_BATCH, Inference
from segb.serving.metrics import Metrics

MOST_AT_ONCE = MODEL_BATCH  # beyond this the shadow misses decisions, and takes no more of the machine
PATIENCE_SECONDS = 5.0


class Shadowing:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, shadow: Inference, records: Floats, seed: int, served: float) -> None:
        if len(self._tasks) >= MOST_AT_ONCE:
            self._metrics.shadow_skips.labels("overloaded").inc()
            return
        task = asyncio.create_task(self._measure(shadow, records, seed, served))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _measure(self, shadow: Inference, records: Floats, seed: int, served: float) -> None:
        decision = await shadow.decide(records, seed, asyncio.get_running_loop().time() + PATIENCE_SECONDS)
        if decision.origin.source == "model":
            self._metrics.shadow_ratio.labels(shadow.model.version).observe(decision.multiplier / served)
        else:
            self._metrics.shadow_skips.labels(decision.origin.reason).inc()
