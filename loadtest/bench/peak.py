"""The peak rate of segb against LitServe and mosec, each tuned, and against an earlier release.

A rate holds if whole days at that rate have a P99 under 37.5 ms. A fallback, an unrecorded answer or an
error counts as infinitely slow. A probe that fails narrowly gets a second try. A server's later settings
are searched only if they beat its best so far. segb must reach twice the better of LitServe and mosec,
and with one worker twice the release.
"""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager
from functools import partial

from redis import Redis

from loadtest.bench.baselines.process import baseline_process
from loadtest.bench.generator import drive
from loadtest.bench.replies import P99_LIMIT_MS
from loadtest.bench.search import higher_rate, highest_rate
from loadtest.bench.service import add_model_option, add_release_option, ratio_misses, release_process
from loadtest.bench.traffic import warm_up, whole_days
from loadtest.processes import Server, redis_process, segb_process

SETTINGS = {  # the likeliest first, which keeps the search short
    "segb": ["--workers=1", "--workers=2"],
    "release": ["--workers=1"],
    "litserve": [
        "--workers=1 --batch-size=64 --batch-wait-ms=5 --fast-queue",
        "--workers=1 --batch-size=32 --batch-wait-ms=2 --fast-queue",
        "--workers=1 --batch-size=256 --batch-wait-ms=10 --fast-queue",
        "--workers=2 --batch-size=32 --batch-wait-ms=5 --fast-queue",
        "--workers=1 --batch-size=64 --batch-wait-ms=5",
    ],
    "mosec": [
        "--workers=1 --batch-size=256 --batch-wait-ms=2",
        "--workers=1 --batch-size=256 --batch-wait-ms=1 --http-threads=2",
        "--workers=1 --batch-size=64 --batch-wait-ms=5",
        "--workers=2 --batch-size=256 --batch-wait-ms=5",
        "--workers=2 --batch-size=64 --batch-wait-ms=10",
        "--workers=1 --batch-size=256 --batch-wait-ms=2 --parse-stage",
    ],
}
GUESSES = {"segb": 8000.0, "release": 3500.0, "litserve": 2200.0, "mosec": 5000.0}
BASELINES = ("litserve", "mosec")
BAR = 2.0


def add_options(parser: ArgumentParser) -> None:
    add_model_option(parser)
    add_release_option(parser)
    servers = ["segb", *BASELINES]
    parser.add_argument("--only", nargs="+", choices=servers, default=servers, help="the servers")
    parser.add_argument("--seconds", type=float, default=2.5, help="of each probe")
    parser.add_argument("--guess", type=float, help="the first rate to try, in place of each server's own")
    parser.add_argument("--verbose", action="store_true", help="print every probe")


def run(options: Namespace) -> list[str] | None:
    names = [name for name in SETTINGS if name in options.only or (name == "release" and options.release)]
    peaks = {name: _peaks(name, options) for name in names}
    best = {name: max(each) for name, each in peaks.items()}
    misses = [f"{name} holds no rate" for name in names if not best[name]]
    if "segb" not in names or len(names) == 1:
        return misses or None
    if options.release:
        misses += ratio_misses(peaks["segb"][0], best["release"], "the release (one worker each)", BAR)
    if baselines := [name for name in BASELINES if name in names]:
        better = max(baselines, key=best.__getitem__)
        misses += ratio_misses(best["segb"], best[better], better, BAR)
    return misses


def _peaks(name: str, options: Namespace) -> list[float]:
    """For each setting: its peak, or 0 if it is no better than an earlier one."""
    peaks: list[float] = []
    for setting in SETTINGS[name]:
        with redis_process() as redis, _start(name, setting, redis.url, options) as server:
            warm_up(server.url)
            summaries: dict[float, str] = {}
            holds = partial(_holds, server.url, redis.url, options, summaries)
            if best := max(peaks, default=0.0):
                peak, otherwise = higher_rate(holds, best), f"no better than {best:.0f} a second"
            else:
                peak, otherwise = highest_rate(holds, options.guess or GUESSES[name]), "no rate holds"
        result = f"{peak:.0f} a second ({summaries[peak]})" if peak else otherwise
        print(f"{name} {setting}: {result}", flush=True)
        peaks.append(peak)
    return peaks


def _start(name: str, setting: str, redis_url: str, options: Namespace) -> AbstractContextManager[Server]:
    flags = [f"--redis-url={redis_url}", *setting.split()]
    if name == "release":
        return release_process(options.release, *flags)
    flags.append(f"--model={options.model}")
    return segb_process(*flags) if name == "segb" else baseline_process(name, *flags)


def _holds(url: str, redis_url: str, options: Namespace, summaries: dict[float, str], rate: float) -> bool:
    for _ in range(2):
        with Redis.from_url(redis_url) as client:
            client.flushdb()
        replies = drive(url, *whole_days(rate, options.seconds))
        summaries[rate] = f"{replies.summary()}; {replies.generator}"
        if options.verbose:
            print(f"  {rate:.0f} a second: {summaries[rate]}", flush=True)
        if replies.percentile_ms(99) < P99_LIMIT_MS:
            return True
        if replies.percentile_ms(75) >= P99_LIMIT_MS:
            break
    return False
