"""A bound on the work that a worker holds, and so on every queue behind it."""

from collections.abc import Iterator
from contextlib import contextmanager


class OverloadedError(Exception):
    """There is no room for another request."""


class Admission:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pending = 0

    @contextmanager
    def hold(self, places: int) -> Iterator[None]:
        if self._pending >= self._limit:
            raise OverloadedError
        self._pending += places
        try:
            yield
        finally:
            self._pending -= places
