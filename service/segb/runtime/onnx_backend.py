"""The default backend. ONNX Runtime drops from CUDA to the CPU without a word; this module never does."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession, OrtValue, SessionOptions

from segb.bidding.features import FEATURES, INDEX
from segb.errors import SegbError
from segb.runtime.batch_sizes import run_padded
from segb.runtime.bundle import Bundle
from segb.runtime.model import BundleModel, Graph, Inputs, Outputs

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
BATCH_AXIS = "batch"
# Bytes of graph x states read. A graph of 6 million takes 5 ms for 256 campaigns.
QUICK_SIZE = 10**7
# Its TF32 cannot be kept to the transformers' layers, and in the heads it would move the multiplier.
CUDA_OPTIONS = {"enable_cuda_graph": "1", "use_tf32": "0"}


class OnnxBackend:
    """The CPU runs a bundle's int8 graph where it has one, unless asked for `full_precision`."""

    cpu_provider, gpu_provider = CPU, CUDA
    gpu_precisions: Sequence[str] = ("fp32",)

    def __init__(self, bundle: Bundle, threads: int = 1, *, full_precision: bool = False) -> None:
        self._bundle, self._threads = bundle, threads
        self.cpu_precision = "int8" if bundle.has_int8 and not full_precision else "fp32"

    def cpu_graph(self) -> Graph:
        int8 = self.cpu_precision == "int8"
        graph = partial(_run, _session(self._bundle.graph(int8=int8), self._options(), CPU))
        # int8 scales its activations over the whole batch, so one campaign would move another's bid.
        return self._on_its_features(partial(run_padded, {1: graph}) if int8 else graph)

    def gpu_graph(self, example: Inputs, precision: str) -> Graph:
        if CUDA not in onnxruntime.get_available_providers():
            raise SegbError("this build of ONNX Runtime has no CUDA provider. Try --runtime torch.")
        with redirect_stdout(io.StringIO()) as complaints:
            onnxruntime.preload_dlls()  # pip puts the CUDA libraries where the loader does not look
        # With CUDA graphs on, it refuses a graph that would cross to the CPU.
        session = self.fixed_session(len(example.states), (CUDA, CUDA_OPTIONS))
        if CUDA not in session.get_providers():
            first = complaints.getvalue().partition("\n")[0]
            raise SegbError(f"the CUDA provider did not load. Install the `gpu` extra. {first}".strip())
        return self.bind(session, example, "cuda")

    def bind(self, session: InferenceSession, example: Inputs, memory: str) -> Graph:
        graph = self._on_its_features(BoundGraph(session, len(example.states), memory))
        graph(example)  # the first run captures
        return graph

    def fixed_session(self, size: int, provider: str | tuple[str, dict[str, str]]) -> InferenceSession:
        """A session for each size, so that no two CUDA graphs share a buffer."""
        options = self._options()
        options.add_free_dimension_override_by_name(BATCH_AXIS, size)
        return _session(self._bundle.graph(), options, provider)

    def _on_its_features(self, graph: Graph) -> Graph:
        """Inputs hold all of today's features. An older bundle reads those that it names."""
        if (features := self._bundle.manifest.features) == FEATURES:
            return graph
        columns = [INDEX[name] for name in features]
        return lambda inputs: graph(inputs._replace(states=inputs.states.take(columns, axis=2)))

    def _options(self) -> SessionOptions:
        options = SessionOptions()
        options.intra_op_num_threads = self._threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return options


class BoundGraph:
    """A session whose inputs and outputs stay at fixed addresses in `memory`, as a CUDA graph needs."""

    def __init__(self, session: InferenceSession, size: int, memory: str) -> None:
        self._session, self._binding = session, session.io_binding()
        shapes = {end.name: end.shape[1:] for end in (*session.get_inputs(), *session.get_outputs())}
        self._inputs, self._outputs = (
            [
                OrtValue.ortvalue_from_shape_and_type([size, *shapes[name]], np.float32, memory)
                for name in names
            ]
            for names in (Inputs._fields, Outputs._fields)
        )
        for name, placed in zip(Inputs._fields, self._inputs, strict=True):
            self._binding.bind_ortvalue_input(name, placed)
        for name, placed in zip(Outputs._fields, self._outputs, strict=True):
            self._binding.bind_ortvalue_output(name, placed)

    def __call__(self, inputs: Inputs) -> Outputs:
        for placed, values in zip(self._inputs, inputs, strict=True):
            placed.update_inplace(np.ascontiguousarray(values))
        self._binding.synchronize_inputs()
        self._session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()
        return Outputs(*(placed.numpy().copy() for placed in self._outputs))


def onnx_model(bundle: Bundle, threads: int = 1, *, full_precision: bool = False) -> BundleModel:
    """A bundle on the CPU."""
    backend = OnnxBackend(bundle, threads, full_precision=full_precision)
    try:
        model = BundleModel(bundle.manifest, backend.cpu_graph(), CPU, backend.cpu_precision)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        version = bundle.manifest.model_version
        raise SegbError(f"ONNX Runtime cannot load the bundle {version}: {error}") from error
    model.is_quick = bundle.graph_size * bundle.manifest.context < QUICK_SIZE
    return model


def _session(
    graph: bytes, options: SessionOptions, provider: str | tuple[str, dict[str, str]]
) -> InferenceSession:
    session = InferenceSession(graph, options, [provider], enable_fallback=0)
    session._model_bytes = None  # a second copy of the weights, kept only for a change of provider
    return session


def _run(session: InferenceSession, inputs: Inputs) -> Outputs:
    return Outputs(*session.run(Outputs._fields, inputs._asdict()))
