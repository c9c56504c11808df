"""The GPU against eager PyTorch and the CPU: parity, latency over HTTP and batch throughput.

It measures the starter and the `paper` preset, needs no network, and takes under 8 minutes. On the GPU the
`paper` preset must have a P99 under 5 ms, and beat eager PyTorch 5 times on one decision and twice on 256.
With --device cpu it rehearses every step, and only parity has a bar.
"""

import statistics
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from loadtest.bench.baselines.process import baseline_process
from loadtest.bench.generator import drive, post_batch
from loadtest.bench.replies import Replies
from loadtest.bench.traffic import LAST_STEP, batch_body, fill, one_each, warm_up
from loadtest.processes import Server, redis_process, segb_process
from segb.errors import SegbError
from segb.runtime.batch_sizes import run_padded, take_rows
from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.device import Device, Runtime, missing_gpu
from segb.runtime.loading import load_model
from segb.runtime.model import BundleModel, Inputs
from segb.runtime.onnx_backend import onnx_model
from segb.runtime.parity import ALLOWED_GAP, multiplier_gap, sample_inputs
from segb.runtime.threads import default_threads, usable_cores

BATCH = 256
P99_LIMIT_MS = 5.0
LEAST_SPEED_UPS = {1: 5.0, BATCH: 2.0}  # over eager PyTorch, by batch size
TIMING_SECONDS, LEAST_TIMINGS = 1.0, 3
BUSY_SHARE = 0.3  # a slow model gets a lower rate, so that its latency is not a queue's
CONNECTIONS = 32
EAGER = "eager PyTorch"
# Enough training for the multipliers to vary with the state. The sizes are the preset's.
BRIEF_TRAINING = [
    *("episodes=48", "critic.updates=0", "grpo.updates=0", "planner.updates=30", "planner.batch=2"),
    *("policy.updates=100", "policy.batch=2", "policy.learning_rate=3e-4"),
]


@dataclass(frozen=True)
class Contender:
    name: str
    load: Callable[[], BundleModel]
    serve: Callable[[str], AbstractContextManager[Server]]  # takes Redis's URL


@dataclass(frozen=True)
class Figures:
    precision: str
    gap: float  # from fp32 on the CPU, at P99
    milliseconds: dict[int, float]  # of the model's call, by batch size
    replies: Replies
    batch_rate: float  # model answers a second through POST /bid/batch


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--device", type=Device, choices=[Device.CUDA, Device.CPU], default=Device.CUDA)
    parser.add_argument(
        "--paper", type=Path, help="a bundle of that preset; without it, one is trained briefly"
    )
    parser.add_argument("--rate", type=float, default=100.0, help="requests a second, at most")
    parser.add_argument("--seconds", type=float, default=10.0, help="of load on each server")


def run(options: Namespace) -> list[str]:
    if options.device == Device.CUDA and (obstacle := missing_gpu()):
        return [f"{obstacle} Rehearse with --device cpu"]
    began, misses = time.monotonic(), []
    print(_machine(options.device), flush=True)
    with TemporaryDirectory(prefix="segb-gpu-") as scratch:
        bundles = {"starter": STARTER, "paper": options.paper or _train_briefly(Path(scratch))}
        for label, folder in bundles.items():
            figures = _measure_all(label, folder, Path(scratch), options)
            misses += [
                f"{label}: {name} does not bid as the CPU does"
                for name, each in figures.items()
                if not each.gap <= ALLOWED_GAP[each.precision]
            ]
    if options.device == Device.CUDA:
        misses += _speed_misses(figures)
    print(f"It took {time.monotonic() - began:.0f} s.")
    return misses


def _machine(device: Device) -> str:
    import onnxruntime
    import torch

    card = torch.cuda.get_device_name() if device == Device.CUDA else "No GPU"
    return (
        f"{card}, {usable_cores()} cores, PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}"
    )


def _train_briefly(scratch: Path) -> Path:
    segb, data, out = [sys.executable, "-m", "segb"], scratch / "days", scratch / "paper"
    changes = [f"--set={change}" for change in BRIEF_TRAINING]
    quietly = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    quietly([*segb, "simulate", "--market=sparse", "--periods=2", f"--out={data}"])
    (data / "landscapes.parquet").unlink()  # or each stage would be replayed
    quietly([*segb, "train", str(data), f"--out={out}", "--preset=paper", "--logs-only", *changes])
    return out


