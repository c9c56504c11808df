"""`segb serve` and `segb check-device`."""

from pathlib import Path
from typing import Annotated

import typer

from segb.runtime.bundle import read_bundle
from segb.runtime.device import Device, Runtime, missing_gpu
from segb.runtime.loading import load_model
from segb.runtime.threads import default_threads
from segb.secrets import read_secret
from segb.settings import Settings

DEFAULTS = Settings()

ModelFolder = Annotated[
    Path, typer.Option(envvar="SEGB_MODEL", show_default="the starter model", help="A bundle's folder.")
]
RuntimeOption = Annotated[
    Runtime, typer.Option(envvar="SEGB_RUNTIME", help="What runs the model. torch needs the `train` extra.")
]
Threads = Annotated[
    int | None,
    typer.Option(
        envvar="SEGB_THREADS",
        min=1,
        show_default="by the model's size and the cores",
        help="Inference threads in each worker.",
    ),
]


def serve(
    model: ModelFolder = DEFAULTS.model,
    host: Annotated[
        str, typer.Option(envvar="SEGB_HOST", help="Any address but loopback needs SEGB_API_KEY.")
    ] = DEFAULTS.host,
    port: Annotated[int, typer.Option(envvar="SEGB_PORT", min=0, max=65535)] = DEFAULTS.port,
    workers: Annotated[
        int, typer.Option(envvar="SEGB_WORKERS", min=1, help="Processes that answer requests.")
    ] = DEFAULTS.workers,
    redis_url: Annotated[
        str | None, typer.Option(envvar="SEGB_REDIS_URL", help="Keep history in this Redis, not in SQLite.")
    ] = None,
    state_dir: Annotated[
        Path,
        typer.Option(envvar="SEGB_STATE_DIR", help="The folder of the SQLite history, and of the two below."),
    ] = DEFAULTS.state_dir,
    models_dir: Annotated[
        Path | None,
        typer.Option(
            envvar="SEGB_MODELS_DIR",
            show_default="models in --state-dir",
            help="Where deployed bundles are kept. All replicas must share it.",
        ),
    ] = None,
    record_dir: Annotated[
        Path | None,
        typer.Option(
            envvar="SEGB_RECORD_DIR",
            show_default="decisions in --state-dir",
            help="Where decisions are recorded.",
        ),
    ] = None,
    record_megabytes: Annotated[
        int, typer.Option(envvar="SEGB_RECORD_MEGABYTES", min=0, help="The record's limit. 0 keeps none.")
    ] = DEFAULTS.record_megabytes,
    runtime: RuntimeOption = DEFAULTS.runtime,
    device: Annotated[
        Device, typer.Option(envvar="SEGB_DEVICE", help="Where the model runs.")
    ] = DEFAULTS.device,
    threads: Threads = None,
    deadline_ms: Annotated[
        int, typer.Option(envvar="SEGB_DEADLINE_MS", min=1, help="The time allowed for POST /bid.")
    ] = DEFAULTS.deadline_ms,
    batch_deadline_ms: Annotated[
        int, typer.Option(envvar="SEGB_BATCH_DEADLINE_MS", min=1, help="The same for POST /bid/batch.")
    ] = DEFAULTS.batch_deadline_ms,
    history_ttl_seconds: Annotated[
        int,
        typer.Option(envvar="SEGB_HISTORY_TTL_SECONDS", min=1, help="A history's life after its last write."),
    ] = DEFAULTS.history_ttl_seconds,
    max_pending: Annotated[
        int, typer.Option(envvar="SEGB_MAX_PENDING", min=1, help="Bids a worker holds before it answers 503.")
    ] = DEFAULTS.max_pending,
) -> None:
    settings = Settings(
        **locals(),  # each flag is named as its setting
        redis_password=read_secret("SEGB_REDIS_PASSWORD"),
        api_key=read_secret("SEGB_API_KEY"),
        admin_key=read_secret("SEGB_ADMIN_KEY"),
    )
    from segb.server import run  # `check-device` and `--help` need no web server

    run(settings)


def check_device(
    model: ModelFolder = DEFAULTS.model,
    runtime: RuntimeOption = DEFAULTS.runtime,
    device: Annotated[
        Device, typer.Option(envvar="SEGB_DEVICE", help="The device to check.")
    ] = DEFAULTS.device,
    threads: Threads = None,
    histories: Annotated[int, typer.Option(min=1, max=100_000, help="How many to compare on.")] = 256,
) -> None:
    from segb.runtime.device_check import check_device

    bundle = read_bundle(model)
    threads = threads or default_threads(bundle, 1)
    # A server would skip a slow GPU, which may be unsound too.
    if device == Device.AUTO and not missing_gpu():
        device = Device.CUDA
    check_device(bundle, load_model(bundle, runtime, device, threads), threads, histories)
