"""A bundle's planner and policy, run by ONNX Runtime."""

from collections.abc import Sequence

import numpy as np

from segb.bidding.features import PLANNED, Singles
from segb.errors import SegbError
from segb.runtime.bundle import INT8_PLANNER, INT8_POLICY, PLANNER, POLICY, Bundle
from segb.runtime.device import CUDA, Device, open_sessions
from segb.runtime.runners import run_apart, run_bound, run_together

__all__ = ["Device", "OnnxModel", "planner_noise"]

# RandomState's stream is frozen, so replicas agree whatever their NumPy.
NOISE = np.random.RandomState(0).standard_normal(2**16).astype(np.float32)


def planner_noise(seeds: Sequence[int], diffusion_steps: int) -> Singles:
    """[campaigns, diffusion steps, PLANNED]. A campaign's seed picks a run of one table, since seeding a
    generator for each would cost as much as the planner does."""
    starts = np.array([seed % len(NOISE) for seed in seeds])
    noise: Singles = NOISE.take(starts[:, None] + np.arange(diffusion_steps * len(PLANNED)), mode="wrap")
    return noise.reshape(len(seeds), diffusion_steps, len(PLANNED))


class OnnxModel:
    """The CPU runs a bundle's int8 graphs where it has them, unless asked for `full_precision`."""

    def __init__(
        self, bundle: Bundle, device: Device = Device.CPU, threads: int = 1, *, full_precision: bool = False
    ) -> None:
        self.version = bundle.manifest.model_version
        self.context = bundle.manifest.context
        self.target_return = bundle.manifest.target_return
        self.feature_ranges = bundle.manifest.feature_ranges
        self._diffusion_steps = bundle.manifest.diffusion_steps
        graphs = [bundle.files[PLANNER], bundle.files[POLICY]]
        int8 = not full_precision and {INT8_PLANNER, INT8_POLICY} <= bundle.files.keys()
        cpu_graphs = [bundle.files[INT8_PLANNER], bundle.files[INT8_POLICY]] if int8 else graphs
        try:
            self._planner, self._policy = open_sessions(graphs, cpu_graphs, device, threads)
        except SegbError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise SegbError(f"ONNX Runtime cannot load the bundle {self.version}: {error}") from error
        self.provider: str = self._policy.get_providers()[0]
        if self.provider == CUDA:
            self.precision, self._run = "fp32", run_bound
        elif int8:
            self.precision, self._run = "int8", run_apart
        else:
            self.precision, self._run = "fp32", run_together

    def plan(self, states: Singles, seeds: Sequence[int]) -> Singles:
        noise = planner_noise(seeds, self._diffusion_steps)
        return self._run(self._planner, {"states": states, "noise": noise})

    def act(self, states: Singles, returns: Singles, plan: Singles) -> Singles:
        return self._run(self._policy, {"states": states, "returns": returns, "plan": plan})
