"""A graph must stay on the GPU from its first node to its last."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.graphs import replace_operators_that_cuda_lacks
from tests.released import V1

# Operators with a kernel in the CUDA provider of ONNX Runtime 1.32. Before adding one, find it under that
# provider in their docs/OperatorKernels.md. Loop, If and Scan have kernels, but no CUDA graph can hold them.
CUDA_OPERATORS = {
    *("Abs", "Add", "Cast", "Clip", "Concat", "Div", "Erf", "Exp", "Expand", "Gather", "GatherND", "Gelu"),
    *("Gemm", "Identity", "LayerNormalization", "Log", "MatMul", "Max", "Min", "Mul", "Neg", "ReduceMean"),
    *("Relu", "Reshape", "Round", "Sign", "Slice", "Softmax", "Split", "Sqrt", "Squeeze", "Sub", "Transpose"),
    *("Unsqueeze", "Where"),
}


def operators_off_the_gpu(bundle):
    nodes = onnx.load_from_string(bundle.graph()).graph.node
    return {node.domain + node.op_type for node in nodes} - CUDA_OPERATORS - {"Constant"}


@pytest.mark.parametrize("folder", [STARTER, V1 / "bundle"], ids=["starter", "version 1"])
def test_cuda_has_every_operator(folder):
    assert operators_off_the_gpu(read_bundle(folder)) == set()


@pytest.mark.parametrize(("operator", "function"), [("Sinh", np.sinh), ("Asinh", np.arcsinh)])
def test_an_operator_that_it_lacks_is_written_out(operator, function):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 20]> g (float[n] a) => (float[n] b) {{ b = {operator}(a) }}'
    )
    assert operator not in CUDA_OPERATORS
    replace_operators_that_cuda_lacks(model.graph)
    values = np.float32([-80, -6, -1e-4, 0, 1e-4, 0.3, 6, 80])
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    assert session.run(None, {"a": values})[0] == pytest.approx(function(values), rel=1e-6, abs=2e-7)
