"""Stage 2: the Decision Transformer imitates the logs (Eq. 10)."""

from torch import Tensor

from segb.errors import SegbError
from segb_training.data.stream import Stream
from segb_training.models.policy import Policy
from segb_training.settings import PolicySettings
from segb_training.stages.episodes import Episodes, masked_mean
from segb_training.stages.trainer import Trainer


def new_policy(trainer: Trainer, settings: PolicySettings, train: Episodes) -> Policy:
    trainer.reseed("policy")
    policy = Policy(settings)
    policy.standardise.fit(train.states[train.acted])
    policy.changes.fit(train.states[train.acted], train.following[train.acted])
    return policy.to(trainer.device)


def train_policy(
    trainer: Trainer, settings: PolicySettings, train: Stream[Episodes], valid: Episodes
) -> Policy:
    policy = new_policy(trainer, settings, train[0])

    def loss(batch: Episodes) -> Tensor:
        actions = policy.act_each(batch.states, batch.returns.clamp(min=0), batch.plans)
        return masked_mean((actions - batch.actions).square(), batch.decided & batch.finished)

    trainer.fit(
        "policy",
        policy,
        settings,
        lambda update: loss(trainer.windows(train, settings, update, settings.context)),
        lambda: loss(valid.windows(16 * settings.batch, settings.context, trainer.device)),
    )
    return policy


def choose_target_return(episodes: Episodes, quantile: float) -> float:
    """A return that good logged periods reached. Asked for more than the logs hold, the policy collapses."""
    returns = episodes.returns[episodes.finished[:, 0] & episodes.acted.any(dim=1), 0]
    if not len(returns):
        raise SegbError(
            "Every logged period stops well before its last step, so no return is known. If periods are "
            "shorter than the dataset's `steps`, give their length to `segb prepare --steps`."
        )
    return float(returns.quantile(quantile))
