import os

import pytest

from segb.runtime import threads
from segb.runtime.bundle import GRAPH, STARTER, Bundle, read_bundle


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_cores_are_limited_by_affinity_and_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads.usable_cores(tmp_path) == cores


def test_only_a_large_model_gets_its_workers_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 4)
    starter = read_bundle(STARTER)
    large = Bundle(starter.manifest, {GRAPH: bytes(180_000_000)})
    assert [threads.default_threads(large, workers) for workers in (1, 2, 8)] == [4, 2, 1]
    assert threads.default_threads(starter, 1) == 1
