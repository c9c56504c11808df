"""A model on a GPU: a CUDA graph for each of a few batch sizes. It bids only while it agrees with the CPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from segb.errors import SegbError
from segb.runtime.batch_sizes import run_padded, take_rows
from segb.runtime.bundle import Manifest
from segb.runtime.model import Backend, BundleModel, Inputs, Outputs
from segb.runtime.parity import Reference

BATCH_SIZES = (1, 8, 32, 256)
PATIENCE_SECONDS = 60  # for one capture or run, after which the GPU counts as hung

# ONNX Runtime keeps a CUDA graph with the thread that captured it, and a CUDA call from any other thread
# can spoil a capture. So all of a process's models take turns on this one.
_GPU_THREAD = ThreadPoolExecutor(1, "gpu")

Result = TypeVar("Result")


class GpuModel(BundleModel):
    def __init__(self, manifest: Manifest, backend: Backend, precision: str, reference: Reference) -> None:
        super().__init__(manifest, self._run, backend.gpu_provider, precision)
        self._reference = reference
        self._graphs = {
            size: _on_gpu_thread(backend.gpu_graph, take_rows(reference.inputs, size), precision)
            for size in BATCH_SIZES
        }
        self.check()

    def check(self) -> None:
        """Every batch size must agree with the CPU. That also ends a failure."""
        for size, graph in self._graphs.items():
            run = partial(_on_gpu_thread, run_padded, {size: graph})
            self._reference.require_agreement(run, f"{self.provider} in {self.precision}, {size} at a time,")
        self.failed = False

    def _run(self, inputs: Inputs) -> Outputs:
        if self.failed:
            raise SegbError("The GPU has failed, and has not yet passed its check again.")
        try:
            return _on_gpu_thread(run_padded, self._graphs, inputs)
        except Exception:
            self.failed = True
            raise


def _on_gpu_thread(work: Callable[..., Result], *arguments: object) -> Result:
    return _GPU_THREAD.submit(work, *arguments).result(PATIENCE_SECONDS)
