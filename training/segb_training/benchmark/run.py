"""`segb benchmark` from start to end: jobs for workers of one core each, then the report."""

import multiprocessing
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import version
from pathlib import Path

import torch
from tqdm import tqdm

import segb
import segb_training
from segb.errors import SegbError
from segb.runtime.bundle import checksum
from segb_training.benchmark.cache import WorkCache
from segb_training.benchmark.jobs import Job, plan_jobs
from segb_training.benchmark.markets import MarketData, make_markets, open_given
from segb_training.benchmark.outputs import claim_results
from segb_training.benchmark.report import write_report
from segb_training.benchmark.results import Results
from segb_training.benchmark.sizes import Sizes
from segb_training.data.stored import StoredDataset

LIBRARIES = ("d3rlpy", "numpy", "torch")  # whose versions can move a score

_worker_markets: dict[str, MarketData] = {}  # a worker loads the days once, for all its jobs


def run_benchmark(dataset: Path, test: Path, out: Path, sizes: Sizes, workers: int) -> None:
    claim_results(out)
    given = open_given(dataset, test, sizes)
    run = work_name(given, sizes)
    try:
        cache = WorkCache(out).under("work").under(run)
    except OSError as error:
        raise SegbError(f"Cannot write to {out}: {error.strerror}.") from error
    markets = make_markets(given, sizes, cache)
    jobs = plan_jobs(markets, sizes)
    left = [job for job in jobs if not markets[job.market].cache.has(job.name)]
    print(f"{len(jobs) - len(left)} of {len(jobs)} jobs are done already.", flush=True)
    _work([job for job in left if job.measure != "latency"], markets, sizes, workers)
    torch.set_num_threads(1)  # latency is timed here, now that nothing else runs
    print(write_report(Results.collect(jobs, markets, sizes), markets, sizes, out))


def work_name(given: Sequence[StoredDataset], sizes: Sizes) -> str:
    """Work on other data, at other sizes or by other code has another name, and so is never taken up."""
    sources = [
        (path.relative_to(package).as_posix(), checksum(path.read_bytes()))
        for package in map(Path, [*segb.__path__, *segb_training.__path__])
        for path in sorted(package.rglob("*.py"))
    ]
    code = sources, [version(library) for library in LIBRARIES]
    return checksum(repr(([days.fingerprint() for days in given], sizes, code)).encode())[:16]


def _work(jobs: Sequence[Job], markets: dict[str, MarketData], sizes: Sizes, workers: int) -> None:
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (markets,))
    try:
        futures = [pool.submit(_do, job, sizes) for job in jobs]
        for future in tqdm(
            as_completed(futures), "jobs", len(jobs), mininterval=2, smoothing=0, disable=not jobs
        ):
            future.result()
        pool.shutdown()
    except BrokenProcessPool as error:
        raise SegbError("A worker was killed, perhaps for memory. Run again with fewer --workers.") from error
    finally:
        # After an error or Ctrl-C, the pool would first finish the jobs that it has handed out.
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _start_worker(markets: dict[str, MarketData]) -> None:
    _worker_markets.update(markets)
    torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's workers would otherwise outlive a killed run."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _do(job: Job, sizes: Sizes) -> None:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        job.result(_worker_markets, sizes)
