"""`segb serve --runtime torch`: a bundle's weights, in the networks that trained them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from segb.errors import SegbError
from segb.runtime.bundle import Bundle
from segb.runtime.model import Graph, Inputs, Outputs
from segb_training.models.plan_and_act import PlanAndAct
from segb_training.models.torch_model import restore_model
from segb_training.models.transformer import WIDE, Block

TF32_CAPABILITY = (8, 0)


class TorchBackend:
    cpu_provider, gpu_provider, cpu_precision = "TorchCPU", "TorchCUDA", "fp32"

    def __init__(self, bundle: Bundle, threads: int = 1) -> None:
        model = restore_model(bundle, torch.device("cpu"))
        self._network = PlanAndAct(model.planner, model.policy).eval().requires_grad_(False)
        torch.set_num_threads(threads)

    @property
    def gpu_precisions(self) -> Sequence[str]:
        if not torch.cuda.is_available():
            raise SegbError(f"Cannot use the GPU: PyTorch {torch.__version__} has no CUDA that works here.")
        fast = torch.cuda.get_device_capability() >= TF32_CAPABILITY and _wide_blocks(self._network)
        return ("tf32", "fp32") if fast else ("fp32",)

    def cpu_graph(self) -> Graph:
        return partial(_run, self._network)

    def gpu_graph(self, example: Inputs, precision: str) -> Graph:
        with products_in(precision, self._on_gpu), torch.no_grad():  # or the blocks would use bfloat16
            return CudaGraph(self._on_gpu, example)

    @cached_property
    def _on_gpu(self) -> PlanAndAct:
        return deepcopy(self._network).cuda()


class CudaGraph:
    """The copies to and from the GPU are part of the graph, so a run is one launch and one wait."""

    def __init__(self, network: PlanAndAct, example: Inputs) -> None:
        self._network = network  # the graph holds its weights' addresses, and not the weights
        self._inputs = [torch.tensor(values).pin_memory() for values in example]
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # a first run sets up cuBLAS, which a capture cannot
            self._outputs = [output.cpu().pin_memory() for output in self._launch()]
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            for pinned, output in zip(self._outputs, self._launch(), strict=True):
                pinned.copy_(output, non_blocking=True)

    def __call__(self, inputs: Inputs) -> Outputs:
        for pinned, values in zip(self._inputs, inputs, strict=True):
            pinned.numpy()[:] = values
        self._graph.replay()
        torch.cuda.current_stream().synchronize()
        return Outputs(*(pinned.numpy().copy() for pinned in self._outputs))

    def _launch(self) -> tuple[Tensor, Tensor]:
        return self._network.forward(*(pinned.to("cuda", non_blocking=True) for pinned in self._inputs))


@contextmanager
def products_in(precision: str, network: nn.Module) -> Iterator[None]:
    """TF32 is for the wide transformer blocks alone. They hold nearly all the work, and what reads the
    features or gives the action needs every digit."""
    matmul = torch.backends.cuda.matmul

    def switch(to: str, *_: object) -> None:
        matmul.fp32_precision = to

    with ExitStack() as stack:
        stack.callback(switch, matmul.fp32_precision)
        switch("ieee")
        for block in _wide_blocks(network) if precision == "tf32" else []:
            stack.enter_context(block.register_forward_pre_hook(partial(switch, "tf32")))
            stack.enter_context(block.register_forward_hook(partial(switch, "ieee")))
        yield


def _wide_blocks(network: nn.Module) -> list[Block]:
    return [part for part in network.modules() if isinstance(part, Block) and part.merge.in_features >= WIDE]


def _run(network: nn.Module, inputs: Inputs) -> Outputs:
    return Outputs(*(output.numpy() for output in network(*map(torch.as_tensor, inputs))))
