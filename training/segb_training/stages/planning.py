"""Stage 1: fit the planner (Eq. 6), then sample a plan for every tick with it frozen."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from segb.bidding.features import OUTLOOK, PLANNED
from segb_training.data.stream import Stream
from segb_training.models.changes import COLUMNS
from segb_training.models.planner import Planner
from segb_training.settings import PlannerSettings, Schedule
from segb_training.stages.episodes import Episodes, masked_mean
from segb_training.stages.trainer import Trainer

PLANNED_AT_ONCE = 256  # episodes


def new_planner(
    trainer: Trainer, settings: PlannerSettings, train: Episodes, kind: type[Planner] = Planner
) -> Planner:
    trainer.reseed("planner")
    planner = kind(settings)
    planner.standardise.fit(train.states[train.acted])
    planner.changes.fit(train.states[train.acted], train.following[train.acted])
    return planner.to(trainer.device)


def train_planner(
    trainer: Trainer,
    stage: str,
    schedule: Schedule,
    start: Planner,
    train: Stream[Episodes],
    valid: Episodes | None = None,
) -> Planner:
    planner, ticks = deepcopy(start), start.settings.context

    def loss(batch: Episodes) -> Tensor:
        return masked_mean(planner.loss(batch.states, batch.following), batch.foreseeable)

    validation_loss = (
        (lambda: loss(valid.windows(16 * schedule.batch, ticks, trainer.device))) if valid else None
    )
    trainer.fit(
        stage,
        planner,
        schedule,
        lambda update: loss(trainer.windows(train, schedule, update, ticks)),
        validation_loss,
    )
    return planner


@torch.no_grad()
def with_plans(trainer: Trainer, planner: Planner, episodes: Episodes) -> Episodes:
    """The policy learns from the planner's samples: the true next state would give its action away."""
    plans = []
    # A stream may call this in the middle of an update, whose own draws must not depend on that.
    with torch.random.fork_rng([trainer.device] if trainer.device.type == "cuda" else []):
        trainer.reseed("plans")
        planner.eval()
        for states in torch.split(episodes.states, PLANNED_AT_ONCE):
            runs = torch.split(states.to(trainer.device), planner.settings.context, dim=1)
            plans.append(torch.cat([planner.plan_each(run) for run in runs], dim=1).cpu())
    return replace(episodes, plans=torch.cat(plans))


def planner_errors(episodes: Episodes) -> dict[str, dict[str, float]]:
    """Root mean squared error of the next state by feature, beside two forecasts that need no model. For the
    outlook, both of those are the response curve."""
    names = (*PLANNED, *OUTLOOK)[: episodes.plans.shape[2]]
    present = torch.nn.functional.pad(episodes.states[..., COLUMNS], (0, len(names) - len(PLANNED)))
    earlier = torch.cat([present[:, :1], present[:, :-1]], dim=1)
    forecasts = {"planner": episodes.plans, "no_change": present, "same_change": 2 * present - earlier}
    errors = {
        method: [
            float(masked_mean(error.square(), episodes.foreseeable).sqrt())
            for error in (forecast - episodes.following[..., : len(names)]).unbind(dim=2)
        ]
        for method, forecast in forecasts.items()
    }
    return {name: {method: errors[method][index] for method in errors} for index, name in enumerate(names)}
