"""A graph with its large matrix products in int8."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from segb.bidding.records import Float32Array
from segb_training.models.transformer import WIDE

# Without VNNI, x86 sums pairs of products in 16 bits, which saturate unless 2 x 255 x weight fits.
LARGEST_WEIGHT = 64


def quantise(content: bytes) -> bytes | None:
    """None where no layer is large enough to gain.

    Weights have a scale for each output. Activations are scaled as they come, over the whole batch, so
    the result must be run one campaign at a time.
    """
    model = onnx.load_from_string(content)
    graph = model.graph
    large = {
        weight.name: numpy_helper.to_array(weight)
        for weight in graph.initializer
        if len(weight.dims) == 2 and _is_large(*weight.dims)
    }
    nodes, constants = list[onnx.NodeProto](), list(graph.initializer)
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in large:
            replacement, stored = _integer_product(node, large[node.input[1]])
            nodes += replacement
            constants += stored
        else:
            nodes.append(node)
    if len(nodes) == len(graph.node):
        return None
    used = {name for node in nodes for name in node.input}
    constants = [constant for constant in constants if constant.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))
    quantised: bytes = model.SerializeToString()
    return quantised


def _is_large(inputs: int, outputs: int) -> bool:
    """A transformer's layers are whole multiples of its width. The policy's head, with its plan, is not.
    It stays in fp32, as do the layers that read features and that denoise."""
    narrow, wide = sorted((inputs, outputs))
    return narrow >= WIDE and wide % narrow == 0


def _integer_product(
    node: onnx.NodeProto, weight: Float32Array
) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    """Standard operators, in the pattern that ONNX Runtime fuses into one with the bias that follows."""
    scales = np.maximum(np.abs(weight).max(axis=0), np.float32(1e-12)) / LARGEST_WEIGHT
    integers = np.rint(weight / scales).astype(np.int8)
    parts = ("weight", "weight_scale", "input", "input_scale", "zero", "sum", "float", "scale")
    name = {part: f"{node.output[0]}.{part}" for part in parts}
    nodes = [
        helper.make_node(
            "DynamicQuantizeLinear", [node.input[0]], [name["input"], name["input_scale"], name["zero"]]
        ),
        helper.make_node("MatMulInteger", [name["input"], name["weight"], name["zero"]], [name["sum"]]),
        helper.make_node("Cast", [name["sum"]], [name["float"]], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [name["input_scale"], name["weight_scale"]], [name["scale"]]),
        helper.make_node("Mul", [name["float"], name["scale"]], node.output),
    ]
    return nodes, [
        numpy_helper.from_array(integers, name["weight"]),
        numpy_helper.from_array(scales, name["weight_scale"]),
    ]
