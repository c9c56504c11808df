"""Real servers whose GPU fails: a rehearsed one, and a real one where there is one."""

import json
import os
from pathlib import Path

import psutil
import pytest

from loadtest.processes import segb_process
from tests.api.service import Campaign
from tests.servers import GENEROUS, connect, wait_until

HERE = Path(__file__).parent


def started_workers(server):
    lines = [json.loads(line) for line in server.log.read_text().splitlines() if "startup complete" in line]
    return [line["pid"] for line in lines]


def maps(pid, name):
    return any(name in region.path for region in psutil.Process(pid).memory_maps())


@pytest.mark.parametrize("runtime", ["onnx", pytest.param("torch", marks=pytest.mark.gpu)])
def test_a_worker_whose_gpu_is_lost_falls_back_and_is_replaced(runtime, tmp_path):
    paths = [HERE / "failing_gpu", HERE.parents[1], os.environ.get("PYTHONPATH", "")]
    variables = GENEROUS | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "FAILED_GPUS": str(tmp_path)}
    flags = ["--workers=2", "--device=cuda", f"--runtime={runtime}"]
    with segb_process(*flags, env=variables) as server, connect(server.url) as client:
        wait_until(lambda: len(started_workers(server)) == 2, 90)
        workers = started_workers(server)
        assert Campaign(client).bid(0)["source"] == "model"
        assert [maps(pid, "/dev/nvidia") for pid in workers] == [runtime == "torch"] * 2
        assert not maps(server.process.pid, "nvidia") and not maps(server.process.pid, "libtorch")

        for pid in workers:
            (tmp_path / str(pid)).touch()
        wait_until(lambda: Campaign(client).bid(0)["reason"] == "model_error")
        wait_until(lambda: len(started_workers(server)) > 2, 90)
        wait_until(lambda: Campaign(client).bid(0)["source"] == "model")
        assert not all(map(psutil.pid_exists, workers))
