"""Every policy of the benchmark, by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from segb_training.benchmark.baselines.online_lp import OnlineLp
from segb_training.benchmark.baselines.tuning import BASELINES, fit_baseline
from segb_training.benchmark.baselines.voting import RADIUS, with_voting
from segb_training.benchmark.markets import MarketData
from segb_training.benchmark.sizes import GROUPS, VOTES, Sizes
from segb_training.benchmark.variants import LAD, OTHER_FORECASTS, PlannerVariant, Variants
from segb_training.market.bidders import controller_bidder, model_bidder
from segb_training.market.replay import Bidder
from segb_training.models.torch_model import TorchModel

Fitted = tuple[Bidder, float]  # and the CPU seconds of all the training behind it
GAS_CANDIDATES = 16
# On AuctionNet, validation levels off or falls at the ends of these ranges.
GAS_RADII = (0.2, 0.4, 0.6, 0.8)
NO_GRPO_RETURN_FACTORS = (1.0, 1.5, 2.0, 3.0)


@dataclass(frozen=True)
class Policies:
    """Of one market and seed. What has been trained before is read from the market's cache."""

    market: MarketData
    sizes: Sizes
    seed: int

    def fit(self, name: str) -> Fitted | None:
        """None for a policy that these logs cannot give."""
        segb = Variants(self.market, self.sizes.segb, self.seed)
        ways: dict[str, Callable[[], Fitted | None]] = {
            **{each: partial(fit_baseline, each, self.market, self.sizes, self.seed) for each in BASELINES},
            "gas": lambda: self._gas(segb),
            "controller": lambda: (controller_bidder, 0.0),
            "online-lp": self._online_lp,
            "segb-logs": partial(_evolved, segb),
            "segb-estimated": lambda: _bidding(fitted) if (fitted := segb.on_estimates()) else None,
            "segb-hindsight": lambda: _bidding(segb.in_hindsight()),
            "no-grpo": lambda: self._without_grpo(segb),
            **{forecast.name: partial(_evolved, segb, forecast) for forecast in OTHER_FORECASTS},
            **{f"group-{size}": partial(_evolved, segb, group=size) for size in GROUPS},
            **{f"own-critics-{count}": partial(self._voting, segb, self.seed, count) for count in VOTES},
            **{
                f"other-critics-{count}": partial(self._voting, segb, self._other_seed, count)
                for count in VOTES
            },
        }
        return ways[name]()

    @property
    def _other_seed(self) -> int:
        return (self.seed + 1) % self.sizes.seeds

    def _gas(self, segb: Variants) -> Fitted:
        """d3rlpy's Decision Transformer, with SEGB's critics. So it gets more training than any other."""
        (bidder, imitating), (critics, criticising) = (
            fit_baseline("dt", self.market, self.sizes, self.seed),
            segb.critics(),
        )
        voting = partial(with_voting, bidder, critics, self.sizes.segb.critic.context, GAS_CANDIDATES)
        radii = [{"radius": radius} for radius in GAS_RADII[: self.sizes.candidates]]
        return voting(**self.market.choose(f"gas-seed-{self.seed}", radii, voting)), imitating + criticising

    def _online_lp(self) -> Fitted:
        lp = OnlineLp(self.market.training)
        candidates = [{"own_history": own, "feedback": gain} for gain in (0, 0.5) for own in (False, True)]
        options = self.market.choose("online-lp", candidates[: self.sizes.candidates], lp.bidder)
        return lp.bidder(**options), 0.0

    def _without_grpo(self, segb: Variants) -> Fitted:
        """At its best target return. GRPO would otherwise get the credit for mending a poor one."""
        model, seconds = segb.imitated()

        def bidder(return_factor: float) -> Bidder:
            return model_bidder(replace(model, target_return=return_factor * model.target_return))

        factors = [{"return_factor": factor} for factor in NO_GRPO_RETURN_FACTORS[: self.sizes.candidates]]
        return bidder(**self.market.choose(f"no-grpo-seed-{self.seed}", factors, bidder)), seconds

    def _voting(self, segb: Variants, critics_seed: int, candidates: int) -> Fitted:
        bidder, seconds = _evolved(segb)
        critics, criticising = Variants(self.market, self.sizes.segb, critics_seed).critics()
        voting = with_voting(bidder, critics, self.sizes.segb.critic.context, candidates, RADIUS)
        return voting, seconds + criticising * (critics_seed != self.seed)


def _evolved(segb: Variants, forecast: PlannerVariant = LAD, group: int | None = None) -> Fitted:
    return _bidding(segb.evolved(forecast, group))


def _bidding(fitted: tuple[TorchModel, float]) -> Fitted:
    return model_bidder(fitted[0]), fitted[1]
