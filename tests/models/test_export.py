import numpy as np
import onnx
import pytest
import torch

from segb.bidding.features import OUTLOOK, PLANNED, observe
from segb.errors import SegbError
from segb.runtime.bundle import GRAPH, INT8_GRAPH, STARTER, read_bundle
from segb.runtime.device import Device, Runtime
from segb.runtime.device_check import check_device
from segb.runtime.loading import load_model
from segb.runtime.onnx_backend import onnx_model
from segb.runtime.sample_histories import sample_histories
from segb_training.export import bundle as export
from segb_training.export.quantise import quantise
from segb_training.models.plan_and_act import FoldedPlanner
from segb_training.models.planner import Planner
from segb_training.models.policy import Policy
from segb_training.models.torch_model import TorchModel
from segb_training.settings import Settings
from tests.runtime.test_operators import operators_off_the_gpu

WIDE = Settings().changed(
    [
        "planner.width=256",
        "planner.diffusion_steps=2",
        "planner.guidance=0.2",
        "policy.width=256",
        "policy.context=8",
    ]
)
STATES = observe(sample_histories(16), 8).states


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return TorchModel(Planner(WIDE.planner), Policy(WIDE.policy), 1.0)


@pytest.fixture(scope="module")
def bundle(model):
    return export.build_bundle(model, "wide", WIDE, "", {}, STATES, {})


def answers(model, states):
    return np.column_stack(model.infer(states, np.ones(states.shape[:2], np.float32), range(len(states))))


@pytest.mark.parametrize("guidance", [0.0, 0.2, 1.0, 1.2])
def test_folding_keeps_the_plan(guidance):
    torch.manual_seed(0)
    planner = Planner(Settings().changed([f"planner.guidance={guidance}"]).planner).eval()
    inputs = torch.as_tensor(STATES), torch.randn(len(STATES), 38, planner.changes.size)
    torch.testing.assert_close(FoldedPlanner(planner)(*inputs), planner(*inputs), rtol=1e-4, atol=1e-4)


def test_a_wide_network_runs_in_int8_close_to_fp32(bundle):
    assert 0 < bundle.manifest.validation["int8_gap"] <= 0.01
    assert len(bundle.files[INT8_GRAPH]) < len(bundle.files[GRAPH]) / 2
    onnx.checker.check_model(bundle.files[INT8_GRAPH])
    assert onnx_model(bundle).precision == "int8"
    assert onnx_model(bundle, full_precision=True).precision == "fp32"


def test_the_manifest_names_the_outlook_that_the_graph_plans(bundle):
    assert bundle.manifest.planned == (*PLANNED, *OUTLOOK)
    assert answers(onnx_model(bundle), STATES).shape[1] == len(bundle.manifest.planned) + 1
    assert bundle.manifest.format_version > 1  # which the first release refuses, and says to upgrade


def test_a_small_network_is_left_alone():
    assert quantise(read_bundle(STARTER).files[GRAPH]) is None


@pytest.mark.parametrize("mate", [0.0, 1e30, np.inf, np.nan])
def test_an_int8_answer_does_not_depend_on_batch_mates(bundle, mate):
    model, states = onnx_model(bundle), STATES[::-1].copy()
    alone = answers(model, states[:1])
    states[1] = mate
    assert np.array_equal(answers(model, states)[:1], alone)


def test_int8_that_strays_is_left_out(model, bundle, monkeypatch, tmp_path):
    export.write_bundle(bundle, tmp_path)
    monkeypatch.setattr(export, "_graph", lambda *_: bundle.files[GRAPH])  # tracing again is slow
    monkeypatch.setattr("segb_training.export.quantise.LARGEST_WEIGHT", 1)
    export.write_bundle(export.build_bundle(model, "wide", WIDE, "", {}, STATES, {}), tmp_path)
    coarse = read_bundle(tmp_path)
    assert coarse.manifest.validation["int8_gap"] > 0.01
    assert onnx_model(coarse).precision == "fp32"
    assert not (tmp_path / INT8_GRAPH).exists()


def test_the_device_check_fails_on_a_mismatch(bundle):
    check_device(bundle, load_model(bundle), 1, 8)
    strayed = onnx_model(bundle, full_precision=True)
    strayed.graph = lambda inputs, graph=strayed.graph: graph(inputs._replace(returns=inputs.returns + 1))
    with pytest.raises(SegbError, match="does not bid as fp32"):
        check_device(bundle, strayed, 1, 8)


def test_cuda_has_every_operator_of_a_new_export(bundle):
    assert operators_off_the_gpu(bundle) == set()


@pytest.mark.gpu
def test_a_wide_network_runs_in_tf32_on_a_gpu(bundle):
    model = load_model(bundle, Runtime.TORCH, Device.CUDA)
    check_device(bundle, model, 1, 64)
    assert model.precision == "tf32"
    assert torch.backends.cuda.matmul.fp32_precision != "tf32"
