"""Real servers for tests. `loadtest.processes` gives the process and its log as well as the address."""

import os
import shutil
import time
from contextlib import contextmanager

import pytest

from loadtest import processes
from loadtest.processes import segb_process

# A busy machine must not turn a model's answer into a fallback.
GENEROUS = {"SEGB_DEADLINE_MS": "30000", "SEGB_BATCH_DEADLINE_MS": "120000"}


def need_redis():
    """CI must run every test, so there a missing server fails."""
    if not shutil.which("redis-server") and not os.environ.get("CI"):
        pytest.skip("redis-server is not installed")


def redis_process(*flags, port=None):
    need_redis()
    return processes.redis_process(*flags, port=port)


@contextmanager
def redis_server(*flags):
    """Yields the URL of a new, empty Redis."""
    with redis_process(*flags) as server:
        yield server.url


@contextmanager
def segb_server(*flags, env=None):
    """Yields the base URL of a ready `segb serve`, with an empty history unless the flags name one."""
    with segb_process(*map(str, flags), env=GENEROUS | (env or {})) as server:
        yield server.url


def wait_until(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
