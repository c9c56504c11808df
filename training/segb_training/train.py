"""From a dataset to a model bundle."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from segb.bidding.features import FEATURES
from segb.errors import SegbError
from segb.runtime.bundle import Bundle, Manifest, checksum
from segb_training.data.dataset import Dataset
from segb_training.evaluation.bidders import model_bidder
from segb_training.export import build_bundle, restore_model, write_bundle
from segb_training.market.engine import Engine
from segb_training.market.replay import replay
from segb_training.market.response import fit_response
from segb_training.models.torch_model import TorchModel
from segb_training.recipes import Judge, learn_from_logs, learn_in_hindsight
from segb_training.settings import Settings
from segb_training.stages.episodes import Episodes, logged_episodes, observe_periods
from segb_training.stages.planning import planner_errors, with_plans
from segb_training.stages.rollouts import labelled_rollouts
from segb_training.stages.trainer import Trainer

CHECKPOINTS = ".checkpoints"
PARITY_WINDOWS = 64
RANGE_EPISODES = 2048


@dataclass(frozen=True)
class Job:
    settings: Settings
    name: str  # begins the model's version
    logs_only: bool = False
    init: Bundle | None = None
    keep_stages: bool = False


def train(dataset: Dataset, job: Job, out: Path) -> Manifest:
    """Train and export. The same call after a kill resumes from the checkpoints kept in `out`."""
    settings, fingerprint = job.settings, dataset.fingerprint()
    init_version = job.init and job.init.manifest.model_version
    run = checksum(repr((fingerprint, settings, job.logs_only, init_version)).encode())[:16]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    trainer = Trainer(out / CHECKPOINTS / run, settings.seed, device)
    start = restore_model(job.init, settings, device) if job.init else None
    logs, held_out_logs = dataset.split()
    try:
        trainer.checkpoints.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SegbError(f"Cannot write to {out}: {error.strerror}.") from error

    training, held_out, landscapes = logs, held_out_logs, "logged" if dataset.has_landscapes else "none"
    if landscapes == "none" and not job.logs_only and (response := fit_response(logs, held_out_logs)):
        training, held_out = logs.map(response.with_landscapes), held_out.map(response.with_landscapes)
        landscapes = "estimated"
    in_hindsight = training.has_landscapes and not job.logs_only
    print(f"Landscapes: {landscapes}. Hindsight training: {'yes' if in_hindsight else 'no'}.", flush=True)

    judge = Judge(held_out)
    model = judge.choose("init", start) if start else None
    from_logs = not in_hindsight or (landscapes == "estimated" and not start)
    if from_logs:
        model = learn_from_logs(trainer, settings, logs, judge, model)
    if in_hindsight:
        model = learn_in_hindsight(trainer, settings, training, judge, model)

    if in_hindsight:
        assert model
        count = min(RANGE_EPISODES, settings.hindsight.episodes)
        seen = labelled_rollouts(training, model_bidder(model), count, np.random.default_rng(settings.seed))
    else:
        seen = logged_episodes(logs, min(RANGE_EPISODES, settings.episodes), settings.seed, relabel=True)
    ranges = feature_ranges(seen, job.init)

    def export(stage: str, folder: Path) -> Manifest:
        model = judge.models[stage]
        # A planner forecasts the bidding that it learnt from: the logs', or its own policy's.
        own_play = in_hindsight and stage not in ("policy", "grpo")
        valid = _played(held_out, model) if own_play else logged_episodes(held_out_logs)
        figures = {
            "stage": stage,
            "init": init_version,
            "periods": held_out.period_ids,
            "landscapes": landscapes,
            "share_of_oracle": judge.shares.get(stage),
            "share_of_oracle_by_stage": judge.shares,
            "planner_error": planner_errors(with_plans(trainer, model.planner, valid)),
        }
        states = valid.windows(PARITY_WINDOWS, model.context, torch.device("cpu")).states.numpy()
        bundle = build_bundle(model, job.name, settings, fingerprint, figures, states, ranges)
        write_bundle(bundle, folder)
        return bundle.manifest

    manifest = export(judge.kept, out)
    if job.keep_stages:
        for stage in judge.models:
            export(stage, out / "stages" / stage)
    shutil.rmtree(out / CHECKPOINTS)
    return manifest


def feature_ranges(seen: Episodes, init: Bundle | None) -> dict[str, tuple[float, float]]:
    """The span of each feature over episodes like those of training. Serving counts the inputs beyond it."""
    earlier, ranges = init.manifest.feature_ranges if init else {}, {}
    for name, values in zip(FEATURES, seen.states[seen.acted].T, strict=True):
        ends = [float(values.min()), float(values.max()), *earlier.get(name, ())]
        ranges[name] = (round(min(ends) - 0.01, 2), round(max(ends) + 0.01, 2))
    return ranges


def _played(dataset: Dataset, model: TorchModel) -> Episodes:
    played = (replace(group, table=replay(group, model_bidder(model)).table) for group in dataset.groups)
    return Episodes.join([observe_periods(periods, Engine.reliable(periods))[0] for periods in played])
