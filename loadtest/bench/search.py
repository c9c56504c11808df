"""The search for a server's peak rate. It is the same for every server."""

import math
from collections.abc import Callable

STRIDE = 1.25
RESOLUTION = 1.06
LOWEST_RATE, HIGHEST_RATE = 20.0, 50_000.0


def highest_rate(holds: Callable[[float], bool], guess: float) -> float:
    """Stride from the guess until the peak is bracketed, then bisect. 0 if no rate holds."""
    return _narrow(holds, 0.0, guess)


def higher_rate(holds: Callable[[float], bool], record: float) -> float:
    """The peak if it is clearly above `record`, and otherwise 0."""
    rate = record * RESOLUTION
    return _narrow(holds, rate, rate * STRIDE) if holds(rate) else 0.0


def _narrow(holds: Callable[[float], bool], held: float, rate: float) -> float:
    failed = math.inf
    while failed > held * RESOLUTION and LOWEST_RATE <= rate <= HIGHEST_RATE:
        held, failed = (rate, failed) if holds(rate) else (held, rate)
        if not held:
            rate = failed / STRIDE
        else:
            rate = held * STRIDE if failed == math.inf else math.sqrt(held * failed)
    return held
