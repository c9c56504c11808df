from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from segb.serving import admission
from segb.serving.admission import CALM_SECONDS, LEAST_WINDOW, OverloadedError, Window


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(wall=0.0, busy=0.0)
    monkeypatch.setattr(
        admission, "time", SimpleNamespace(monotonic=lambda: now.wall, thread_time=lambda: now.busy)
    )
    return now


def admitted(window, held, count):
    taken = 0
    for _ in range(count):
        with suppress(OverloadedError):
            held.enter_context(window.hold())
            taken += 1
    return taken


def test_waiting_on_a_store_refuses_nobody(clock):
    window = Window(0.03)
    with ExitStack() as held:
        admitted(window, held, 300)
        clock.wall += 5
        assert admitted(window, held, 300) == 300


def test_a_loop_that_falls_behind_takes_few_until_it_is_calm(clock):
    window = Window(0.03)
    with ExitStack() as held:
        admitted(window, held, 300)
        clock.busy += 0.04
        assert admitted(window, held, 1) == 0
    with ExitStack() as held:
        assert admitted(window, held, 300) == LEAST_WINDOW
        clock.wall += 2 * CALM_SECONDS
        assert admitted(window, held, 300) == 300
