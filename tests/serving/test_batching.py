import asyncio

import pytest

from segb.serving.batching import Batcher

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Inverter:
    def __init__(self):
        self.batches = []
        self.began, self.may_finish = asyncio.Event(), asyncio.Event()

    async def __call__(self, items):
        self.batches.append(items)
        self.began.set()
        await self.may_finish.wait()
        return [1 / item for item in items]


async def test_a_lone_item_starts_at_once_and_later_ones_share_batches():
    invert = Inverter()
    batcher = Batcher(invert, 3)
    first = asyncio.create_task(batcher.submit(1))
    await invert.began.wait()
    later = asyncio.gather(*(batcher.submit(item) for item in (2, 4, 5, 8)))
    invert.may_finish.set()
    assert [await first, *await later] == [1, 0.5, 0.25, 0.2, 0.125]
    assert invert.batches == [[1], [2, 4, 5], [8]]


async def test_an_item_past_its_deadline_is_never_run():
    invert = Inverter()
    batcher = Batcher(invert, 3)
    first = asyncio.create_task(batcher.submit(1))
    await invert.began.wait()
    with pytest.raises(TimeoutError):
        await batcher.submit(2, asyncio.get_running_loop().time() + 0.01)
    assert batcher.waiting == 0
    invert.may_finish.set()
    await first
    assert invert.batches == [[1]]


async def test_a_failed_batch_does_not_stop_the_next():
    invert = Inverter()
    invert.may_finish.set()
    batcher = Batcher(invert, 1)
    failed, result = await asyncio.gather(batcher.submit(0), batcher.submit(2), return_exceptions=True)
    assert (type(failed), result) == (ZeroDivisionError, 0.5)
