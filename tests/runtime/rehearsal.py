"""The GPU's path on the CPU: real sessions of fixed sizes and addresses, with faults that a test chooses."""

from segb.runtime.model import Outputs
from segb.runtime.onnx_backend import CPU, OnnxBackend


class Rehearsal(OnnxBackend):
    gpu_provider = "Rehearsal"

    @staticmethod
    def fault(size, precision):
        """Called on each run. It may raise, wait, or return what to add to the actions."""

    def gpu_graph(self, example, precision):
        size = len(example.states)
        graph = self.bind(self.fixed_session(size, CPU), example, "cpu")

        def run(inputs):
            plan, action = graph(inputs)
            return Outputs(plan, action + (Rehearsal.fault(size, precision) or 0))

        return run
