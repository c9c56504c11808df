"""`segb check-device`: a device's multipliers and speed, against fp32 on the CPU."""

import time

import numpy as np

from segb.bidding.decide import plan_and_act
from segb.bidding.features import Singles, observe
from segb.bidding.records import Floats
from segb.errors import SegbError
from segb.runtime.bundle import Bundle
from segb.runtime.device import Device
from segb.runtime.onnx_model import OnnxModel
from segb.runtime.parity import ALLOWED_GAP, multiplier_gap
from segb.runtime.sample_histories import sample_histories

BATCH = 32


def check_device(bundle: Bundle, device: Device, threads: int, count: int) -> None:
    """Multipliers are compared before the guardrails, which could hide a gap."""
    model = OnnxModel(bundle, device, threads)
    reference = OnnxModel(bundle, Device.CPU, threads, full_precision=True)
    records = sample_histories(count)
    print(f"Model {model.version}. Histories: {count}. Threads: {threads}.")
    expected = _timed_actions("Reference", reference, records, 1)
    alone, batched = (_timed_actions("Device", model, records, batch) for batch in (1, BATCH))
    actions, expected = np.concatenate([alone, batched]), np.tile(expected, 2)
    gap, allowed = multiplier_gap(actions, expected), ALLOWED_GAP[model.precision]
    print(
        f"Multiplier gap: P50 {multiplier_gap(actions, expected, 50):.3%}, P99 {gap:.3%}, "
        f"largest {multiplier_gap(actions, expected, 100):.3%}. The limit for P99 is {allowed:.1%}."
    )
    if not gap <= allowed:
        raise SegbError(f"{model.provider} in {model.precision} does not bid as fp32 on the CPU does.")
    print("The multipliers match.")


def _timed_actions(label: str, model: OnnxModel, records: Floats, batch: int) -> Singles:
    def act(start: int) -> Singles:
        some = records[start : start + batch]
        return plan_and_act(model, observe(some, model.context), range(start, start + len(some)))[1]

    act(0)  # the first run of a shape allocates its memory
    actions, milliseconds = [], []
    for start in range(0, len(records), batch):
        began = time.perf_counter()
        actions.append(act(start))
        milliseconds.append(1000 * (time.perf_counter() - began))
    median, tail = np.percentile(milliseconds, [50, 99])
    print(
        f"{label}: {model.provider}, {model.precision}, {batch} at a time: "
        f"P50 {median:.2f} ms, P99 {tail:.2f} ms",
        flush=True,
    )
    return np.concatenate(actions)
