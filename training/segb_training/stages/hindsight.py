"""Beyond the paper: where landscapes show what every multiplier would have won, learn from the best one."""

from copy import deepcopy

from torch import Tensor, nn

from segb_training.data.stream import Stream
from segb_training.models.policy import Policy
from segb_training.settings import Schedule
from segb_training.stages.episodes import Episodes, masked_mean
from segb_training.stages.trainer import Trainer

HUBER_WIDTH = 0.2  # where nothing is at stake the best multiplier is arbitrary, and should not pull hard


def imitate_hindsight(
    trainer: Trainer,
    stage: str,
    schedule: Schedule,
    start: Policy,
    train: Stream[Episodes],
    target_return: float,
) -> Policy:
    policy = deepcopy(start)

    def loss(update: int) -> Tensor:
        batch = trainer.windows(train, schedule, update, policy.context)
        # The return follows the serving rule. The one that was reached would leak the future.
        actions = policy.act_each(batch.states, batch.returns_to_go(target_return), batch.plans)
        errors = nn.functional.smooth_l1_loss(actions, batch.actions, reduction="none", beta=HUBER_WIDTH)
        return masked_mean(errors, batch.decided)

    trainer.fit(stage, policy, schedule, loss)
    return policy
