"""SEGB and its ablations, from the product's own stages. A variant trains only those that it changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import nn

from segb_training.benchmark.cache import Notes
from segb_training.benchmark.forecasters import GlobalDiffusion, NoForecast, Regression
from segb_training.benchmark.markets import MarketData
from segb_training.data.dataset import Dataset
from segb_training.data.stream import Stream
from segb_training.market.landscape_source import find_landscapes
from segb_training.models.critic import Critic, Ensemble
from segb_training.models.planner import Planner
from segb_training.models.policy import Policy
from segb_training.models.torch_model import TorchModel
from segb_training.pipeline.recipes import Judge, LogStages, learn_in_hindsight
from segb_training.settings import Settings
from segb_training.stages.planning import new_planner
from segb_training.stages.team import Team
from segb_training.stages.trainer import Trainer


@dataclass(frozen=True)
class PlannerVariant:
    name: str
    kind: type[Planner] = Planner
    changes: tuple[str, ...] = ()


LAD = PlannerVariant("lad")
OTHER_FORECASTS = (
    PlannerVariant("no-next-state", NoForecast, ("planner.updates=0",)),
    PlannerVariant("global-diffusion", GlobalDiffusion),
    PlannerVariant("regression", Regression),
    PlannerVariant(
        "literal-diffusion",
        changes=("planner.noise_schedule=linear", "planner.guidance=0.2", "planner.temperature=1"),
    ),
)


class Variants:
    """Of one market and seed. Each method gives its result, and the CPU seconds of every stage behind it."""

    def __init__(self, market: MarketData, settings: Settings, seed: int) -> None:
        self._market, self._settings, self._seed = market, settings, seed
        self._trainer = Trainer(None, seed, Team(torch.device("cpu")))

    def imitated(self, forecast: PlannerVariant = LAD) -> tuple[TorchModel, float]:
        def train() -> TorchModel:
            stages = replace(self._stages, settings=self._settings.changed(forecast.changes))
            planner = new_planner(self._trainer, stages.settings.planner, stages.varied[0], forecast.kind)
            if isinstance(planner, GlobalDiffusion):
                logged, valid = (
                    stages.logged.map(planner.with_futures),
                    stages.valid.map(planner.with_futures),
                )
                planner.trajectories.fit_scale(logged[0].following[logged[0].foreseeable])
                return stages.imitate(replace(stages, logged=logged, valid=valid).fit_planner(planner))
            return stages.imitate(stages.fit_planner(planner))

        return self._model(f"imitated-{forecast.name}", forecast, train)

    def critics(self) -> tuple[Ensemble, float]:
        settings = self._settings.critic
        critics = Ensemble([Critic(settings) for _ in range(settings.ensemble)])
        notes = self._market.cache.fit(
            f"critics-{self._seed}", critics, lambda: (self._stages.fit_critics(), {})
        )
        return critics, notes["seconds"]

    def evolved(self, forecast: PlannerVariant = LAD, group: int | None = None) -> tuple[TorchModel, float]:
        (start, imitating), (critics, criticising) = self.imitated(forecast), self.critics()
        settings = self._settings.changed([f"grpo.group={group}"] if group else [])
        model, evolving = self._model(
            f"evolved-{forecast.name}-{settings.grpo.group}",
            forecast,
            lambda: replace(self._stages, settings=settings).evolve(start, critics),
        )
        return model, imitating + criticising + evolving

    def in_hindsight(self) -> tuple[TorchModel, float]:
        market = self._market
        return self._model("hindsight", LAD, lambda: self._play_and_learn(market.training, market.validation))

    def on_estimates(self) -> tuple[TorchModel, float] | None:
        """In hindsight, on landscapes estimated from the logged steps. None if there is no good estimate."""
        logs, held_out = (
            days.map(lambda periods: replace(periods, landscapes=None))
            for days in (self._market.training, self._market.validation)
        )
        landscapes = find_landscapes(logs, held_out)
        if landscapes.kind == "none":
            return None
        return self._model(
            "estimated",
            LAD,
            lambda: self._play_and_learn(landscapes.add_to(logs), landscapes.add_to(held_out)),
        )

    @cached_property
    def _stages(self) -> LogStages:
        market = self._market
        return LogStages.of(self._trainer, self._settings, Stream.of(market.training), market.validation)

    def _play_and_learn(self, training: Dataset, held_out: Dataset) -> TorchModel:
        judge = Judge(self._trainer, held_out)
        return learn_in_hindsight(self._trainer, self._settings, Stream.of(training), judge, None)

    def _model(
        self, name: str, forecast: PlannerVariant, train: Callable[[], TorchModel]
    ) -> tuple[TorchModel, float]:
        def networks_and_notes() -> tuple[nn.Module, Notes]:
            trained = train()
            return trained.networks(), {"target_return": trained.target_return}

        settings = self._settings.changed(forecast.changes)
        model = TorchModel(forecast.kind(settings.planner), Policy(settings.policy), 0.0)
        notes = self._market.cache.fit(f"{name}-{self._seed}", model.networks(), networks_and_notes)
        return replace(model, target_return=notes["target_return"]), notes["seconds"]
