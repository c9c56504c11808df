"""Three times the peak rate, then a normal rate at once.

Campaigns take turns from midday on, too far apart to wait for their last answers. Only a 200 or a 503 may
come back, and every one within 100 ms of when it was due. Memory is flat if the flood's second half adds
at most a tenth. The service has recovered after the last request that the model did not answer in 100 ms.
A generator that falls behind fails the run too, since the flood was then not the one asked for.
"""

import math
from argparse import ArgumentParser, Namespace
from itertools import product
from threading import Timer

from loadtest.bench.generator import Send, drive
from loadtest.bench.replies import ANSWER_LIMIT_MS, Replies, spread
from loadtest.bench.service import add_serve_options, resident_megabytes, warm_service
from loadtest.bench.traffic import MIDDAY, body, fill
from loadtest.market import STEPS
from loadtest.verdict import ANSWERED

FLOOD_MULTIPLE = 3
NORMAL_SHARE = 0.25  # of the peak rate
NORMAL_SECONDS = 4.0
RECOVERY_LIMIT_SECONDS = 2.0
MEMORY_GROWTH_LIMIT = 1.1
LATENESS_LIMIT_MS = 25.0  # of the generator, at P99
STEP_SECONDS = 0.5  # between a campaign's requests in the flood, at least
ALLOWED = {*ANSWERED, "status 503"}


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--peak", type=float, required=True, help="the peak rate, in requests a second")
    parser.add_argument("--seconds", type=float, default=5.0, help="of the flood")
    parser.add_argument("--connections", type=int, default=4096, help="the most requests under way")


def run(options: Namespace) -> list[str]:
    flood_rate, normal_rate = FLOOD_MULTIPLE * options.peak, NORMAL_SHARE * options.peak
    flooding = round(flood_rate * options.seconds)
    dues = [turn / flood_rate for turn in range(flooding)]
    dues += [options.seconds + turn / normal_rate for turn in range(round(normal_rate * NORMAL_SECONDS))]
    campaigns = range(math.ceil(max(flood_rate * STEP_SECONDS, len(dues) / (STEPS - MIDDAY))))
    turns = product(range(MIDDAY, STEPS), campaigns)
    sends = [Send(due, name, body(name, step)) for due, (step, name) in zip(dues, turns, strict=False)]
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
    faults = _flood_faults(Replies(replies[:flooding])) + _timing_faults(replies)
    before, halfway, end = memory
    print(f"memory: {before:.0f} MB before, {halfway:.0f} halfway, {end:.0f} at the end, {after:.0f} after")
    if end > MEMORY_GROWTH_LIMIT * halfway:
        faults.append("memory kept growing")
    normal = Replies(replies[flooding:])
    if lost := sum(reply.latency_ms == math.inf for reply in normal):
        faults.append(f"{lost} requests after the flood had no answer")
    missed = [reply.due - options.seconds for reply in normal if reply.judged_ms >= ANSWER_LIMIT_MS]
    recovery = max(missed, default=0.0)
    print(f"then {normal_rate:.0f} a second: recovered in {recovery:.2f} s ({normal.summary()})")
    if recovery > RECOVERY_LIMIT_SECONDS:
        faults.append(f"not recovered within {RECOVERY_LIMIT_SECONDS:g} s")
    return faults


def _timing_faults(replies: Replies) -> list[str]:
    slow = [reply.due for reply in replies if ANSWER_LIMIT_MS <= reply.latency_ms < math.inf]
    print(f"  {len(slow)} took {ANSWER_LIMIT_MS:g} ms or more, the last due at {max(slow, default=0):.2f} s")
    print(f"{replies.generator} (over the flood and the normal rate)")
    faults = [f"{len(slow)} answers took {ANSWER_LIMIT_MS:g} ms or more"] if slow else []
    if replies.generator and replies.generator.late_p99_ms > LATENESS_LIMIT_MS:
        faults.append("the generator could not offer this rate, and its lateness is part of each latency")
    return faults


def _flood_faults(flood: Replies) -> list[str]:
    faults = []
    for outcome, count in flood.outcomes.most_common():
        latencies_ms = [reply.latency_ms for reply in flood if reply.outcome == outcome]
        print(f"  {count} {outcome}: {spread(latencies_ms)}")
        if outcome not in ALLOWED:
            faults.append(f"{count} x {outcome}")
    return faults
