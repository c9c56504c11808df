"""No command replaces or deletes a file that segb did not write, or one that it reads."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest
from typer.testing import CliRunner

from segb.cli import app
from segb.errors import SegbError
from segb.runtime.bundle import STARTER, read_bundle
from segb_training.data.stored import StoredDataset
from segb_training.export.bundle import write_bundle
from tests.released import V1

LOG = "campaign_id,period_id,step,budget,target_cpa,pvalue,price\na,1,0,10,1,0.1,0.05\n"
SIMULATE = "simulate --market random --periods 1 --steps 2 --out"
NOT_OURS, INPUT, LINK = "not this command's earlier output", "one of this command's inputs", "a link"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user's folder, with a log, and a dataset and a bundle that the release wrote."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(V1 / "dataset", "data")
    shutil.copytree(V1 / "bundle", "model")
    Path("log.csv").write_text(LOG)
    Path("mine").mkdir()


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refused(command, cause):
    before = everything()
    with pytest.raises(SegbError, match=f"Cannot write .*{cause}"):
        run(command)
    assert everything() == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("prepare log.csv --out mine", "landscapes.parquet/part-0.parquet"),
        (f"{SIMULATE} mine", "steps.parquet"),
        ("train data --out mine", "manifest.json"),
        ("train data --out mine", "model.onnx"),
        ("train data --out mine --keep-stages", "stages/grpo/weights.safetensors"),
        ("evaluate data --report mine/index.html", "index.html"),
        *(
            ("benchmark data --test data --out mine", name)
            for name in ("report.md", "results.csv", "settings.json", "table-1.png")
        ),
    ],
)
def test_a_users_file_stops_the_command_before_its_work(command, name):
    Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
    Path("mine", name).write_text('{"name": "my own"}')
    refused(command, NOT_OURS)


def test_a_users_own_steps_table_among_the_logs_is_kept():
    shutil.copy("log.csv", "mine")
    duckdb.execute("COPY (FROM 'log.csv') TO 'mine/steps.parquet'")
    refused("prepare mine --out mine", NOT_OURS)


def test_weights_that_a_user_put_in_a_bundle_are_kept():
    Path("model/weights.safetensors").write_text("my own")
    refused("train data --out model", NOT_OURS)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("prepare data/steps.parquet log.csv --out data", INPUT),
        ("prepare data log.csv --out to-data", INPUT),
        ("prepare log.csv --campaigns data/steps.parquet --out data", INPUT),
        ("train data --init model --out model", INPUT),
        ("train data --init to-model --out mine/../model", INPUT),
        ("evaluate data --report data/steps.parquet", NOT_OURS),
        ("evaluate data --model model --report model/manifest.json", NOT_OURS),
        ("evaluate data --report to-log.csv", LINK),
        ("prepare log.csv --out mine", LINK),
        ("train data --out log.csv", "not a folder"),
    ],
)
def test_inputs_and_links_are_kept_by_whatever_name(command, cause):
    for name in ("data", "model", "log.csv"):
        Path(f"to-{name}").symlink_to(name)
    Path("mine/steps.parquet").symlink_to("../data/steps.parquet")
    refused(command, cause)


def test_earlier_datasets_and_reports_are_written_over():
    Path("report.html").touch()
    for scale in (1, 2):
        run(f"evaluate data --report report.html --budget-scale {scale}")
        assert f"At budget x{scale}" in Path("report.html").read_text(encoding="utf-8")
    shutil.copy("log.csv", "data")
    for command, periods in [("prepare data --out", 1), (SIMULATE, 48), ("prepare data --out", 1)]:
        run(f"{command} data")
        assert len(StoredDataset.open(Path("data"))) == periods


def test_a_bundle_replaces_the_releases_and_removes_only_its_graphs():
    Path("model/policy.int8.onnx").write_text("my own")
    starter = read_bundle(STARTER)
    write_bundle(starter, Path("model"))
    assert read_bundle(Path("model")) == starter
    assert {path.name for path in Path("model").iterdir()} == {*starter.contents(), "policy.int8.onnx"}


def test_a_bundle_whose_writing_was_killed_is_written_over():
    scratch = shutil.copytree(STARTER, Path("model/.writing-killed"))
    (scratch / "weights.safetensors").replace("model/weights.safetensors")
    write_bundle(read_bundle(STARTER), Path("model"))
    assert read_bundle(Path("model")) == read_bundle(STARTER)


def test_a_manifest_cannot_have_other_files_removed():
    manifest = json.loads(Path("model/manifest.json").read_text())
    manifest["checksums"]["../log.csv"] = manifest["checksums"]["policy.onnx"]
    shutil.copy("model/policy.onnx", "log.csv")
    Path("model/manifest.json").write_text(json.dumps(manifest))
    write_bundle(read_bundle(STARTER), Path("model"))
    assert Path("log.csv").exists()
