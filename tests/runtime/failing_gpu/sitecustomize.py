"""On a server's PYTHONPATH, this fails the GPU of each process that has a file in $FAILED_GPUS.

With a real GPU the error is a real one, which CUDA keeps for the life of the process.
"""

import os
from pathlib import Path

from segb.runtime import loading
from segb.runtime.device import Runtime
from tests.runtime.rehearsal import Rehearsal


def is_failed():
    return Path(os.environ["FAILED_GPUS"], str(os.getpid())).exists()


def fault(size, precision):
    if is_failed():
        raise RuntimeError("CUDA error: unspecified launch failure")


def torch_backend(*arguments):
    import torch

    from segb_training.models.torch_backend import CudaGraph, TorchBackend

    def run(self, inputs, sound=CudaGraph.__call__):
        if is_failed():
            torch.zeros(1, device="cuda")[torch.ones(1, dtype=torch.long, device="cuda")]  # out of range
        return sound(self, inputs)

    CudaGraph.__call__ = run
    return TorchBackend(*arguments)


Rehearsal.fault = fault
loading.missing_gpu = lambda: None
loading.BACKENDS |= {
    Runtime.ONNX: "tests.runtime.rehearsal:Rehearsal",
    Runtime.TORCH: f"{__name__}:torch_backend",
}
