"""Data that is made a part at a time, so that only one part is ever in memory."""

from collections.abc import Callable
from typing import Generic, TypeVar

Part = TypeVar("Part")
Other = TypeVar("Other")


class Stream(Generic[Part]):
    """Indices wrap around. The latest part is kept, so a stream of one part makes it once."""

    def __init__(self, parts: int, make: Callable[[int], Part]) -> None:
        self.parts, self._make = parts, make
        self._kept: dict[int, Part] = {}

    @staticmethod
    def of(whole: Other) -> "Stream[Other]":
        return Stream(1, lambda _: whole)

    def __getitem__(self, index: int) -> Part:
        index %= self.parts
        if index not in self._kept:
            self._kept.clear()
            self._kept[index] = self._make(index)
        return self._kept[index]

    def map(self, change: Callable[[Part], Other]) -> "Stream[Other]":
        return Stream(self.parts, lambda index: change(self[index]))
