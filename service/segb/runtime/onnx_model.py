"""A bundle's planner and policy, run by ONNX Runtime."""

from collections.abc import Sequence

import numpy as np

from segb.bidding.features import PLANNED, Singles
from segb.errors import SegbError
from segb.runtime.bundle import PLANNER, POLICY, Bundle
from segb.runtime.device import Device, open_sessions

__all__ = ["Device", "OnnxModel", "planner_noise"]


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
        graphs = [bundle.files[PLANNER], bundle.files[POLICY]]
        try:
            self._planner, self._policy = open_sessions(graphs, device, threads)
        except SegbError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise SegbError(f"ONNX Runtime cannot load the bundle {self.version}: {error}") from error
        self.provider: str = self._policy.get_providers()[0]

    def plan(self, states: Singles, seeds: Sequence[int]) -> Singles:
        noise = planner_noise(seeds, self._diffusion_steps)
        plan: Singles = self._planner.run(None, {"states": states, "noise": noise})[0]
        return plan

    def act(self, states: Singles, returns: Singles, plan: Singles) -> Singles:
        action: Singles = self._policy.run(None, {"states": states, "returns": returns, "plan": plan})[0]
        return action