def _contenders(folder: Path, device: Device, scratch: Path) -> Iterator[Contender]:
    from loadtest.bench.baselines.eager_server import eager_model

    bundle = read_bundle(folder)

    def ours(runtime: Runtime, where: Device) -> Contender:
        flags = [f"--model={folder}", f"--runtime={runtime}", f"--device={where}"]
        return Contender(
            f"{runtime} on {where}",
            partial(load_model, bundle, runtime, where, default_threads(bundle, 1)),
            lambda redis_url: segb_process(f"--redis-url={redis_url}", *flags),
        )

    yield ours(Runtime.TORCH, device)
    yield ours(Runtime.ONNX, device)
    flags = [f"--model={folder}", f"--device={device}", f"--state-dir={scratch}"]
    yield Contender(
        EAGER,
        partial(eager_model, bundle, device),
        lambda redis_url: baseline_process("eager", f"--redis-url={redis_url}", *flags),
    )
    if device == Device.CUDA:
        yield ours(Runtime.ONNX, Device.CPU)


def _measure_all(label: str, folder: Path, scratch: Path, options: Namespace) -> dict[str, Figures]:
    bundle, figures = read_bundle(folder), {}
    inputs = sample_inputs(bundle.manifest, BATCH)
    expected = onnx_model(bundle, usable_cores(), full_precision=True).graph(inputs).action
    for contender in _contenders(folder, options.device, scratch):
        print(f"\n{label}, {contender.name}", flush=True)
        try:
            model = contender.load()
        except SegbError as error:
            print(f"  not measured: {error}")
            continue
        alone, together = run_padded({1: model.graph}, inputs).action, model.graph(inputs).action
        both = np.concatenate([alone, together]), np.tile(expected, 2)
        print(
            f"  multipliers in {model.precision}, from the CPU's fp32: P99 {multiplier_gap(*both):.4%}, "
            f"largest {multiplier_gap(*both, 100):.4%}. "
            f"Alone and among {BATCH}, they differ by at most {multiplier_gap(alone, together, 100):.4%}"
        )
        milliseconds = {size: _median_ms(model, take_rows(inputs, size)) for size in LEAST_SPEED_UPS}
        print(
            "  the model's call:", ", ".join(f"{ms:.2f} ms for {size}" for size, ms in milliseconds.items())
        )
        rate = min(options.rate, BUSY_SHARE * 1000 / milliseconds[1])
        replies, batch_rate = _over_http(contender, rate, options.seconds)
        print(f"  POST /bid, {rate:.0f} a second at step {LAST_STEP}: {replies.summary()}")
        print(f"  POST /bid/batch, {BATCH} at a time: {batch_rate:,.0f} model answers a second", flush=True)
        figures[contender.name] = Figures(
            model.precision, multiplier_gap(*both), milliseconds, replies, batch_rate
        )
    return figures


def _median_ms(model: BundleModel, inputs: Inputs) -> float:
    """From arrays on the host to arrays on the host."""
    timings: list[float] = []
    end = time.perf_counter() + TIMING_SECONDS
    while (began := time.perf_counter()) < end or len(timings) < LEAST_TIMINGS:
        model.graph(inputs)
        timings.append(time.perf_counter() - began)
    return 1000 * statistics.median(timings)


def _over_http(contender: Contender, rate: float, seconds: float) -> tuple[Replies, float]:
    singles = range(round(rate * seconds))
    with redis_process() as redis, contender.serve(redis.url) as service:
        warm_up(service.url)
        fill(redis.url, singles, LAST_STEP)
        replies = drive(service.url, one_each(singles, LAST_STEP, rate), CONNECTIONS)
        answered, spent, start = 0, 0.0, len(singles)
        while spent < seconds / 5:
            campaigns = range(start, start := start + BATCH)
            fill(redis.url, campaigns, LAST_STEP)
            took, outcomes = post_batch(service.url, batch_body(campaigns, LAST_STEP))
            answered += outcomes["model"]
            spent += took
    return replies, answered / spent


def _speed_misses(figures: dict[str, Figures]) -> list[str]:
    on_gpu = {name: each for name, each in figures.items() if name.endswith(Device.CUDA)}
    misses = [] if on_gpu else ["no runtime could use the GPU"]
    for name, each in on_gpu.items():
        if not each.replies.percentile_ms(99) < P99_LIMIT_MS:
            misses.append(f"{name}: P99 is not under {P99_LIMIT_MS:g} ms")
        for size, least in LEAST_SPEED_UPS.items():
            speed_up = figures[EAGER].milliseconds[size] / each.milliseconds[size]
            print(f"paper, {name}: {speed_up:.1f}x {EAGER} for {size}")
            if speed_up < least:
                misses.append(f"{name}: under {least:g}x {EAGER} for {size}")
    return misses
