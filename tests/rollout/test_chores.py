import asyncio
from contextlib import suppress

from segb.rollout.chores import in_background


def test_a_chore_that_loses_a_cancellation_still_stops():
    async def chore():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        await asyncio.sleep(60)

    async def start_and_stop():
        async with asyncio.timeout(10), in_background(chore()):
            await asyncio.sleep(0)
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(start_and_stop())
