"""What runs a model, and where."""

import ctypes
import sys
from enum import StrEnum


class Runtime(StrEnum):
    ONNX = "onnx"
    TORCH = "torch"


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


def missing_gpu() -> str | None:
    """Why there is no GPU to try, if so. Asking the driver is quick and quiet; loading CUDA is neither."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed."
    status = driver.cuInit(0)
    return f"the NVIDIA driver finds no usable GPU (CUDA error {status})." if status else None
