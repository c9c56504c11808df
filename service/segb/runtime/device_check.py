"""`segb check-device`: a device's multipliers and speed, against fp32 on the CPU."""

import time

import numpy as np

from segb.bidding.records import Float32Array
from segb.errors import SegbError
from segb.runtime.batch_sizes import take_rows
from segb.runtime.bundle import Bundle
from segb.runtime.model import BundleModel, Inputs
from segb.runtime.onnx_backend import onnx_model
from segb.runtime.parity import ALLOWED_GAP, multiplier_gap, sample_inputs

BATCH = 32


def check_device(bundle: Bundle, model: BundleModel, threads: int, count: int) -> None:
    """Multipliers are compared before the guardrails, which could hide a gap."""
    inputs = sample_inputs(bundle.manifest, count)
    print(f"Model {model.version}. Histories: {count}. Threads: {threads}.")
    expected = _timed_actions("Reference", onnx_model(bundle, threads, full_precision=True), inputs, 1)
    alone, batched = (_timed_actions("Device", model, inputs, batch) for batch in (1, BATCH))
    actions, expected = np.concatenate([alone, batched]), np.tile(expected, 2)
    gap, allowed = multiplier_gap(actions, expected), ALLOWED_GAP[model.precision]
    print(
        f"Multiplier gap: P50 {multiplier_gap(actions, expected, 50):.3%}, P99 {gap:.3%}, "
        f"largest {multiplier_gap(actions, expected, 100):.3%}. The limit for P99 is {allowed:.1%}."
    )
    if not gap <= allowed:
        raise SegbError(f"{model.provider} in {model.precision} does not bid as fp32 on the CPU does.")
    print("The multipliers match.")


def _timed_actions(label: str, model: BundleModel, inputs: Inputs, batch: int) -> Float32Array:
    count = len(inputs.states)
    batches = [take_rows(inputs, min(batch, count - start), start) for start in range(0, count, batch)]
    model.graph(batches[0])  # the first run of a shape allocates its memory
    actions, milliseconds = [], []
    for some in batches:
        began = time.perf_counter()
        actions.append(model.graph(some).action)
        milliseconds.append(1000 * (time.perf_counter() - began))
    median, tail = np.percentile(milliseconds, [50, 99])
    print(
        f"{label}: {model.provider}, {model.precision}, {batch} at a time: "
        f"P50 {median:.2f} ms, P99 {tail:.2f} ms",
        flush=True,
    )
    return np.concatenate(actions)
