import json

import numpy as np
import pytest
from pydantic_core import to_json

from segb.bidding.features import FEATURES, PLANNED
from segb.errors import SegbError
from segb.runtime.bundle import GRAPH, MANIFEST, STARTER, checksum, read_bundle
from segb.runtime.device import Device, Runtime, missing_gpu
from segb.runtime.loading import load_model
from segb.runtime.model import planner_noise
from segb.runtime.onnx_backend import CPU, CUDA
from tests.runtime.bundles import CONTEXT, DIFFUSION_STEPS, graph, write_bundle


@pytest.fixture
def folder(tmp_path):
    return write_bundle(tmp_path)


def test_noise_depends_on_a_campaigns_own_seed_alone():
    together = planner_noise([1, 2**64 - 1], 5, 11)
    assert np.array_equal(together[1], planner_noise([2**64 - 1], 5, 11)[0])
    assert not np.array_equal(together[0], together[1])


def test_the_planner_gets_the_seeds_noise_and_the_policy_gets_the_plan(folder):
    model = load_model(read_bundle(folder))
    states = np.zeros((2, CONTEXT, len(FEATURES)), np.float32)
    plan, action = model.infer(states, np.zeros((2, CONTEXT), np.float32), [7, 8])
    assert plan == pytest.approx(planner_noise([7, 8], DIFFUSION_STEPS, len(PLANNED)).mean(axis=1), abs=1e-6)
    assert action == pytest.approx(plan.mean(axis=1), abs=1e-6)
    assert model.provider == CPU


def test_auto_is_quiet_without_a_gpu(folder, capfd, caplog, monkeypatch):
    monkeypatch.setattr("segb.runtime.loading.missing_gpu", lambda: "no NVIDIA driver is installed.")
    model = load_model(read_bundle(folder), device=Device.AUTO)
    assert (model.provider, *capfd.readouterr(), caplog.text) == (CPU, "", "", "")


@pytest.mark.parametrize("runtime", Runtime)
@pytest.mark.parametrize("driver_check", [missing_gpu, lambda: None], ids=["as it is", "passed"])
def test_cuda_runs_on_cuda_or_says_why_not(runtime, driver_check, monkeypatch):
    monkeypatch.setattr("segb.runtime.loading.missing_gpu", driver_check)
    try:
        provider = load_model(read_bundle(STARTER), runtime, Device.CUDA).provider
    except SegbError as error:
        assert "NVIDIA driver" in str(error) or "CUDA" in str(error)
    else:
        assert provider in (CUDA, "TorchCUDA")


@pytest.mark.parametrize("name", [GRAPH, MANIFEST])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"{")])
def test_a_damaged_file_is_named(folder, name, damage):
    damage(folder / name)
    with pytest.raises(SegbError, match=name):
        load_model(read_bundle(folder))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not a graph", "cannot load"),
        (graph("Div"), "not finite"),
        (graph(returns="rewards"), "does not run"),
    ],
    ids=["garbage", "infinite", "other inputs"],
)
def test_a_bundle_with_right_checksums_must_also_work(tmp_path, content, message):
    with pytest.raises(SegbError, match=message):
        load_model(read_bundle(write_bundle(tmp_path, content)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"context": 200_000}, "context: Input should be less than or equal to 48"),
        ({"diffusion_steps": 10**9}, "diffusion_steps"),
        ({"features": ("time_left", "moon")}, "reads the feature 'moon'"),
        ({"planned": ()}, "planned"),
        ({"format_version": 3}, "format version 3.*Upgrade segb"),
        ({"validation": {"notes": "x" * 2**20}}, "too large"),
    ],
)
def test_a_manifest_beyond_the_limits_is_refused_before_anything_runs(folder, change, message):
    stored = json.loads((folder / MANIFEST).read_text()) | change
    del stored["checksum"]
    (folder / MANIFEST).write_bytes(to_json(stored | {"checksum": checksum(to_json(stored))}))
    with pytest.raises(SegbError, match=message):
        read_bundle(folder)


def test_an_edited_manifest_fails_its_checksum(folder):
    (folder / MANIFEST).write_text(
        (folder / MANIFEST).read_text().replace('"target_return": 1.0', '"target_return": 9.0')
    )
    with pytest.raises(SegbError, match="does not match its checksum"):
        read_bundle(folder)
