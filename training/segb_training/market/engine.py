"""What an ad engine tells the bidder, and the ways in which real ones fall short."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from segb.bidding.records import FORECAST, TOTALS, Field, Flags, Floats
from segb_training.data.periods import Periods

OPTIONAL = (FORECAST, slice(Field.BID_SUM, Field.BID_SUM + 1), slice(Field.PRICE_SUM, Field.PRICE_SUM + 1))


@dataclass(frozen=True)
class Engine:
    asks: Flags  # [periods, steps]: False where the request is lost, or the campaign has not started
    omits: Flags  # [periods, Field]: optional fields that are never sent
    forecast_error: Floats  # [periods, steps, 2]: factors on the true volume and mean pvalue
    opening_multiplier: Floats  # [periods]: what is bid before the first answer
    true_rate: Floats  # [periods]: real conversions for each expected one
    conversion_delay: int = 0  # steps until a conversion is reported
    conversion_seed: int = 0
    sent: Floats | None = None  # as in Periods

    @classmethod
    def reliable(cls, periods: Periods) -> Self:
        """Asks at every step, with the true traffic as its forecast. Its pvalues are right, so it
        does not ask for them to be recalibrated."""
        count = len(periods)
        omits = np.zeros((count, len(Field)), dtype=bool)
        omits[:, [Field.CONVERSIONS, Field.MATURED_EXPECTED_CONVERSIONS]] = True
        asks = np.ones((count, periods.steps), dtype=bool)
        return cls(asks, omits, np.ones((*asks.shape, 2)), np.zeros(count), np.ones(count))

    @classmethod
    def as_logged(cls, periods: Periods) -> Self:
        """Sends the very requests that the log has. Where it has none, it is reliable."""
        engine = cls.reliable(periods)
        if periods.sent is None:
            return engine
        asked = ~np.isnan(periods.sent[..., Field.COST])
        return replace(engine, asks=asked | ~asked.any(axis=1, keepdims=True), sent=periods.sent)

    @classmethod
    def unreliable(cls, periods: Periods, rng: np.random.Generator, fault_rate: float = 1.0) -> Self:
        """For training: some periods start late, lose steps, omit fields or send poor forecasts."""
        engine = cls.reliable(periods)
        count, steps = engine.asks.shape

        def some(share: float) -> Flags:
            return rng.random((count, 1)) < share * fault_rate

        start = some(0.08) * rng.integers(0, steps * 3 // 4 + 1, (count, 1))
        lost = rng.random((count, steps)) < some(0.15) * rng.uniform(0, 0.4, (count, 1))
        bare = some(0.1)
        for fields in OPTIONAL:
            engine.omits[:, fields] = bare | some(0.1)
        deviation = (some(0.25) * rng.uniform(0, 0.3, (count, 1)))[..., None]
        error = deviation * (rng.normal(size=(count, steps, 2)) + 0.5 * rng.normal(size=(count, 1, 2)))
        return replace(engine, asks=(np.arange(steps) >= start) & ~lost, forecast_error=np.exp(error))

    def request(self, periods: Periods, outcomes: Floats, step: int) -> Floats:
        """The request at `step`, where `outcomes` holds the totals of each step before it."""
        coming = periods.table[:, step]
        request = coming.copy()
        request[:, TOTALS] = outcomes[:, :step, TOTALS].sum(axis=1)
        reported = outcomes[:, : max(step - self.conversion_delay, 0)]
        request[:, Field.CONVERSIONS] = reported[..., Field.CONVERSIONS].sum(axis=1)
        request[:, Field.MATURED_EXPECTED_CONVERSIONS] = reported[..., Field.EXPECTED_CONVERSIONS].sum(axis=1)
        volume = coming[:, Field.OPPORTUNITIES]
        traffic = np.column_stack([volume, coming[:, Field.PVALUE_SUM] / np.where(volume > 0, volume, 1)])
        request[:, FORECAST] = traffic * self.forecast_error[:, step]
        request[:, Field.MULTIPLIER] = np.nan
        request[self.omits] = np.nan
        if self.sent is not None:
            sent = self.sent[:, step]
            asked = ~np.isnan(sent[:, Field.COST])
            with_forecast = asked | ~np.isnan(sent[:, FORECAST]).any(axis=1)
            request[asked, TOTALS], request[with_forecast, FORECAST] = (
                sent[asked, TOTALS],
                sent[with_forecast, FORECAST],
            )
        return request

    def conversions(self, expected: Floats, step: int) -> Floats:
        """A step's real conversions. They are drawn only for an engine that reports them."""
        rate = np.where(self.omits[:, Field.CONVERSIONS], 0.0, expected * self.true_rate)
        return np.random.default_rng([self.conversion_seed, step]).poisson(rate).astype(np.float64)


def remember(histories: Floats, request: Floats, step: int, asks: Flags) -> None:
    """Add a step's requests to fixed-width histories, where a repeated record stands for a missing one."""
    started = asks[:, :step].any(axis=1)
    histories[~started, : step + 1] = request[~started, None]
    histories[started, step] = np.where(asks[:, step, None], request, histories[:, step - 1])[started]
