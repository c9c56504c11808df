"""A model on a GPU: a CUDA graph for each of a few batch sizes. It bids only while it agrees with the CPU."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from segb.bidding.records import Float32Array
from segb.errors import SegbError
from segb.runtime.batch_sizes import run_padded, take_rows
from segb.runtime.bundle import Manifest
from segb.runtime.model import Backend, BundleModel, Graph, Inputs, Outputs
from segb.runtime.parity import Reference

BATCH_SIZES = (1, 8, 32, 256)
CAPTURE_SECONDS, RUN_SECONDS = 120, 15  # after which the GPU counts as hung

# ONNX Runtime keeps a CUDA graph with the thread that captured it, and a CUDA call from any other thread
# can spoil a capture. So all of a process's models take turns on this one.
_GPU_THREAD = ThreadPoolExecutor(1, "gpu")

Result = TypeVar("Result")


class GpuModel(BundleModel):
    def __init__(self, manifest: Manifest, backend: Backend, precision: str, reference: Reference) -> None:
        graphs = _Graphs()
        for size in BATCH_SIZES:
            example = take_rows(reference.inputs, size)
            graphs.by_size[size] = _on_gpu_thread(CAPTURE_SECONDS, backend.gpu_graph, example, precision)
        super().__init__(manifest, graphs, backend.gpu_provider, precision)
        self._graphs, self._reference = graphs.by_size, reference
        self.check()

    def infer(self, states: Float32Array, returns: Float32Array, seeds: Sequence[int]) -> Outputs:
        if self.failed:
            raise SegbError("The GPU has failed, and has not yet passed its check again.")
        try:
            return super().infer(states, returns, seeds)
        except Exception:
            self.failed = True
            raise

    def check(self) -> None:
        """Every batch size must agree with the CPU. That also ends a failure."""
        for size, graph in self._graphs.items():
            name = f"{self.provider} in {self.precision}, {size} at a time,"
            self._reference.require_agreement(partial(_run, {size: graph}), name)
        self.failed = False


class _Graphs:
    def __init__(self) -> None:
        self.by_size: dict[int, Graph] = {}
        weakref.finalize(
            self, _GPU_THREAD.submit, self.by_size.clear
        ).atexit = False  # freeing calls CUDA too

    def __call__(self, inputs: Inputs) -> Outputs:
        return _run(self.by_size, inputs)


def _run(graphs: Mapping[int, Graph], inputs: Inputs) -> Outputs:
    return _on_gpu_thread(RUN_SECONDS, run_padded, graphs, inputs)


def _on_gpu_thread(seconds: float, work: Callable[..., Result], *arguments: object) -> Result:
    future = _GPU_THREAD.submit(work, *arguments)
    try:
        return future.result(seconds)
    except TimeoutError:
        future.cancel()
        raise SegbError(f"the GPU gave no answer in {seconds:g} seconds.") from None
