"""After a GPU error the controller bids, until the GPU passes its check again or the worker is replaced."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import Callable, Sequence

from segb.serving.bid_metrics import ServedModel

CHECK_SECONDS = 0.25
GIVE_UP_SECONDS = 5.0  # most CUDA errors stay with a process to its end

logger = logging.getLogger(__name__)


class DeviceRecovery:
    def __init__(self, models: Callable[[], Sequence[ServedModel]], supervised: bool) -> None:
        """A `supervised` worker has a parent, which starts another when it ends."""
        self._models, self._supervised = models, supervised
        self._give_up_at = math.inf
        self.needs_restart = False

    @property
    def failed_models(self) -> list[ServedModel]:
        return [model for model in self._models() if model.failed]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            for model in self.failed_models:
                self._give_up_at = min(self._give_up_at, time.monotonic() + GIVE_UP_SECONDS)
                try:
                    await asyncio.to_thread(model.check)
                except Exception as error:  # CUDA's errors share no narrower base
                    if time.monotonic() > self._give_up_at and not self.needs_restart:
                        self._give_up(error)
                else:
                    logger.info("The GPU has passed its check, and %s bids again", model.version)
            if not self.failed_models:
                self._give_up_at, self.needs_restart = math.inf, False

    def _give_up(self, error: Exception) -> None:
        self.needs_restart = True
        logger.error("The GPU does not recover, so this worker needs a restart: %s", error)
        if self._supervised:
            signal.raise_signal(signal.SIGTERM)
