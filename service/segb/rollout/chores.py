"""Work in the background: repeating it, and taking turns at it among workers."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager

from segb.rollout.stored import swapped
from segb.storage.store import Change, Store

Chore = Coroutine[None, None, None]

logger = logging.getLogger(__name__)


@asynccontextmanager
async def in_background(*chores: Chore) -> AsyncIterator[None]:
    running = set(map(asyncio.create_task, chores))
    try:
        yield
    finally:
        while running:  # on Python 3.11, redis-py loses a cancellation that comes just as a send ends
            for task in running:
                task.cancel()
            _, running = await asyncio.wait(running, timeout=0.1)


async def repeat(work: Callable[[], Awaitable[object]], pause_seconds: float) -> None:
    while True:
        await asyncio.sleep(pause_seconds)
        try:
            await work()
        except Exception:
            logger.exception("%s failed", work.__qualname__)


async def take_lease(store: Store, key: str, seconds: float) -> bool:
    """True for one caller, until the key expires or is deleted."""
    return await swapped(store, Change(key, b"", os.urandom(16), seconds=seconds, urgent=True))
