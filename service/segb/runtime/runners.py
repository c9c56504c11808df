"""The ways to run a graph that has one output."""

import numpy as np
from onnxruntime import InferenceSession, OrtValue

from segb.bidding.features import Singles
from segb.runtime.device import CUDA


def run_together(session: InferenceSession, inputs: dict[str, Singles]) -> Singles:
    output: Singles = session.run(None, inputs)[0]
    return output


def run_apart(session: InferenceSession, inputs: dict[str, Singles]) -> Singles:
    """An int8 graph scales its activations over the whole batch, so one campaign would move another's bid."""
    rows = range(len(inputs["states"]))
    alone = ({name: values[row : row + 1] for name, values in inputs.items()} for row in rows)
    return np.concatenate([run_together(session, campaign) for campaign in alone])


def run_bound(session: InferenceSession, inputs: dict[str, Singles]) -> Singles:
    """IO binding: inputs and output are placed in the device's memory, with one copy each."""
    memory = "cuda" if CUDA in session.get_providers() else "cpu"
    placed = {
        name: OrtValue.ortvalue_from_numpy(np.ascontiguousarray(values), memory)
        for name, values in inputs.items()
    }
    binding = session.io_binding()
    for name, values in placed.items():
        binding.bind_ortvalue_input(name, values)
    binding.bind_output(session.get_outputs()[0].name, memory)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    output: Singles = binding.copy_outputs_to_cpu()[0]
    return output
