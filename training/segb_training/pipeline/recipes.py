"""The two ways to a model: the paper's from logs alone, and hindsight where there are landscapes."""

from dataclasses import dataclass, field, replace
from functools import partial

from segb_training.data.dataset import Dataset
from segb_training.data.stream import Stream
from segb_training.evaluation.evaluate import mean_share_of_oracle
from segb_training.market.bidders import controller_bidder, model_bidder
from segb_training.models.critic import Ensemble
from segb_training.models.planner import Planner
from segb_training.models.torch_model import TorchModel
from segb_training.settings import Settings
from segb_training.stages.episodes import Episodes, logged_episodes, with_logged_memory
from segb_training.stages.grpo import evolve_policy, known_actions
from segb_training.stages.hindsight import imitate_hindsight
from segb_training.stages.imitation import choose_target_return, new_policy, train_policy
from segb_training.stages.iql import train_critics
from segb_training.stages.planning import new_planner, train_planner, with_plans
from segb_training.stages.replay_grpo import evolve_by_replay
from segb_training.stages.rollouts import labelled_rollouts
from segb_training.stages.trainer import Trainer


@dataclass
class Judge:
    """Keeps a stage's model only if it replays no worse than the one before. Without landscapes, logged
    or estimated, there is nothing to judge by, and the later model stands."""

    trainer: Trainer
    held_out: Dataset
    shares: dict[str, float] = field(default_factory=dict)  # of the oracle, by stage
    models: dict[str, TorchModel] = field(default_factory=dict)
    kept: str = ""

    def choose(self, stage: str, model: TorchModel, before: TorchModel | None = None) -> TorchModel:
        self.models[stage] = model
        if self.held_out.has_landscapes:
            self.shares[stage] = self.trainer.team.broadcast(
                mean_share_of_oracle(self.held_out, model_bidder(model))
            )
            self.trainer.plot("validation/share_of_oracle", self.shares[stage], len(self.shares))
            worse = before is not None and self.shares[stage] < self.shares[self.kept]
            print(f"{stage}: {self.shares[stage]:.4f} of oracle{', so it is dropped' * worse}", flush=True)
            if before and worse:
                return before
        self.kept = stage
        return model


@dataclass(frozen=True)
class LogStages:
    """The stages of Algorithm 1, on one dataset."""

    trainer: Trainer
    settings: Settings
    logged: Stream[
        Episodes
    ]  # a logged bid is worth imitating only under the budget and target it was made for
    varied: Stream[Episodes]
    valid: Stream[Episodes]

    @classmethod
    def of(
        cls, trainer: Trainer, settings: Settings, logs: Stream[Dataset], held_out: Dataset
    ) -> "LogStages":
        count, seed = settings.episodes, trainer.own_seed
        logs = logs.map(with_logged_memory)
        logged = logs.map(lambda part: logged_episodes(part, count // 4, seed))
        varied = logs.map(lambda part: logged_episodes(part, count, seed, relabel=True))
        return cls(
            trainer,
            settings,
            logged,
            varied,
            Stream.of(held_out).map(with_logged_memory).map(logged_episodes),
        )

    def fit_planner(self, start: Planner | None = None) -> Planner:
        settings = self.settings.planner
        start = start or new_planner(self.trainer, settings, self.varied[0])
        return train_planner(self.trainer, "planner", settings, start, self.logged, self.valid[0])

    def imitate(self, planner: Planner) -> TorchModel:
        trainer, settings = self.trainer, self.settings.policy
        logged = self.logged.map(partial(with_plans, trainer, planner))
        target_return = trainer.team.broadcast(choose_target_return(logged[0], settings.target_quantile))
        policy = train_policy(trainer, settings, logged, with_plans(trainer, planner, self.valid[0]))
        return TorchModel(planner, policy, target_return)

    def fit_critics(self) -> Ensemble:
        return train_critics(self.trainer, self.settings.critic, self.varied)

    def evolve(self, start: TorchModel, critics: Ensemble) -> TorchModel:
        policy = evolve_policy(
            self.trainer,
            self.settings.grpo,
            start.policy,
            lambda batch, actions: critics.action_values(batch.states, actions).mean(dim=0),
            self.varied.map(partial(with_plans, self.trainer, start.planner)),
            start.target_return,
            known_actions(self.varied[0]),
        )
        return replace(start, policy=policy)


def learn_from_logs(
    trainer: Trainer, settings: Settings, logs: Stream[Dataset], judge: Judge, start: TorchModel | None
) -> TorchModel:
    """Algorithm 1. A model to `start` from stands in for the supervised stages, which would pull it
    back to the logged bidders."""
    stages = LogStages.of(trainer, settings, logs, judge.held_out)
    start = start or judge.choose("policy", stages.imitate(stages.fit_planner()))
    return judge.choose("grpo", stages.evolve(start, stages.fit_critics()), start)


def learn_in_hindsight(
    trainer: Trainer, settings: Settings, training: Stream[Dataset], judge: Judge, start: TorchModel | None
) -> TorchModel:
    """Rounds of play, labelling and imitation, then GRPO."""
    hindsight, model, rounds = settings.hindsight, start, list[Episodes]()
    for number in range(1, hindsight.rounds + 1):
        stage = f"hindsight-{number}"
        bidder = model_bidder(model) if model else controller_bidder
        count = trainer.team.share_of(hindsight.episodes)
        rounds.append(
            labelled_rollouts(training[number - 1], bidder, count, hindsight, trainer.random(number))
        )
        if model:
            planner, policy, target_return = model.planner, model.policy, model.target_return
        else:
            planner = new_planner(trainer, settings.planner, rounds[0])
            policy = new_policy(trainer, settings.policy, rounds[0])
            target_return = trainer.team.broadcast(
                choose_target_return(rounds[0], settings.policy.target_quantile)
            )
        # The planner forecasts the latest play, since that is the nearest to what will be served.
        planner = train_planner(
            trainer, f"{stage}-planner", hindsight.planner, planner, Stream.of(rounds[-1])
        )
        episodes = Stream.of(with_plans(trainer, planner, Episodes.join(rounds)))
        policy = imitate_hindsight(trainer, stage, hindsight.policy, policy, episodes, target_return)
        model = judge.choose(stage, TorchModel(planner, policy, target_return), model)

    assert model
    evolved = evolve_by_replay(trainer, hindsight, model, training)
    return judge.choose("replay-grpo", evolved, model)
