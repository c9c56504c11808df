"""From a dataset to a model bundle."""

import shutil
from pathlib import Path
from typing import Any

import torch

from segb.errors import SegbError
from segb.runtime.bundle import Manifest, checksum
from segb_training.data.dataset import Dataset
from segb_training.evaluation.bidders import model_bidder
from segb_training.evaluation.evaluate import mean_share_of_oracle
from segb_training.export import build_bundle, write_bundle
from segb_training.models.torch_model import TorchModel
from segb_training.settings import Settings
from segb_training.stages.episodes import Episodes, logged_episodes
from segb_training.stages.grpo import evolve_policy
from segb_training.stages.imitation import choose_target_return, train_policy
from segb_training.stages.iql import train_critics
from segb_training.stages.planning import planner_errors, train_planner, with_plans
from segb_training.stages.trainer import Trainer

CHECKPOINTS = ".checkpoints"
PARITY_WINDOWS = 64


def learn_from_logs(
    trainer: Trainer, settings: Settings, training: Dataset, valid: Episodes
) -> tuple[TorchModel, TorchModel]:
    """Algorithm 1. Gives the model before GRPO, and after."""
    # A logged bid is worth imitating only under the budget and target that it was made for.
    logged = logged_episodes(training, settings.episodes // 4, settings.seed)
    varied = logged_episodes(training, settings.episodes, settings.seed, relabel=True)

    planner = train_planner(trainer, settings.planner, varied, valid)
    logged, varied, valid = (with_plans(trainer, planner, part) for part in (logged, varied, valid))
    policy = train_policy(trainer, settings.policy, logged, valid)
    target_return = choose_target_return(logged, settings.policy.target_quantile)
    action_values = train_critics(trainer, settings.critic, varied)
    evolved = evolve_policy(trainer, settings.grpo, policy, action_values, varied, target_return)
    return TorchModel(planner, policy, target_return), TorchModel(planner, evolved, target_return)


def train(
    dataset: Dataset, out: Path, settings: Settings, name: str, before_grpo: Path | None = None
) -> Manifest:
    """Train and export. The same call after a kill resumes from the checkpoints kept in `out`."""
    fingerprint = dataset.fingerprint()
    run = checksum((fingerprint + settings.model_dump_json()).encode())[:16]
    trainer = Trainer(
        out / CHECKPOINTS / run, settings.seed, torch.device("cuda" if torch.cuda.is_available() else "cpu")
    )
    try:
        trainer.checkpoints.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SegbError(f"Cannot write to {out}: {error.strerror}.") from error

    training, held_out = dataset.split()
    valid = logged_episodes(held_out)
    imitator, model = learn_from_logs(trainer, settings, training, valid)

    figures: dict[str, Any] = {
        "periods": held_out.period_ids,
        "planner_error": planner_errors(with_plans(trainer, model.planner, valid)),
    }
    states = valid.windows(PARITY_WINDOWS, settings.context, torch.device("cpu")).states.numpy()

    def export(stage: TorchModel, folder: Path) -> Manifest:
        replayed = {}
        if held_out.has_landscapes:
            replayed["share_of_oracle"] = mean_share_of_oracle(held_out, model_bidder(stage))
        bundle = build_bundle(stage, name, settings, fingerprint, figures | replayed, states)
        write_bundle(bundle, folder)
        return bundle.manifest

    if before_grpo:
        export(imitator, before_grpo)
    manifest = export(model, out)
    shutil.rmtree(out / CHECKPOINTS)
    return manifest
