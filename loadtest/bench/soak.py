"""Ten minutes of load, while a model is deployed and rolled back again and again.

No request may fail. Memory and open files are flat if the last fifth of the run holds at most 5% more
memory than the second fifth, and at most 2 more files.
"""

from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median
from threading import Event

from loadtest.bench.generator import drive
from loadtest.bench.service import add_serve_options, open_files, resident_megabytes, warm_service
from loadtest.bench.traffic import whole_days
from loadtest.verdict import ANSWERED
from segb.admin_client import AdminClient
from segb.rollout.commands import Deploy, Rollback
from segb.runtime.bundle import read_bundle

SAMPLES = 60  # the model changes after each
MEMORY_GROWTH_LIMIT, FILES_GROWTH_LIMIT = 1.05, 2


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--rate", type=float, default=200.0, help="requests a second")
    parser.add_argument("--seconds", type=float, default=600.0, help="of load")


def run(options: Namespace) -> list[str]:
    sends, campaigns = whole_days(options.rate, options.seconds)
    started, ended = Event(), Event()
    with (
        warm_service(options) as (service, _),
        closing(AdminClient(service.url, None)) as operator,
        ThreadPoolExecutor(1) as thread,
    ):
        model = operator.upload(read_bundle(options.model))

        def watch() -> list[tuple[float, int]]:
            samples: list[tuple[float, int]] = []
            started.wait(60)
            while not ended.wait(options.seconds / SAMPLES):
                samples.append((resident_megabytes(service), open_files(service)))
                operator.send(Deploy(model=model) if len(samples) % 2 else Rollback())
            return samples

        watching = thread.submit(watch)
        try:
            replies = drive(service.url, sends, campaigns, started.set)
        finally:
            ended.set()
        samples = watching.result()

    fifth = len(samples) // 5
    (early_memory, early_files), (late_memory, late_files) = (
        map(median, zip(*part, strict=True)) for part in (samples[fifth : 2 * fifth], samples[-fifth:])
    )
    print(f"{options.rate:g} a second, with {len(samples)} changes of model: {replies.summary()}")
    print(f"memory: {early_memory:.0f} MB, then {late_memory:.0f}")
    print(f"open files: {early_files:.0f}, then {late_files:.0f}")
    checks = {
        "a request failed": replies.outcomes.keys() - ANSWERED,
        "memory grew": late_memory > MEMORY_GROWTH_LIMIT * early_memory,
        "open files grew": late_files > early_files + FILES_GROWTH_LIMIT,
    }
    return [miss for miss, happened in checks.items() if happened]
