"""How far two runs of a model are apart."""

from dataclasses import dataclass

import numpy as np

from segb.bidding.features import observe, returns_to_go
from segb.bidding.records import Float32Array
from segb.errors import SegbError
from segb.runtime.bundle import Manifest
from segb.runtime.model import Graph, Inputs, Outputs, planner_noise
from segb.runtime.sample_histories import sample_histories

# On the multiplier, as a share of fp32's on the CPU, at the 99th percentile.
ALLOWED_GAP = {"fp32": 0.001, "tf32": 0.001, "int8": 0.01}


@dataclass(frozen=True)
class Reference:
    """Sample inputs, and what ONNX Runtime makes of them on the CPU in fp32."""

    inputs: Inputs
    outputs: Outputs

    def require_agreement(self, graph: Graph, name: str) -> None:
        plan, action = graph(self.inputs)
        gap = multiplier_gap(action, self.outputs.action) if np.isfinite(plan).all() else np.nan
        if not gap <= ALLOWED_GAP["fp32"]:
            raise SegbError(
                f"{name} does not bid as fp32 on the CPU does: the multipliers differ by {gap:.2%}."
            )


def sample_inputs(manifest: Manifest, count: int) -> Inputs:
    observation = observe(sample_histories(count), manifest.context)
    returns = returns_to_go(observation.scores, manifest.target_return)
    return Inputs(
        observation.states,
        returns,
        planner_noise(range(count), manifest.diffusion_steps, len(manifest.planned)),
    )


def multiplier_gap(actions: Float32Array, reference: Float32Array, percentile: float = 99) -> float:
    """The relative gap between the multipliers of two sets of actions. It is NaN if any action is."""
    gaps = np.abs(np.expm1(actions.astype(np.float64) - reference))
    return float(np.percentile(gaps, percentile, method="higher"))
