"""No model serves before it has bid soundly here."""

import time

import numpy as np

from segb.bidding.decide import Model, decide
from segb.errors import SegbError
from segb.runtime.bundle import Bundle
from segb.runtime.device import Device
from segb.runtime.onnx_model import OnnxModel
from segb.runtime.sample_histories import sample_histories

HISTORIES = 8  # from the first step to late in the period
TIMINGS = 3


def warm_model(bundle: Bundle, device: Device, threads: int) -> OnnxModel:
    model = OnnxModel(bundle, device, threads)
    records = sample_histories(HISTORIES)
    try:
        sources = np.concatenate(
            [decide(some, model, range(len(some))).source for some in (records, records[:1])]
        )
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise SegbError(f"The bundle {model.version} does not run: {error}") from error
    if "fallback" in sources:
        raise SegbError(f"The bundle {model.version} is damaged: its output is not finite.")
    return model


def seconds_for_a_decision(model: Model) -> float:
    """The best of a few, so that a busy moment does not count against the model."""
    records, timings = sample_histories(1), []
    for _ in range(TIMINGS):
        began = time.perf_counter()
        decide(records, model, [0])
        timings.append(time.perf_counter() - began)
    return min(timings)
