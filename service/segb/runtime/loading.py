"""From a bundle to a model that may bid: run on sample histories, on the device that suits it."""

import logging
import time
from functools import cached_property
from pkgutil import resolve_name

import numpy as np

from segb.bidding.decide import Model, decide
from segb.errors import SegbError
from segb.runtime.bundle import Bundle
from segb.runtime.device import Device, Runtime, missing_gpu
from segb.runtime.gpu import GpuModel
from segb.runtime.model import Backend, BundleModel
from segb.runtime.onnx_backend import onnx_model
from segb.runtime.parity import Reference, sample_inputs
from segb.runtime.sample_histories import sample_histories

# By name, so that a plain install never imports PyTorch.
BACKENDS = {
    Runtime.ONNX: "segb.runtime.onnx_backend:OnnxBackend",
    Runtime.TORCH: "segb_training.models.torch_backend:TorchBackend",
}
WARM_UP_HISTORIES = 8  # from the first step to late in the period
REFERENCE_HISTORIES = 48  # one at each step
TIMINGS = 5

logger = logging.getLogger(__name__)


def load_model(
    bundle: Bundle, runtime: Runtime = Runtime.ONNX, device: Device = Device.CPU, threads: int = 1
) -> BundleModel:
    loader = _Loader(bundle, runtime, threads)
    if device == Device.CPU:
        return loader.on_cpu()
    if obstacle := missing_gpu():
        if device == Device.CUDA:
            raise SegbError(f"Cannot use --device cuda: {obstacle}")
        return loader.on_cpu()
    if device == Device.CUDA:
        return loader.on_gpu()
    on_cpu = loader.on_cpu()
    try:
        return _faster(on_cpu, loader.on_gpu())
    except SegbError as error:
        logger.warning("There is a GPU, but the model runs on the CPU. %s", error)
        return on_cpu


def seconds_for_a_decision(model: Model) -> float:
    """The best of a few, so that a busy moment does not count against the model."""
    records, timings = sample_histories(1), []
    for _ in range(TIMINGS):
        began = time.perf_counter()
        decide(records, model, [0])
        timings.append(time.perf_counter() - began)
    return min(timings)


class _Loader:
    def __init__(self, bundle: Bundle, runtime: Runtime, threads: int) -> None:
        self._bundle, self._runtime, self._threads = bundle, runtime, threads
        try:
            self._backend: Backend = resolve_name(BACKENDS[runtime])(bundle, threads)
        except ImportError as error:
            raise SegbError(
                f"--runtime {runtime} needs {error.name}. Install the `train` extra: pip install '.[train]'"
            ) from error

    def on_cpu(self) -> BundleModel:
        if self._runtime == Runtime.ONNX:
            return _warmed(onnx_model(self._bundle, self._threads))
        backend = self._backend
        graph = backend.cpu_graph()
        model = _warmed(
            BundleModel(self._bundle.manifest, graph, backend.cpu_provider, backend.cpu_precision)
        )
        self._reference.require_agreement(graph, model.provider)
        return model

    def on_gpu(self) -> BundleModel:
        """In the fastest precision that agrees with the CPU."""
        reference, causes = self._reference, []
        for precision in self._backend.gpu_precisions:
            try:
                model = GpuModel(self._bundle.manifest, self._backend, precision, reference)
            except Exception as error:  # CUDA's errors share no narrower base
                causes.append(str(error))
            else:
                for cause in causes:
                    logger.warning("%s So it runs in %s.", cause, precision)
                return model
        raise SegbError(f"Cannot use the GPU: {causes[-1]}")

    @cached_property
    def _reference(self) -> Reference:
        model = _warmed(onnx_model(self._bundle, self._threads, full_precision=True))
        inputs = sample_inputs(self._bundle.manifest, REFERENCE_HISTORIES)
        return Reference(inputs, model.graph(inputs))


def _warmed(model: BundleModel) -> BundleModel:
    records = sample_histories(WARM_UP_HISTORIES)
    try:
        sources = np.concatenate(
            [decide(some, model, range(len(some))).source for some in (records, records[:1])]
        )
    except Exception as error:  # a backend's errors share no narrower base
        raise SegbError(f"The bundle {model.version} does not run: {error}") from error
    if "fallback" in sources:
        raise SegbError(f"The bundle {model.version} is damaged: its output is not finite.")
    return model


def _faster(on_cpu: BundleModel, on_gpu: BundleModel) -> BundleModel:
    cpu_ms, gpu_ms = (1000 * seconds_for_a_decision(model) for model in (on_cpu, on_gpu))
    chosen = on_gpu if gpu_ms < cpu_ms else on_cpu
    logger.info(
        "A decision of %s takes %.2f ms on the CPU and %.2f ms on the GPU, so it runs on %s",
        *(chosen.version, cpu_ms, gpu_ms, chosen.provider),
        extra={"cpu_ms": cpu_ms, "gpu_ms": gpu_ms},
    )
    return chosen
