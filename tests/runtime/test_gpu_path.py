"""Padding, checks and the choice of device, rehearsed on the CPU."""

import logging
import time
import weakref

import numpy as np
import pytest

from segb.errors import SegbError
from segb.runtime import loading
from segb.runtime.batch_sizes import take_rows
from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.device import Device, Runtime
from segb.runtime.gpu import BATCH_SIZES
from segb.runtime.loading import load_model
from segb.runtime.onnx_backend import CPU, onnx_model
from segb.runtime.parity import multiplier_gap, sample_inputs
from tests.api.service import Campaign, service, verdict
from tests.released import V1
from tests.runtime.rehearsal import Rehearsal
from tests.servers import wait_until

BUNDLE = read_bundle(STARTER)
INPUTS = sample_inputs(BUNDLE.manifest, 600)


@pytest.fixture(autouse=True)
def set_fault(monkeypatch):
    monkeypatch.setattr(loading, "missing_gpu", lambda: None)
    monkeypatch.setitem(loading.BACKENDS, Runtime.ONNX, "tests.runtime.rehearsal:Rehearsal")
    return lambda fault: monkeypatch.setattr(Rehearsal, "fault", fault)


def on(device, bundle=BUNDLE):
    return load_model(bundle, Runtime.ONNX, device)


def test_a_batch_goes_to_the_smallest_graphs_that_hold_it(set_fault):
    model, expected, used = on(Device.CUDA), onnx_model(BUNDLE).graph(INPUTS), []
    set_fault(lambda size, _: used.append(size))
    sizes = {1: [1], 2: [8], 8: [8], 9: [32], 33: [256], 256: [256], 257: [256, 1], 600: [256] * 3}
    for count, graphs in sizes.items():
        used.clear()
        plan, action = model.graph(take_rows(INPUTS, count))
        assert used == graphs
        assert plan == pytest.approx(expected.plan[:count], abs=1e-5)
        assert action == pytest.approx(expected.action[:count], abs=1e-5)


def test_an_answer_depends_on_no_batch_mate_and_on_no_earlier_batch():
    model, random = on(Device.CUDA), np.random.default_rng(0)
    for count in random.integers(2, 300, 12):
        row = random.integers(count)
        clean = model.graph(take_rows(INPUTS, count))
        kept, spoilt = clean.action.copy(), [values[:count].copy() for values in INPUTS]
        for values in spoilt:
            values[np.arange(count) != row] = random.choice([0, 1e30, np.inf, np.nan])
        plan, action = model.graph(INPUTS._make(spoilt))
        assert (action[row], *plan[row]) == (kept[row], *clean.plan[row])
        assert np.array_equal(clean.action, kept)


def test_a_bundle_of_version_1_takes_the_same_path():
    bundle = read_bundle(V1 / "bundle")
    inputs = sample_inputs(bundle.manifest, 40)
    actions = (on(device, bundle).graph(inputs).action for device in (Device.CUDA, Device.CPU))
    assert multiplier_gap(*actions, 100) < 1e-5


@pytest.mark.parametrize("error", [0.002, np.nan])
@pytest.mark.parametrize("wrong_size", BATCH_SIZES)
def test_a_gpu_that_disagrees_at_any_size_never_bids(set_fault, wrong_size, error, caplog):
    set_fault(lambda size, _: error if size == wrong_size else 0)
    with pytest.raises(SegbError, match=f"{wrong_size} at a time, does not bid as fp32"):
        on(Device.CUDA)
    assert on(Device.AUTO).provider == CPU
    assert "does not bid as fp32" in caplog.text


def test_a_precision_that_strays_gives_way_to_the_next(set_fault, monkeypatch, caplog):
    monkeypatch.setattr(Rehearsal, "gpu_precisions", ("tf32", "fp32"))
    assert on(Device.CUDA).precision == "tf32"
    set_fault(lambda _, precision: 0.002 * (precision == "tf32"))
    assert on(Device.CUDA).precision == "fp32"
    assert "in tf32" in caplog.text


@pytest.mark.parametrize(("slow", "provider"), [("gpu", CPU), ("cpu", "Rehearsal")])
def test_auto_takes_the_faster_device_and_logs_both_times(set_fault, monkeypatch, caplog, slow, provider):
    def slow_cpu(*arguments, **options):
        model = onnx_model(*arguments, **options)
        model.graph = lambda inputs, graph=model.graph: time.sleep(0.02) or graph(inputs)
        return model

    if slow == "gpu":
        set_fault(lambda *_: time.sleep(0.02))
    else:
        monkeypatch.setattr(loading, "onnx_model", slow_cpu)
    with caplog.at_level(logging.INFO):
        assert on(Device.AUTO).provider == provider
    (line,) = caplog.records
    assert getattr(line, f"{slow}_ms") > 20 > min(line.cpu_ms, line.gpu_ms)


def test_after_an_error_the_gpu_bids_again_only_once_it_agrees(set_fault, tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("CUDA error")

    monkeypatch.setattr("segb.serving.device_recovery.GIVE_UP_SECONDS", 0.5)
    with service(tmp_path, on(Device.CUDA)) as client:
        campaign = Campaign(client)
        assert verdict(campaign.bid(0)) == ("model", None, True)
        set_fault(fail)
        assert verdict(campaign.bid(1)) == ("fallback", "model_error", True)
        assert client.get("/readyz").status_code == 503

        set_fault(lambda *_: 0.1)  # it runs again, and is wrong
        wait_until(lambda: client.get("/healthz").status_code == 503)
        assert verdict(campaign.bid(2)) == ("fallback", "model_error", True)
        assert caplog.text.count("Traceback") == 1

        set_fault(lambda *_: None)
        wait_until(lambda: client.get("/healthz").status_code == 200)
        assert client.get("/readyz").status_code == 200
        assert verdict(campaign.bid(3)) == ("model", None, True)


def test_a_gpu_model_that_is_not_chosen_is_freed_at_once():
    model = on(Device.CUDA)
    alive = weakref.ref(model)
    del model
    assert alive() is None


def test_a_gpu_that_hangs_is_named(set_fault, monkeypatch):
    model = on(Device.CUDA)
    monkeypatch.setattr("segb.runtime.gpu.RUN_SECONDS", 0.05)
    set_fault(lambda *_: time.sleep(0.2))
    with pytest.raises(SegbError, match="no answer in"):
        model.infer(INPUTS.states[:1], INPUTS.returns[:1], [0])
    assert model.failed
