import numpy as np
import pytest

from segb.bidding.features import FEATURES
from segb.errors import SegbError
from segb.runtime.bundle import MANIFEST, PLANNER, POLICY, read_bundle
from segb.runtime.device import CPU, CUDA, Device, cuda_session, missing_gpu
from segb.runtime.onnx_model import OnnxModel, planner_noise
from segb.runtime.warm_up import warm_model
from tests.runtime.bundles import CONTEXT, DIFFUSION_STEPS, graph, policy, write_bundle


@pytest.fixture
def folder(tmp_path):
    return write_bundle(tmp_path)


def test_noise_depends_on_a_campaigns_own_seed_alone():
    together = planner_noise([1, 2**64 - 1], 5)
    assert np.array_equal(together[1], planner_noise([2**64 - 1], 5)[0])
    assert not np.array_equal(together[0], together[1])


def test_the_planner_gets_the_seeds_noise_and_the_policy_gets_the_plan(folder):
    model = OnnxModel(read_bundle(folder), Device.CPU, 1)
    states = np.zeros((2, CONTEXT, len(FEATURES)), np.float32)
    plan = model.plan(states, [7, 8])
    action = model.act(states, np.zeros((2, CONTEXT), np.float32), plan)
    assert plan == pytest.approx(planner_noise([7, 8], DIFFUSION_STEPS).mean(axis=1), abs=1e-6)
    assert action == pytest.approx(plan.mean(axis=1), abs=1e-6)
    assert model.provider == CPU


def test_auto_is_quiet_without_a_gpu(folder, capfd, caplog):
    model = OnnxModel(read_bundle(folder), Device.AUTO)
    if missing_gpu():
        assert (model.provider, *capfd.readouterr(), caplog.text) == (CPU, "", "", "")
    else:
        assert model.provider == CUDA or "runs on the CPU" in caplog.text


@pytest.mark.parametrize(
    "open_on_cuda",
    [
        lambda bundle: OnnxModel(bundle, Device.CUDA).provider,
        lambda bundle: cuda_session(bundle.files[POLICY], 1).get_providers()[0],  # past the driver check
    ],
)
def test_cuda_runs_on_cuda_or_says_why_not(folder, open_on_cuda):
    try:
        provider = open_on_cuda(read_bundle(folder))
    except SegbError as error:
        assert "NVIDIA driver" in str(error) or "CUDA provider" in str(error)
    else:
        assert provider == CUDA


@pytest.mark.parametrize("name", [PLANNER, POLICY, MANIFEST])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"{")])
def test_a_damaged_file_is_named(folder, name, damage):
    damage(folder / name)
    with pytest.raises(SegbError, match=name):
        warm_model(read_bundle(folder), Device.CPU, 1)


@pytest.mark.parametrize(
    ("policy_graph", "message"),
    [
        (b"not a graph", "cannot load"),
        (graph(policy("Div")), "not finite"),
        (graph(policy("Add").replace("returns", "rewards")), "does not run"),
    ],
    ids=["garbage", "infinite", "other inputs"],
)
def test_a_bundle_with_right_checksums_must_also_work(tmp_path, policy_graph, message):
    with pytest.raises(SegbError, match=message):
        warm_model(read_bundle(write_bundle(tmp_path, policy_graph)), Device.CPU, 1)
