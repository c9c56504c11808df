"""A bundle's planner and policy, run by ONNX Runtime."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import onnxruntime

from segb.bidding.features import PLANNED, Singles
from segb.errors import SegbError
from segb.runtime.bundle import PLANNER, POLICY, Bundle

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


def planner_noise(seeds: Sequence[int], diffusion_steps: int) -> Singles:
    """[campaigns, diffusion steps, PLANNED]. Each campaign's noise comes from its own seed alone."""
    shape = (diffusion_steps, len(PLANNED))
    return np.stack([np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in seeds])


class OnnxModel:
    def __init__(self, bundle: Bundle, device: Device = Device.CPU, threads: int = 1) -> None:
        self.version = bundle.manifest.model_version
        self.context = bundle.manifest.context
        self.target_return = bundle.manifest.target_return
        self._diffusion_steps = bundle.manifest.diffusion_steps
        self._planner = _session(bundle.files[PLANNER], device, threads)
        self._policy = _session(bundle.files[POLICY], device, threads)
        self.provider: str = self._policy.get_providers()[0]

    def plan(self, states: Singles, seeds: Sequence[int]) -> Singles:
        noise = planner_noise(seeds, self._diffusion_steps)
        plan: Singles = self._planner.run(None, {"states": states, "noise": noise})[0]
        return plan

    def act(self, states: Singles, returns: Singles, plan: Singles) -> Singles:
        action: Singles = self._policy.run(None, {"states": states, "returns": returns, "plan": plan})[0]
        return action


def _session(graph: bytes, device: Device, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    use_cuda = device != Device.CPU and CUDA in onnxruntime.get_available_providers()
    session = onnxruntime.InferenceSession(graph, options, providers=[CUDA, CPU] if use_cuda else [CPU])
    if device == Device.CUDA and CUDA not in session.get_providers():
        raise SegbError("--device cuda: the CUDA provider did not load. Install the `gpu` extra.")
    return session
