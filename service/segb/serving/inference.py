"""A model's decisions for a batch, with the controller's in the place of any that fail or come late."""

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from segb.bidding.decide import Decisions, decide, fall_back
from segb.serving.bid_metrics import MeasuredModel, ServedModel
from segb.serving.metrics import Metrics
from segb.storage.history import Decision, Origin, Placed, records_of

MOST_ROWS = 256
CALL_SECONDS = 0.02  # that one call of a slow model should take, so that other batches get their turn

logger = logging.getLogger(__name__)


class Inference:
    """A small model on the CPU runs on the event loop, since a hand-over would cost as much as it does. Any
    other has a thread of its own, so that it can miss a deadline without holding up the worker."""

    def __init__(self, model: ServedModel, metrics: Metrics) -> None:
        self.model = model
        self._measured = MeasuredModel(model, metrics)
        self._thread, self._turn = ThreadPoolExecutor(1, "inference"), asyncio.Lock()
        self._rows = MOST_ROWS if model.is_quick else 4

    async def decide(
        self, requests: Sequence[Placed], seeds: Sequence[int], deadline: float
    ) -> list[Decision]:
        decisions: list[Decision] = []
        was_failing = self.model.failed
        try:
            while (start := len(decisions)) < len(requests):
                if asyncio.get_running_loop().time() >= deadline:
                    raise TimeoutError
                part = requests[start : start + self._rows], seeds[start : start + self._rows]
                decisions += (
                    self._run(*part) if self.model.is_quick else await self._on_thread(*part, deadline)
                )
        except TimeoutError:
            decisions += fall_back_for(requests[len(decisions) :], "deadline", self.model.version)
        except Exception:
            if not was_failing:
                logger.exception("The model %s failed", self.model.version)
            decisions += fall_back_for(requests[len(decisions) :], "model_error", self.model.version)
        return decisions

    def _run(self, requests: Sequence[Placed], seeds: Sequence[int]) -> list[Decision]:
        return one_by_one(decide(records_of(requests), self._measured, seeds), self.model.version)

    async def _on_thread(
        self, requests: Sequence[Placed], seeds: Sequence[int], deadline: float
    ) -> list[Decision]:
        """A result that comes late is thrown away."""

        def release(job: asyncio.Future[list[Decision]]) -> None:
            self._turn.release()
            if not job.cancelled() and not job.exception():
                seconds = time.perf_counter() - began
                if seconds > CALL_SECONDS:
                    self._rows = max(len(requests) // 2, 1)
                elif seconds < CALL_SECONDS / 2:
                    self._rows = min(max(self._rows, 2 * len(requests)), MOST_ROWS)

        async with asyncio.timeout_at(deadline):
            await self._turn.acquire()
            began = time.perf_counter()
            job = asyncio.get_running_loop().run_in_executor(self._thread, self._run, requests, seeds)
            job.add_done_callback(release)
            return await asyncio.shield(job)


def fall_back_for(requests: Sequence[Placed], reason: str, model_version: str) -> list[Decision]:
    return one_by_one(fall_back(records_of(requests), reason), model_version)


def one_by_one(decisions: Decisions, model_version: str) -> list[Decision]:
    numbers = (decisions.multiplier, decisions.spend_cap, decisions.planned_budget)
    labels = zip(
        *(each.tolist() for each in (decisions.source, decisions.reason, decisions.cost_estimated)),
        strict=True,
    )
    origins = [_origin(model_version, *label) for label in labels]
    return list(map(Decision, *(each.tolist() for each in numbers), origins))


@lru_cache(maxsize=256)
def _origin(model_version: str, source: str, reason: str, cost_estimated: bool) -> Origin:
    return Origin(source, reason, model_version, warnings=("cost_estimated",) if cost_estimated else ())
