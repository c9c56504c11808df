"""The commands that work on logs and datasets. Each imports its libraries only when it runs."""

import json
import math
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from segb.cli.rollout import LOCAL, Url
from segb.errors import SegbError
from segb.runtime.device import Device, Runtime
from segb.secrets import read_secret
from segb.text import printable
from segb_training.cli.layout_flags import with_layout_flags
from segb_training.evaluation.scenarios import Scenario
from segb_training.ingest.reading.layout import Layout

MAX_NAME_CHARACTERS = 100

app = typer.Typer()

DatasetPath = Annotated[Path, Argument(help="A folder from `segb prepare` or `segb simulate`.")]
DatasetOut = Annotated[Path, Option(help="The dataset folder to write.")]
Seed = Annotated[int, Option(min=0)]
Logs = Annotated[list[Path], Argument(help="Files, folders or patterns of CSV, TSV, JSON Lines or Parquet.")]
Changes = Annotated[list[str] | None, Option("--set", help="Change a setting: grpo.group=8.")]


@app.command()
@with_layout_flags
def prepare(logs: Logs, out: DatasetOut, *, layout: Layout) -> None:
    """Turn logs into a dataset."""
    from segb_training.ingest.prepare import prepare

    print(prepare(logs, out, layout))


@app.command()
def simulate(
    market: Annotated[Literal["sparse", "dense", "random", "mixed"], Option()],
    out: DatasetOut,
    periods: Annotated[int, Option(min=1, help="Days to simulate.")] = 21,
    steps: Annotated[int, Option(min=1, max=288, help="Steps in a day.")] = 48,
    seed: Seed = 0,
) -> None:
    """Make a dataset from a simulated market."""
    from segb_training.data.load import save_dataset
    from segb_training.data.tables import claim_dataset
    from segb_training.market.simulate import simulate

    claim_dataset(out)
    simulated = simulate(market, periods, steps, seed)
    save_dataset(simulated, out)
    print(printable(f"Wrote {len(simulated):,} campaign periods of {steps} steps to {out}."))


@app.command()
def train(
    dataset: DatasetPath,
    out: Annotated[Path, Option(help="The bundle folder to write. A killed run resumes from it.")],
    preset: Annotated[Literal["small", "paper"] | None, Option(show_default="small")] = None,
    init: Annotated[Path | None, Option(help="Fine-tune this bundle, or `starter`.")] = None,
    logs_only: Annotated[bool, Option("--logs-only", help="The paper's method alone.")] = False,
    seed: Seed = 0,
    changes: Changes = None,
    name: Annotated[str | None, Option(help="Begins the model's version.")] = None,
    keep_stages: Annotated[bool, Option("--keep-stages", help="Also write each stage's model.")] = False,
) -> None:
    """Train a model bundle on a dataset."""
    from segb.runtime.bundle import bundle_folder, read_bundle
    from segb_training.data.stored import StoredDataset
    from segb_training.evaluation.text import validation_text
    from segb_training.pipeline.train import TrainingRun, train
    from segb_training.settings import PRESETS, fine_tuning

    if name and len(name) > MAX_NAME_CHARACTERS:
        raise SegbError(f"--name takes at most {MAX_NAME_CHARACTERS} characters.")
    if init and preset:
        raise SegbError("--init takes its sizes from the bundle, so it takes no --preset.")
    bundle = read_bundle(bundle_folder(init)) if init else None
    base = fine_tuning(bundle.manifest.settings) if bundle else PRESETS[preset or "small"]
    settings = base.changed([f"seed={seed}", *(changes or [])])
    run = TrainingRun(
        settings, name or preset or ("tuned" if init else "small"), logs_only, bundle, keep_stages
    )
    inputs = list(bundle_folder(init).iterdir()) if init else []
    if manifest := train(StoredDataset.open(dataset), run, out, inputs):
        print(validation_text(manifest.validation))
        print(printable(f"Wrote {manifest.model_version} to {out}."))


@app.command()
@with_layout_flags
def retrain(
    logs: Logs,
    url: Url = LOCAL,
    work_dir: Annotated[Path, Option(help="Holds the dataset and the candidate.")] = Path("runs/retrain"),
    every_hours: Annotated[
        float | None, Option(min=0.001, max=10_000, help="Keep running, this often.")
    ] = None,
    changes: Changes = None,
    *,
    layout: Layout,
) -> None:
    """Fine-tune the serving model on logs, and publish it if it is no worse. SEGB_ADMIN_KEY holds the key."""
    from segb.admin_client import AdminClient
    from segb_training.pipeline.retrain import Retraining
    from segb_training.settings import Settings

    Settings().changed(changes or [])  # a mistyped setting stops a schedule now
    with closing(AdminClient(url, read_secret("SEGB_ADMIN_KEY"))) as admin:
        retraining = Retraining(logs, layout, work_dir, changes or [], admin)
        while every_hours:
            due = time.monotonic() + 3600 * every_hours
            try:
                print(retraining.run(), flush=True)
            except SegbError as error:  # the logs or the server may be there next time
                print(printable(f"Error: {error}"), file=sys.stderr, flush=True)
            time.sleep(max(due - time.monotonic(), 0))
        print(retraining.run())


