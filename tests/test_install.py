"""The package as users install it, away from the checkout."""

import re
import subprocess
import sys
import tomllib
import zipfile
from functools import partial
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from loadtest.processes import HOST, free_port, responds, running
from segb.runtime.bundle import STARTER
from tests.servers import segb_server

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("system", "machine", "runtime"),
    [
        ("linux", "x86_64", "onnxruntime-gpu"),
        ("win32", "AMD64", "onnxruntime-gpu"),
        ("linux", "aarch64", "onnxruntime"),
        ("darwin", "arm64", "onnxruntime"),
        ("win32", "ARM64", "onnxruntime"),
    ],
)
def test_every_platform_gets_exactly_one_runtime(system, machine, runtime):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = map(Requirement, project["dependencies"] + project["optional-dependencies"]["gpu"])
    platform = {"sys_platform": system, "platform_machine": machine}
    assert {need.name for need in needs if "onnxruntime" in need.name and need.marker.evaluate(platform)} == {
        runtime
    }


def test_only_pythons_that_the_runtime_has_wheels_for_are_declared():
    declared = SpecifierSet(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    )
    assert [minor for minor in range(20) if f"3.{minor}.1" in declared] == [11, 12, 13, 14]


@pytest.mark.parametrize("start", ["server", "adapter"])
def test_a_start_leaves_no_device_id_of_onnx_runtimes_telemetry(start, tmp_path):
    home, port = tmp_path / "home", free_port()
    home.mkdir()
    # No inherited variable may switch it off. Were it on, the dead proxy would keep its reports here.
    env = {"HOME": str(home), "SEGB_STATE_DIR": str(tmp_path), "https_proxy": f"http://{HOST}:{free_port()}"}
    if start == "server":
        command = [sys.executable, "-m", "segb", "serve", "--port", str(port)]
        with running(command, env, f"http://{HOST}:{port}", tmp_path, partial(responds, port, "/readyz")):
            pass
    else:
        script = "from segb.auctionnet import SegbStrategy; SegbStrategy()"
        subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_only_the_baselines_extra_brings_d3rlpy():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    installs = project["optional-dependencies"] | {"service": project["dependencies"]}
    assert [name for name, needs in installs.items() if "d3rlpy" in " ".join(needs)] == ["baselines"]
    script = "import sys; sys.modules['d3rlpy'] = None; from segb.cli import main; main()"
    arguments = ["benchmark", "days", "--test", "more-days", "--out", "out"]
    failed = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert failed.stderr.strip().endswith("pip install '.[baselines]'")


def test_the_wheel_holds_a_small_starter_and_bids_without_torch(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "-wn", "-o", tmp_path, ROOT], check=True, capture_output=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = """
import sys, segb.cli, segb.server
from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.loading import load_model
load_model(read_bundle(STARTER))
print(STARTER, {"torch", "duckdb", "d3rlpy", "onnx"} & set(sys.modules))
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path / "site", capture_output=True, text=True
    )
    assert printed.stdout.strip() == f"{tmp_path / 'site/segb/starter'} set()", printed.stderr
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 3e6


def test_the_readmes_curl_gets_a_model_answer():
    command = re.search(r"^curl .*?\}'$", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)[0]
    with segb_server() as url:
        command = command.replace("http://127.0.0.1:8000", url)
        answer = subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout
    assert '"source":"model"' in answer
