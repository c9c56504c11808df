"""A bidder's own play under random budgets, targets and engines, labelled in hindsight."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from tqdm import tqdm

from segb.bidding.decide import Decisions
from segb.bidding.records import Field, Floats
from segb_training.data.dataset import Dataset
from segb_training.data.periods import Periods
from segb_training.market.engine import Engine
from segb_training.market.hindsight import best_multipliers
from segb_training.market.replay import Bidder, Keys, replay
from segb_training.market.variation import change_mid_day, vary
from segb_training.stages.episodes import Episodes, observe_periods, ticks_of

AT_ONCE = 512  # periods
SLIP_SHARE, SLIP_DEVIATION = 0.15, 0.25  # bids that are off on purpose, so that recovery is learnt


def labelled_rollouts(
    dataset: Dataset, bidder: Bidder, count: int, fault_rate: float, rng: np.random.Generator
) -> Episodes:
    def slipping(records: Floats, keys: Keys) -> Decisions:
        decisions = bidder(records, keys)
        slips = rng.normal(0, SLIP_DEVIATION, len(records)) * (rng.random(len(records)) < SLIP_SHARE)
        return replace(decisions, multiplier=decisions.multiplier * np.exp(slips))

    parts = []
    for periods in tqdm(_draw(dataset, count, rng), "rollouts", -(-count // AT_ONCE), mininterval=2):
        periods = change_mid_day(periods, rng, fault_rate)
        engine = _engine(periods, fault_rate, rng)
        played = replace(periods, table=replay(periods, slipping, engine).table)
        parts.append(_label(played, engine))
    return Episodes.join(parts)


def _draw(dataset: Dataset, count: int, rng: np.random.Generator) -> Iterator[Periods]:
    for group in dataset.groups:
        rows = np.resize(rng.permutation(len(group)), -(-count * len(group) // len(dataset)))
        for start in range(0, len(rows), AT_ONCE):
            periods = vary(group, rows[start : start + AT_ONCE], rng)
            yield replace(periods, logged_steps=np.full(len(periods), group.steps))


def _engine(periods: Periods, fault_rate: float, rng: np.random.Generator) -> Engine:
    """Beyond what logs can be made to show: another bidder before a late start, biased pvalues, and late
    conversions."""
    engine, count = Engine.unreliable(periods, rng, fault_rate), len(periods)
    reports = rng.random(count) < 0.15 * fault_rate
    engine.omits[:, [Field.CONVERSIONS, Field.MATURED_EXPECTED_CONVERSIONS]] = ~reports[:, None]
    opening = periods.table[:, 0, Field.TARGET_CPA] * np.exp(rng.normal(-0.3, 0.4, count))
    return replace(
        engine,
        opening_multiplier=opening * (rng.random(count) < 0.5),
        true_rate=np.exp(rng.normal(0, 0.25, count) * reports),
        conversion_delay=int(rng.integers(periods.steps // 4 + 1)),
        conversion_seed=int(rng.integers(2**31)),
    )


def _label(played: Periods, engine: Engine) -> Episodes:
    episodes, target = observe_periods(played, engine)
    best, _ = best_multipliers(played, target)
    labels = np.log(best / target[:, None])[:, ticks_of(played.steps)[0]]
    return replace(episodes, actions=torch.as_tensor(labels, dtype=torch.float32))