@app.command()
def benchmark(
    dataset: DatasetPath,
    test: Annotated[Path, Option(help="A dataset of other days, to score on.")],
    out: Annotated[Path, Option(help="The folder for tables and plots. A killed run resumes from it.")],
    quick: Annotated[bool, Option("--quick", help="Run every part at a toy size.")] = False,
    workers: Annotated[
        int | None, Option(min=1, show_default="the cores, up to 8", help="Fits that run at once.")
    ] = None,
) -> None:
    """Train and score SEGB, its ablations and the baselines on the same data."""
    from segb.runtime.threads import usable_cores
    from segb_training.benchmark.run import run_benchmark
    from segb_training.benchmark.sizes import FULL, QUICK

    run_benchmark(dataset, test, out, QUICK if quick else FULL, workers or min(usable_cores(), 8))


# An option takes one value, so the further scales of `--budget-scale 0.5 1 1.5` arrive as arguments.
@app.command()
def evaluate(
    dataset: DatasetPath,
    more_scales: Annotated[list[float] | None, Argument(hidden=True, metavar="")] = None,
    model: Annotated[Path | None, Option(help="A bundle. Default: the starter model.")] = None,
    url: Annotated[str | None, Option(help="A running server. SEGB_API_KEY holds its key.")] = None,
    runtime: Annotated[Runtime, Option(help="What runs the bundle.")] = Runtime.ONNX,
    device: Annotated[Device, Option(help="Where it runs.")] = Device.CPU,
    budget_scale: Annotated[list[float] | None, Option(help="One or more factors on every budget.")] = None,
    validation: Annotated[
        bool, Option("--validation", help="Only the periods that training holds out.")
    ] = False,
    target_return: Annotated[float | None, Option(min=0, help="For studies: replaces the bundle's.")] = None,
    scenario: Annotated[Scenario, Option(help="A fault of production to replay.")] = Scenario.NORMAL,
    most: Annotated[int, Option(min=1, help="Of more campaign periods, replay a sample.")] = 8192,
    by_campaign: Annotated[bool, Option("--by-campaign", help="Also print each campaign's share.")] = False,
    report: Annotated[Path | None, Option(dir_okay=False, help="Also write this HTML page.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Replay a dataset against a model, beside the controller, a constant multiplier and the oracle."""
    from segb.runtime.bundle import STARTER, read_bundle
    from segb.runtime.loading import load_model
    from segb.runtime.threads import default_threads
    from segb_training.data.stored import StoredDataset
    from segb_training.evaluation.evaluate import run_trials, summarise
    from segb_training.evaluation.remote import RemoteBidder
    from segb_training.evaluation.text import evaluation_text
    from segb_training.market.bidders import constant_bidder, controller_bidder, model_bidder
    from segb_training.market.replay import Bidder

    if url and (model or target_return is not None):
        raise SegbError("--url evaluates the server's own model, so it takes no --model or --target-return.")
    if more_scales and not budget_scale:
        raise SegbError("Put --budget-scale before the scales.")
    scales = [*(budget_scale or [1.0]), *(more_scales or [])]
    if not all(0 < scale < math.inf for scale in scales):
        raise SegbError("--budget-scale must be a number above 0.")
    if report:
        from segb_training.evaluation.report import claim_report, write_report

        claim_report(report)
    stored = StoredDataset.open(dataset)
    stored = stored.split()[1] if validation else stored
    periods = stored.sample(most).load()
    if len(periods) < len(stored):
        print(
            f"Replaying {len(periods):,} of {len(stored):,} campaign periods. --most changes that.",
            file=sys.stderr,
        )
    with ExitStack() as stack:
        bidder: Bidder
        if url:
            bidder = remote = stack.enter_context(closing(RemoteBidder(url, read_secret("SEGB_API_KEY"))))
        else:
            bundle = read_bundle(model or STARTER)
            local = load_model(bundle, runtime, device, default_threads(bundle, 1))
            local.target_return = local.target_return if target_return is None else target_return
            bidder = model_bidder(local)
        bidders = {"model": bidder, "controller": controller_bidder, "constant": constant_bidder}
        trials = run_trials(periods, bidders, scales, scenario)
    summary = {"model_version": remote.version if url else local.version, "scenario": scenario} | summarise(
        trials
    )
    print(json.dumps(summary, indent=1) if as_json else evaluation_text(summary, by_campaign))
    if report:
        write_report(report, dataset.resolve().name, summary, trials)
