"""How many threads inference gets. ONNX Runtime would count the host's cores, not the container's."""

import os
from contextlib import suppress
from pathlib import Path

from segb.runtime.bundle import Bundle

CONTROL_GROUPS = Path("/sys/fs/cgroup")
# Each thread needs this many bytes of fp32 weights to work through, or waking it costs more than it saves.
BYTES_PER_THREAD = 20_000_000


def default_threads(bundle: Bundle, workers: int) -> int:
    """A worker's share of the cores, or fewer if the model is too small to use them."""
    return max(1, min(usable_cores() // workers, bundle.graph_size // BYTES_PER_THREAD))


def usable_cores(control_groups: Path = CONTROL_GROUPS) -> int:
    """The cores that this process may run on, within its container's quota, rounded down."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # versions 2 and 1
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((control_groups / name).read_text() for name in names).split())
            if quota > 0:
                return max(1, min(cores, quota // period))
    return cores
