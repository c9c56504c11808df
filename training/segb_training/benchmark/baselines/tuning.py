"""Every learned baseline's candidates, and the one procedure that tunes and fits them all."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import d3rlpy
from torch import nn

from segb_training.benchmark.baselines.d3rlpy_learners import DecisionTransformer, TransitionLearner
from segb_training.benchmark.baselines.diffbid import DiffBid
from segb_training.benchmark.baselines.learner import Learner
from segb_training.benchmark.baselines.views import VIEWS
from segb_training.benchmark.cache import Notes
from segb_training.benchmark.markets import MarketData, best
from segb_training.benchmark.sizes import Sizes
from segb_training.market.replay import Bidder

TUNING_SEED = 1000  # none of the reported ones


@dataclass(frozen=True)
class Baseline:
    build: Callable[..., Learner]
    updates: int  # what one core does in the time of a fit
    candidates: tuple[Notes, ...]


# The candidates are the best of a wider search on the validation days of AuctionNet.
BASELINES = {
    "bc": Baseline(
        partial(TransitionLearner, "bc"),
        32_000,
        (
            {"view": "segb"},
            {"view": "critic-as-logged", "best_share": 0.3},
            {"view": "segb", "best_share": 0.5},
            {"view": "auctionnet", "best_share": 0.5},
        ),
    ),
    "bcq": Baseline(
        partial(TransitionLearner, "bcq", n_action_samples=6),
        4200,
        (
            {"view": "critic", "action_flexibility": 0.02, "beta": 0.02},
            {"view": "critic", "action_flexibility": 0.1, "beta": 0.01},
            {"view": "critic", "action_flexibility": 0.4, "beta": 0.02},
            {"view": "segb", "action_flexibility": 0.005},
        ),
    ),
    "cql": Baseline(
        partial(
            TransitionLearner, "cql", n_action_samples=3, alpha_learning_rate=0, initial_temperature=0.01
        ),
        4200,
        (
            {"view": "critic", "conservative_weight": 0.1},
            {"view": "critic", "conservative_weight": 0.3, "gamma": 0.95},
            {"view": "segb", "conservative_weight": 0.3, "gamma": 0.95},
            {"view": "segb", "conservative_weight": 1.0},
        ),
    ),
    "iql": Baseline(
        partial(TransitionLearner, "iql"),
        10_000,
        (
            {"view": "segb-varied", "weight_temp": 10, "expectile": 0.7},
            {"view": "segb-varied", "weight_temp": 10, "expectile": 0.9},
            {"view": "segb-varied", "weight_temp": 30, "expectile": 0.8},
            {"view": "critic", "weight_temp": 30, "expectile": 0.9},
        ),
    ),
    "dt": Baseline(
        DecisionTransformer,
        3600,
        (
            {"view": "auctionnet", "context": 8, "best_share": 0.5},
            {"view": "auctionnet", "context": 20, "learning_rate": 3e-4, "dropout": 0.1},
            {"view": "segb", "context": 2},
            {"view": "critic-as-logged", "context": 4, "best_share": 0.3},
        ),
    ),
    "diffbid": Baseline(
        DiffBid,
        9600,
        (
            {"view": "segb"},
            {"view": "segb", "guidance": 2.0},
            {"view": "segb", "best_share": 0.5},
            {"view": "segb-varied"},
        ),
    ),
}


def tune(name: str, market: MarketData, sizes: Sizes) -> Notes:
    """The best candidate after a short run. Together they get the updates of one fit."""
    candidates, updates = BASELINES[name].candidates[: sizes.candidates], _short(name, sizes)

    def attempt(options: Notes) -> Notes:
        learner = _studied(name, options, updates, market, sizes, TUNING_SEED)
        return {"options": options} | _train(learner, updates, 1, market)

    return market.tune(name, lambda: list(map(attempt, candidates)))


def fit_baseline(name: str, market: MarketData, sizes: Sizes, seed: int) -> tuple[Bidder, float]:
    """With the best candidate's options; and the seconds that it took. Some overfit in a whole fit, so a
    short run competes with it."""
    options = tune(name, market, sizes)

    def run(piece: str, updates: int, checkpoints: int) -> Notes:
        def train() -> tuple[nn.Module, Notes]:
            fresh = _studied(name, options, updates, market, sizes, seed)
            return fresh, _train(fresh, updates, checkpoints, market)

        learner = build(name, options, updates)
        notes = market.cache.fit(piece, learner, train)
        return notes | {"bidder": learner.bidder(notes["return_factor"])}

    runs = [
        run(f"{name}-{seed}", sizes.updates(BASELINES[name].updates), sizes.checkpoints),
        run(f"{name}-short-{seed}", _short(name, sizes), 1),
    ]
    return best(runs)["bidder"], sum(each["seconds"] for each in runs)


def _short(name: str, sizes: Sizes) -> int:
    return sizes.updates(BASELINES[name].updates / len(BASELINES[name].candidates))


def build(name: str, options: Notes, updates: int) -> Learner:
    own = {option: value for option, value in options.items() if option not in ("view", "best_share")}
    return BASELINES[name].build(view=VIEWS[options["view"]], updates=updates, **own)


def _studied(name: str, options: Notes, updates: int, market: MarketData, sizes: Sizes, seed: int) -> Learner:
    d3rlpy.seed(seed)
    learner = build(name, options, updates)
    learner.study(
        learner.view.episodes(market.training, sizes.segb.episodes, seed), options.get("best_share", 1.0)
    )
    return learner


def _train(learner: Learner, updates: int, checkpoints: int, market: MarketData) -> Notes:
    """End on the checkpoint and the target return that replay best on the validation days."""
    tried, weights = list[Notes](), {}
    for checkpoint in range(1, checkpoints + 1):
        for _ in range(updates // checkpoints):
            learner.update()
        weights[checkpoint] = deepcopy(learner.state_dict())
        # Once the first checkpoint has chosen among target returns, only the last one does so again.
        factors = learner.return_factors if checkpoint in (1, checkpoints) else [best(tried)["return_factor"]]
        tried += [
            {
                "checkpoint": checkpoint,
                "return_factor": factor,
                "validation": market.validate(learner.bidder(factor)),
            }
            for factor in factors
        ]
    learner.load_state_dict(weights[best(tried)["checkpoint"]])
    return best(tried)
