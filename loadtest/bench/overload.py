"""Three times the peak rate, then a normal rate at once.

Every request is another campaign's at midday, so none waits for an earlier answer. Only a 200 or a 503
may come back, each kind with a P99 under 100 ms. Memory is flat if the flood's second half adds at
most a tenth. The service has recovered after the last request that the model did not answer in 100 ms.
"""

from argparse import ArgumentParser, Namespace
from threading import Timer

from loadtest.bench.generator import drive
from loadtest.bench.replies import ANSWER_LIMIT_MS, Replies, percentile, spread
from loadtest.bench.service import add_serve_options, resident_megabytes, warm_service
from loadtest.bench.traffic import MIDDAY, fill, one_each

FLOOD_MULTIPLE = 3
NORMAL_SHARE = 0.25  # of the peak rate
NORMAL_SECONDS = 4.0
RECOVERY_LIMIT_SECONDS = 2.0
MEMORY_GROWTH_LIMIT = 1.1
ALLOWED = {"model", "fallback", "not recorded", "status 503"}


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--peak", type=float, required=True, help="the peak rate, in requests a second")
    parser.add_argument("--seconds", type=float, default=5.0, help="of the flood")
    parser.add_argument("--connections", type=int, default=2048, help="the most requests under way")


def run(options: Namespace) -> list[str]:
    flood_rate, normal_rate = FLOOD_MULTIPLE * options.peak, NORMAL_SHARE * options.peak
    flooding = round(flood_rate * options.seconds)
    campaigns = range(flooding + round(normal_rate * NORMAL_SECONDS))
    sends = one_each(campaigns[:flooding], MIDDAY, flood_rate)
    sends += one_each(campaigns[flooding:], MIDDAY, normal_rate, start=options.seconds)
    memory: list[float] = []

    with warm_service(options) as (service, redis):

        def watch_memory() -> None:
            memory.append(resident_megabytes(service))
            for delay in (options.seconds / 2, options.seconds):
                Timer(delay, lambda: memory.append(resident_megabytes(service))).start()

        fill(redis.url, campaigns, MIDDAY)
        replies = drive(service.url, sends, options.connections, watch_memory)
        after = resident_megabytes(service)

    print(f"{flood_rate:.0f} a second for {options.seconds:g} s:")
    faults = _flood_faults(Replies(replies[:flooding]))
    late = [reply.due for reply in replies[:flooding] if reply.latency_ms >= ANSWER_LIMIT_MS]
    print(f"  {len(late)} took {ANSWER_LIMIT_MS:g} ms or more, the last due at {max(late, default=0):.2f} s")
    before, halfway, end = memory
    print(f"memory: {before:.0f} MB before, {halfway:.0f} halfway, {end:.0f} at the end, {after:.0f} after")
    if end > MEMORY_GROWTH_LIMIT * halfway:
        faults.append("memory kept growing")
    normal = Replies(replies[flooding:])
    missed = [reply.due - options.seconds for reply in normal if reply.judged_ms >= ANSWER_LIMIT_MS]
    recovery = max(missed, default=0.0)
    print(f"then {normal_rate:.0f} a second: recovered in {recovery:.2f} s ({normal.summary()})")
    if recovery > RECOVERY_LIMIT_SECONDS:
        faults.append(f"not recovered within {RECOVERY_LIMIT_SECONDS:g} s")
    return faults


def _flood_faults(flood: Replies) -> list[str]:
    faults = []
    for outcome, count in flood.outcomes.most_common():
        latencies_ms = [reply.latency_ms for reply in flood if reply.outcome == outcome]
        print(f"  {count} {outcome}: {spread(latencies_ms)}")
        if outcome not in ALLOWED:
            faults.append(f"{count} x {outcome}")
        elif percentile(latencies_ms, 99) >= ANSWER_LIMIT_MS:
            faults.append(f"P99 of {outcome} is not under {ANSWER_LIMIT_MS:g} ms")
    return faults
