"""Rewrites of ONNX graphs. `onnx` is slow to import, so serving does that only for a version 1 bundle."""

import onnx
import onnx.compose
import onnx.parser
from onnx import helper

from segb.runtime.model import Inputs, Outputs

# ONNX Runtime's CUDA provider has no kernel for these, so they would cross to the CPU and back.
FORMULAS = {
    "Sinh": """sinh (x) => (y) {
        half = Constant<value = float {0.5}>()
        negated = Neg(x)
        rising = Exp(x)
        falling = Exp(negated)
        twice = Sub(rising, falling)
        y = Mul(twice, half)
    }""",
    "Asinh": """asinh (x) => (y) {
        one = Constant<value = float {1}>()
        size = Abs(x)
        square = Mul(x, x)
        shifted = Add(square, one)
        root = Sqrt(shifted)
        sum = Add(size, root)
        logarithm = Log(sum)
        sign = Sign(x)
        y = Mul(sign, logarithm)
    }""",
}


def replace_operators_that_cuda_lacks(graph: onnx.GraphProto) -> None:
    nodes = [
        step for node in graph.node for step in (_written_out(node) if node.op_type in FORMULAS else [node])
    ]
    del graph.node[:]
    graph.node.extend(nodes)


def join(planner_file: bytes, policy_file: bytes) -> bytes:
    """The two graphs of a version 1 bundle, as the one graph of later versions."""
    model, policy = onnx.load_from_string(planner_file), onnx.load_from_string(policy_file).graph
    graph, ends, nodes = model.graph, {}, []
    for part, output in ((graph, "plan"), (policy, "action")):
        for name, end in [*((end.name, end) for end in part.input), (output, part.output[0])]:
            ends[name] = helper.make_value_info(name, end.type)
        names = [end.name for end in part.input]
        onnx.compose.add_prefix_graph(part, f"{output}/", inplace=True)
        nodes += [helper.make_node("Identity", [name], [f"{output}/{name}"]) for name in names]
        nodes += [*part.node, helper.make_node("Identity", [part.output[0].name], [output])]
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.input.extend(ends[name] for name in Inputs._fields)
    graph.output.extend(ends[name] for name in Outputs._fields)
    graph.initializer.extend(policy.initializer)
    replace_operators_that_cuda_lacks(graph)
    joined: bytes = model.SerializeToString()
    return joined


def _written_out(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    steps = list(onnx.parser.parse_function(FORMULAS[node.op_type]).node)
    outside = {"x": node.input[0], "y": node.output[0]}
    for step in steps:
        for names in (step.input, step.output):
            names[:] = [outside.get(name, f"{node.output[0]}/{name}") for name in names]
    return steps
