"""What a command costs, from its start to its end."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gibibytes: float  # peak resident memory

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gibibytes:.2f} GiB"


def cost_of_module(*arguments: object) -> Cost:
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments[0]} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - began, usage.ru_maxrss * unit / 2**30)
