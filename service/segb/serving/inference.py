"""Decisions in batches: the model's on a thread of its own, the pacing controller's on the event loop."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np

from segb.bidding.decide import Decisions, Model, decide, fall_back
from segb.bidding.records import Field, Floats, stack
from segb.errors import SegbError
from segb.history.entries import Decision, Origin
from segb.runtime.bundle import read_bundle
from segb.runtime.device import Device
from segb.runtime.onnx_model import OnnxModel
from segb.serving.batching import Batcher

MODEL_BATCH = 32
CONTROLLER_BATCH = 256

logger = logging.getLogger(__name__)


class ServedModel(Model, Protocol):
    @property
    def version(self) -> str: ...

    @property
    def provider(self) -> str: ...


def load_model(folder: Path, device: Device, threads: int) -> OnnxModel:
    """A verified model that has answered once, and so is warm."""
    model = OnnxModel(read_bundle(folder), device, threads)
    opening = np.full((1, 1, len(Field)), np.nan)
    opening[..., Field.STEP] = opening[..., Field.OPPORTUNITIES : Field.PVALUE_SUM + 1] = 0
    opening[..., [Field.STEPS, Field.BUDGET, Field.TARGET_CPA]] = 48, 1000, 10
    try:
        source = decide(opening, model, [0]).source[0]
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise SegbError(f"The bundle in {folder} does not run: {error}") from error
    if source != "model":
        raise SegbError(f"The bundle in {folder} is damaged: its output is not finite.")
    return model


class Inference:
    def __init__(self, model: ServedModel, max_waiting: int) -> None:
        self.model = model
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
        model = self.model
        histories, seeds = zip(*items, strict=True)
        try:
            decisions = await asyncio.get_running_loop().run_in_executor(
                self._thread, lambda: decide(stack(histories), model, seeds)
            )
        except Exception:
            logger.exception("The model failed")
            raise
        return _split(decisions, model.version)

    async def _run_controller(self, items: Sequence[tuple[Floats, str]]) -> list[Decision]:
        by_position: dict[int, Decision] = {}
        for reason in {reason for _, reason in items}:
            histories = {position: item[0] for position, item in enumerate(items) if item[1] == reason}
            decisions = fall_back(stack(list(histories.values())), reason)
            by_position.update(zip(histories, _split(decisions, self.model.version), strict=True))
        return [by_position[position] for position in range(len(items))]


def _split(decisions: Decisions, model_version: str) -> list[Decision]:
    return [
        Decision(multiplier, spend_cap, planned_budget, Origin(source, reason, model_version))
        for multiplier, spend_cap, planned_budget, source, reason in zip(
            decisions.multiplier.tolist(),
            decisions.spend_cap.tolist(),
            decisions.planned_budget.tolist(),
            decisions.source.tolist(),
            decisions.reason.tolist(),
            strict=True,
        )
    ]
