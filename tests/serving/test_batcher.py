import asyncio

import pytest

from segb.serving.admission import Admission
from segb.serving.batcher import MOST_REQUESTS, OVERLAP_SECONDS, Batcher


def run(scenario, seconds=0.0):
    """The scenario's result, and the batches that it led to."""
    batches = []

    async def answer(bids, deadline):
        batches.append(list(bids))
        await asyncio.sleep(seconds)
        return [1 / bid for bid in bids]

    async def main():
        return await scenario(Batcher(answer, Admission(1000, 1), 1000))

    return asyncio.run(main()), batches


def test_requests_that_come_together_share_a_batch_of_bounded_size():
    bids = range(1, MOST_REQUESTS + 11)
    results, batches = run(lambda batcher: asyncio.gather(*map(batcher.submit, bids)))
    assert results == [1 / bid for bid in bids]
    assert list(map(len, batches)) == [MOST_REQUESTS, 10]


def test_a_slow_batch_does_not_hold_up_the_next():
    async def scenario(batcher):
        first = batcher.submit(1)
        await asyncio.sleep(0)
        later = [batcher.submit(2), batcher.submit(4)]
        await asyncio.sleep(4 * OVERLAP_SECONDS)
        await first
        return await asyncio.wait_for(asyncio.gather(*later), 0.4)

    assert run(scenario, seconds=0.5) == ([0.5, 0.25], [[1], [2, 4]])


def test_an_error_reaches_its_batch_and_no_other():
    async def scenario(batcher):
        with pytest.raises(ZeroDivisionError):
            await batcher.submit(0)
        return await batcher.submit(2)

    assert run(scenario)[0] == 0.5
