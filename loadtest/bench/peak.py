"""The peak rate of segb against FastAPI with PyTorch, and against LitServe with batching.

A rate holds if whole days at that rate have a P99 under 37.5 ms, a fallback or an error counting as
infinitely slow. A probe that fails with a sound median gets a second try. A baseline's later settings
are searched only if they beat its best so far.
"""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager
from functools import partial

from redis import Redis

from loadtest.bench.baselines.process import baseline_process
from loadtest.bench.generator import drive
from loadtest.bench.replies import P99_LIMIT_MS
from loadtest.bench.search import higher_rate, highest_rate
from loadtest.bench.service import add_model_option
from loadtest.bench.traffic import warm_up, whole_days
from loadtest.processes import Server, redis_process, segb_process

SETTINGS = {
    "segb": ["--workers=1", "--workers=2"],
    "pytorch": ["--workers=2", "--workers=1"],
    "litserve": [
        "--workers=1 --batch-size=32 --batch-wait-ms=5 --fast-queue",
        "--workers=1 --batch-size=32 --batch-wait-ms=2 --fast-queue",
        "--workers=1 --batch-size=32 --batch-wait-ms=10 --fast-queue",
        "--workers=2 --batch-size=16 --batch-wait-ms=5 --fast-queue",
        "--workers=1 --batch-size=32 --batch-wait-ms=5",
    ],
}
GUESSES = {"segb": 1500.0, "pytorch": 150.0, "litserve": 500.0}
BARS = {"pytorch": 4.0, "litserve": 1.5}


def add_options(parser: ArgumentParser) -> None:
    add_model_option(parser)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS), help="the servers")
    parser.add_argument("--seconds", type=float, default=3.0, help="of each probe")
    parser.add_argument("--guess", type=float, help="the first rate to try, in place of each server's own")
    parser.add_argument("--verbose", action="store_true", help="print every probe")


def run(options: Namespace) -> list[str] | None:
    with redis_process() as redis:
        peaks = {name: _best_peak(name, redis.url, options) for name in options.only}
    faults = [f"{name} holds no rate" for name, peak in peaks.items() if not peak]
    compared = [name for name in BARS if peaks.get(name) and "segb" in peaks]
    for name in compared:
        ratio = peaks["segb"] / peaks[name]
        print(f"segb {peaks['segb']:.0f} / {name} {peaks[name]:.0f} = {ratio:.2f}x")
        if ratio < BARS[name]:
            faults.append(f"under {BARS[name]:g}x {name}")
    return faults if faults or compared else None


def _best_peak(name: str, redis_url: str, options: Namespace) -> float:
    best = 0.0
    for setting in SETTINGS[name]:
        with _start(name, f"--redis-url={redis_url}", f"--model={options.model}", *setting.split()) as server:
            warm_up(server.url)
            summaries: dict[float, str] = {}
            holds = partial(_holds, server.url, redis_url, options, summaries)
            if best and name != "segb":
                peak, otherwise = higher_rate(holds, best), f"no better than {best:.0f} a second"
            else:
                peak, otherwise = highest_rate(holds, best or options.guess or GUESSES[name]), "no rate holds"
        result = f"{peak:.0f} a second ({summaries[peak]})" if peak else otherwise
        print(f"{name} {setting}: {result}", flush=True)
        best = max(best, peak)
    return best


def _start(name: str, *flags: str) -> AbstractContextManager[Server]:
    return segb_process(*flags) if name == "segb" else baseline_process(name, *flags)


def _holds(url: str, redis_url: str, options: Namespace, summaries: dict[float, str], rate: float) -> bool:
    for _ in range(2):
        with Redis.from_url(redis_url) as client:
            client.flushdb()
        replies = drive(url, *whole_days(rate, options.seconds))
        summaries[rate] = replies.summary()
        if options.verbose:
            print(f"  {rate:.0f} a second: {summaries[rate]}", flush=True)
        if replies.percentile_ms(99) < P99_LIMIT_MS:
            return True
        if replies.percentile_ms(50) >= P99_LIMIT_MS:
            break
    return False
