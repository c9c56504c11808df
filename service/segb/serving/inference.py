"""Decisions in batches: the model's on a thread of its own, the pacing controller's on the event loop."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from segb.bidding.decide import Decisions, decide, fall_back
from segb.bidding.records import Floats, stack
from segb.history.entries import Decision, Origin
from segb.serving.batching import Batcher
from segb.serving.metrics import Metrics
from segb.serving.watch import ServedModel, WatchedModel

MODEL_BATCH = 32
CONTROLLER_BATCH = 256

logger = logging.getLogger(__name__)


class Inference:
    """Each model has queues and a thread of its own, so that a slow candidate holds up no other arm."""

    def __init__(self, model: ServedModel, metrics: Metrics, max_waiting: int) -> None:
        self.model = model
        self._watched = WatchedModel(model, metrics)
        self._max_waiting = max_waiting
        self._thread = ThreadPoolExecutor(1, "inference")
        self._model_queue = Batcher(self._run_model, MODEL_BATCH)
        self._controller_queue = Batcher(self._run_controller, CONTROLLER_BATCH)

    async def decide(self, records: Floats, seed: int, deadline: float) -> Decision:
        """The model's decision if it comes in time, and the controller's if not."""
        if self._model_queue.waiting >= self._max_waiting:
            return await self.fall_back(records, "overloaded")
        try:
            return await self._model_queue.submit((records, seed), deadline)
        except TimeoutError:
            return await self.fall_back(records, "deadline")
        except Exception:  # logged once for its batch
            return await self.fall_back(records, "model_error")

    async def fall_back(self, records: Floats, reason: str) -> Decision:
        return await self._controller_queue.submit((records, reason))

    async def _run_model(self, items: Sequence[tuple[Floats, int]]) -> list[Decision]:
        histories, seeds = zip(*items, strict=True)
        known_to_fail = self.model.failed
        try:
            decisions = await asyncio.get_running_loop().run_in_executor(
                self._thread, lambda: decide(stack(histories), self._watched, seeds)
            )
        except Exception:
            if not known_to_fail:
                logger.exception("The model %s failed", self.model.version)
            raise
        return _split(decisions, self.model.version)

    async def _run_controller(self, items: Sequence[tuple[Floats, str]]) -> list[Decision]:
        by_position: dict[int, Decision] = {}
        for reason in {reason for _, reason in items}:
            histories = {position: item[0] for position, item in enumerate(items) if item[1] == reason}
            decisions = fall_back(stack(list(histories.values())), reason)
            by_position.update(zip(histories, _split(decisions, self.model.version), strict=True))
        return [by_position[position] for position in range(len(items))]


def _split(decisions: Decisions, model_version: str) -> list[Decision]:
    return [
        Decision(
            multiplier, cap, planned, Origin(source, reason, model_version, None, ("cost_estimated",) * late)
        )
        for multiplier, cap, planned, source, reason, late in zip(
            decisions.multiplier.tolist(),
            decisions.spend_cap.tolist(),
            decisions.planned_budget.tolist(),
            decisions.source.tolist(),
            decisions.reason.tolist(),
            decisions.cost_estimated.tolist(),
            strict=True,
        )
    ]
