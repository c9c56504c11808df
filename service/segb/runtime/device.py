"""Where a graph runs. ONNX Runtime drops from CUDA to the CPU without a word; this module never does."""

import ctypes
import io
import logging
import sys
from contextlib import redirect_stdout
from enum import StrEnum

import onnxruntime
from onnxruntime import InferenceSession

from segb.errors import SegbError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

logger = logging.getLogger(__name__)


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


def open_sessions(
    cuda_graphs: list[bytes], cpu_graphs: list[bytes], device: Device, threads: int
) -> list[InferenceSession]:
    """A session for each graph of one provider."""
    if device != Device.CPU:
        obstacle = missing_gpu()
        if obstacle is None:
            try:
                return [cuda_session(graph, threads) for graph in cuda_graphs]
            except SegbError as error:
                obstacle = str(error)
            if device == Device.AUTO:
                logger.warning("There is a GPU, but the model runs on the CPU: %s", obstacle)
        if device == Device.CUDA:
            raise SegbError(f"Cannot use --device cuda: {obstacle}")
    return [_session(graph, _options(threads), CPU) for graph in cpu_graphs]


def missing_gpu() -> str | None:
    """Why there is no GPU to try, if so. Asking the driver is quick and quiet; loading CUDA is neither."""
    if CUDA not in onnxruntime.get_available_providers():
        return "this build of ONNX Runtime has no CUDA provider."
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed."
    status = driver.cuInit(0)
    return f"the NVIDIA driver finds no usable GPU (CUDA error {status})." if status else None


def cuda_session(graph: bytes, threads: int) -> InferenceSession:
    with redirect_stdout(io.StringIO()) as complaints:
        onnxruntime.preload_dlls()  # pip puts the CUDA libraries where the loader does not look
    provider = (CUDA, {"use_tf32": "0"})  # TF32 would make a GPU replica bid unlike a CPU one
    strict = _options(threads)
    strict.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session, whole = _session(graph, strict, provider), True
    except Exception:  # ONNX Runtime's errors share no narrower base
        try:
            session, whole = _session(graph, _options(threads), provider), False
        except Exception as error:
            raise SegbError(f"the CUDA provider failed: {error}") from error
    if CUDA not in session.get_providers():
        first = complaints.getvalue().partition("\n")[0]
        raise SegbError(f"the CUDA provider did not load. Install the `gpu` extra. {first}".strip())
    if not whole:
        logger.warning("The CUDA provider leaves some of a graph's nodes to the CPU.")
    return session


def _session(
    graph: bytes, options: onnxruntime.SessionOptions, provider: str | tuple[str, dict[str, str]]
) -> InferenceSession:
    session = InferenceSession(graph, options, [provider], enable_fallback=0)
    session._model_bytes = None  # a second copy of the weights, kept only for a change of provider
    return session


def _options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
