"""Real servers for tests. `loadtest.processes` gives the process and its log as well as the address."""

import os
import shutil
import time
from contextlib import contextmanager

import httpx
import pytest

from loadtest import processes
from loadtest.processes import segb_process

# A busy machine must not turn a model's answer into a fallback.
GENEROUS = {"SEGB_DEADLINE_MS": "30000", "SEGB_BATCH_DEADLINE_MS": "120000"}


def need(program):
    """CI must run every test, so there a missing program fails."""
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"{program} is not installed")


def redis_process(*flags, program="redis-server", **options):
    need(program)
    return processes.redis_process(*map(str, flags), program=program, **options)


@contextmanager
def redis_server(*flags, **options):
    """Yields the URL of a new, empty Redis."""
    with redis_process(*flags, **options) as server:
        yield server.url


@contextmanager
def segb_server(*flags, env=None):
    """Yields the base URL of a ready `segb serve`, with an empty history unless the flags name one."""
    with segb_process(*map(str, flags), env=GENEROUS | (env or {})) as server:
        yield server.url


def connect(url, **options):
    """Each request gets a new connection, which any worker may take."""
    return httpx.Client(base_url=url, timeout=60, limits=httpx.Limits(max_keepalive_connections=0), **options)


def wait_until(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
