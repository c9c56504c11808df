"""Training settings, and the two presets."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from segb.errors import SegbError
from segb.runtime.bundle import MAX_DIFFUSION_STEPS

Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Schedule(Section):
    updates: NonNegativeInt
    batch: PositiveInt = 64  # windows of `context` ticks
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01


class Network(Schedule):
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    width: PositiveInt = 64
    context: Annotated[int, Field(ge=1, le=48)] = 8
    dropout: Share = 0.0

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self


class PlannerSettings(Network):
    outlook: bool = False  # it is conditioned on the memory, and also predicts the rest of the period
    denoiser_width: PositiveInt = 64
    diffusion_steps: Annotated[int, Field(ge=1, le=MAX_DIFFUSION_STEPS)] = 38
    # The paper's linear schedule ends far from the pure noise that sampling starts with.
    noise_schedule: Literal["cosine", "linear"] = "cosine"
    guidance: NonNegativeFloat = 1.0
    condition_dropout: Share = 0.2
    temperature: NonNegativeFloat = 0.3  # scales the sampling noise: one plan should be a likely one


class PolicySettings(Network):
    outlook: bool = False  # it reads that part of the plan too
    residual: bool = False  # it corrects the controller's multiplier
    target_quantile: Share = 0.8  # of the logged returns; see docs/training.md


class CriticSettings(Network):
    expectile: Share = 0.8
    discount: Share = 0.99
    target_rate: Share = 0.1
    ensemble: PositiveInt = 3  # critics trained apart; their mean is less noisy than any one
    trace: Share = 0.7  # 0 is the one-step target of the paper


class GrpoSettings(Schedule):
    group: Annotated[int, Field(ge=2)] = 4
    deviation: PositiveFloat = 0.07  # of the Gaussian on log(multiplier / target)
    clip: PositiveFloat = 0.1
    kl_weight: NonNegativeFloat = 0.005
    old_policy_updates: PositiveInt = 8  # how long samples come from the same old policy


class ReplayGrpoSettings(GrpoSettings):
    group: Annotated[int, Field(ge=2, multiple_of=2)] = 2
    batch: PositiveInt = 1024  # decisions
    deviation: PositiveFloat = 0.05
    clip: PositiveFloat = 0.2
    kl_weight: NonNegativeFloat = 0.003
    old_policy_updates: PositiveInt = 12
    periods: PositiveInt = 256  # that each old policy plays, `group` times each
    trace: Share = 0.9  # how much of the blame for a later step an action takes, for each step between


class HindsightSettings(Section):
    rounds: PositiveInt = 3
    # Scales how often play meets lost steps, poor forecasts and the like. At 1, most periods have a fault,
    # which suits a model for unknown engines and costs about 0.005 of oracle on sound ones.
    fault_rate: Share = 0.35
    rehearsal: Share = 0.25  # of the periods played, that come from new simulated markets
    episodes: PositiveInt = 4096  # played in each round
    planner: Schedule = Schedule(updates=700, batch=128, learning_rate=2e-3)  # in each round, as is the next
    policy: Schedule = Schedule(updates=1500, batch=256, learning_rate=2e-3)
    grpo: ReplayGrpoSettings = ReplayGrpoSettings(updates=720, learning_rate=3e-4)


class Settings(Section):
    seed: NonNegativeInt = 0
    episodes: PositiveInt = (
        16_000  # fewer logged periods than this are repeated under other budgets and targets
    )
    # A state sums up its own past, so two of them validate as well as eight, in less time.
    planner: PlannerSettings = PlannerSettings(
        updates=3000, batch=128, context=2, layers=1, learning_rate=2e-3, outlook=True
    )
    policy: PolicySettings = PolicySettings(updates=2500, batch=128, context=2, outlook=True, residual=True)
    critic: CriticSettings = CriticSettings(updates=2500, layers=1, learning_rate=2e-3)
    grpo: GrpoSettings = GrpoSettings(updates=1500, batch=128)
    hindsight: HindsightSettings = HindsightSettings()

    @model_validator(mode="after")
    def _the_policy_reads_what_is_planned(self) -> Self:
        if self.policy.outlook and not self.planner.outlook:
            raise ValueError("policy.outlook needs planner.outlook")
        return self

    def changed(self, assignments: Sequence[str]) -> "Settings":
        """A copy with each `section.name=value` applied."""
        values = self.model_dump()
        for assignment in assignments:
            key, _, value = assignment.partition("=")
            *sections, name = key.strip().split(".")
            into: Any = values
            for section in sections:
                into = into.get(section)
                if not isinstance(into, dict):
                    raise SegbError(f"--set {assignment}: there is no section {section}.")
            into[name] = value.strip()
        try:
            return Settings.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise SegbError(f"--set {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error


_PAPER_TRANSFORMER = {"layers": 6, "heads": 8, "width": 512, "context": 28, "dropout": 0.1}
_PAPER_SCHEDULE = {"updates": 100_000, "batch": 256, "learning_rate": 3e-5}
PRESETS = {
    "small": Settings(),
    # Table 5. The paper gives no number of updates.
    "paper": Settings.model_validate(
        {
            "planner": _PAPER_SCHEDULE
            | {"layers": 8, "heads": 16, "width": 512, "context": 48, "learning_rate": 1e-5}
            | {"denoiser_width": 256, "guidance": 0.2, "outlook": True},
            "policy": _PAPER_TRANSFORMER | _PAPER_SCHEDULE | {"outlook": True, "residual": True},
            "critic": _PAPER_TRANSFORMER | _PAPER_SCHEDULE | {"ensemble": 1},
            "grpo": _PAPER_SCHEDULE | {"updates": 10_000, "deviation": 0.15, "kl_weight": 0.1},
            "hindsight": {
                "rounds": 4,
                "episodes": 16_384,
                "planner": {"updates": 5000, "batch": 256, "learning_rate": 1e-4},
                "policy": {"updates": 10_000, "batch": 256, "learning_rate": 1e-4},
                "grpo": {"updates": 5000, "learning_rate": 1e-5},
            },
        }
    ),
}
# A longer window costs more, so such a network takes more updates of fewer windows.
_FOR_LONG_WINDOWS = [
    *(f"{stage}.batch=64" for stage in ("grpo", "hindsight.planner", "hindsight.policy")),
    *("hindsight.rounds=4", "hindsight.planner.updates=1000", "hindsight.policy.updates=2000"),
    *("hindsight.grpo.updates=1200", "hindsight.grpo.learning_rate=2e-4"),
]


def networks_of(trained: Mapping[str, Any]) -> Settings:
    """The small preset with a bundle's own networks. A setting that the bundle lacks gets its class's
    default, which is how networks were before it. One that segb no longer has is dropped."""
    values = PRESETS["small"].model_dump()
    for section in ("planner", "policy"):
        stored = {name: value for name, value in trained.get(section, {}).items() if name in values[section]}
        values[section] = {"updates": 0} | stored
    return Settings.model_validate(values)


def fine_tuning(trained: Mapping[str, Any]) -> Settings:
    """A bundle's own networks, with the small preset's schedules made gentler."""
    settings = networks_of(trained)
    rates = (f"hindsight.{stage}.learning_rate=5e-4" for stage in ("planner", "policy"))
    if settings.policy.context > PRESETS["small"].policy.context:
        settings = settings.changed(_FOR_LONG_WINDOWS)
    return settings.changed([*rates, "grpo.learning_rate=1e-4", "grpo.kl_weight=0.25"])
