"""A dataset in memory, and its split for validation."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segb.errors import SegbError
from segb_training.market.periods import Periods

VALIDATION_SHARE = 0.15


@dataclass(frozen=True)
class Dataset:
    groups: tuple[Periods, ...]  # one for each length of period

    def __len__(self) -> int:
        return sum(len(group) for group in self.groups)

    @property
    def has_landscapes(self) -> bool:
        return self.groups[0].landscapes is not None

    @property
    def period_ids(self) -> list[str]:
        return _sorted_naturally(np.concatenate([group.period_ids for group in self.groups]))

    def where(self, keep: Callable[[Periods], NDArray[np.bool_]]) -> "Dataset":
        kept = (group.take(np.flatnonzero(keep(group))) for group in self.groups)
        return Dataset(tuple(group for group in kept if len(group)))

    def map(self, change: Callable[[Periods], Periods]) -> "Dataset":
        return Dataset(tuple(change(group) for group in self.groups))

    def split(self) -> tuple["Dataset", "Dataset"]:
        """Training and validation. The latest periods validate or, of a single period, the last campaigns."""
        column = "period_ids" if len(self.period_ids) > 1 else "campaign_ids"
        ids = _sorted_naturally(np.concatenate([getattr(group, column) for group in self.groups]))
        if len(ids) < 2:
            raise SegbError("Training needs two periods or two campaigns at least, to validate on one.")
        held = ids[-max(1, round(VALIDATION_SHARE * len(ids))) :]
        return (
            self.where(lambda group: ~np.isin(getattr(group, column), held)),
            self.where(lambda group: np.isin(getattr(group, column), held)),
        )

    def fingerprint(self) -> str:
        """A hash of the content, whatever the order of rows and files."""
        digest = hashlib.sha256()
        for group in self.groups:
            digest.update("\0".join([*group.campaign_ids, *group.period_ids]).encode())
            digest.update(np.nan_to_num(group.table, nan=-1.0).tobytes())
            if group.landscapes:
                digest.update(group.landscapes.log_grid.tobytes() + group.landscapes.outcomes.tobytes())
        return digest.hexdigest()


def _sorted_naturally(ids: NDArray[np.str_]) -> list[str]:
    """Distinct ids, with 9 before 27."""

    def parts(name: str) -> list[str | int]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]

    return sorted(np.unique(ids).tolist(), key=parts)
