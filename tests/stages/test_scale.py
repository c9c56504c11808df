"""Streams, two processes, mixed precision and TensorBoard."""

import subprocess
import sys
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from loadtest.processes import HOST, free_port
from segb.bidding.features import FEATURES
from segb.runtime.bundle import read_bundle
from segb_training.data import stored
from segb_training.data.load import save_dataset
from segb_training.market.simulate import simulate
from segb_training.models import transformer
from segb_training.models.policy import Policy
from segb_training.pipeline.train import TrainingRun, train
from segb_training.settings import Settings
from segb_training.stages import trainer
from tests.commands import TINY

PULLED_APART = """
import sys, torch
from pathlib import Path
from segb_training.settings import Schedule
from segb_training.stages.team import join_team
from segb_training.stages.trainer import Trainer

with join_team() as team:
    network = torch.nn.Linear(1, 1, bias=False).to(team.device)
    schedule = Schedule(updates=200, learning_rate=0.05, weight_decay=0)
    loss = lambda _: (network.weight.sum() - team.rank).square() / 10
    Trainer(Path(sys.argv[1]), 0, team).fit("stage", network, schedule, loss)
    Path(sys.argv[1], f"weight-{team.rank}").write_text(str(network.weight.item()))
"""


def torchrun(*arguments):
    launch = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", f"--master-addr={HOST}"]
    command = [*launch, f"--master-port={free_port()}", *arguments]
    on_the_cpu = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    finished = subprocess.run(
        list(map(str, command)), env=on_the_cpu, capture_output=True, text=True, timeout=300
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_two_processes_follow_their_mean_gradient(tmp_path):
    (tmp_path / "script.py").write_text(PULLED_APART)
    torchrun(tmp_path / "script.py", tmp_path)
    first, second = (float((tmp_path / f"weight-{rank}").read_text()) for rank in (0, 1))
    assert first == second and abs(first - 0.5) < 0.01


def test_torchrun_trains_one_bundle_and_writes_its_curves(tmp_path):
    save_dataset(simulate("sparse", periods=2, steps=12, seed=0), tmp_path)
    printed = torchrun("-m", "segb", "train", tmp_path, "--out", tmp_path / "model", *TINY)
    figures = read_bundle(tmp_path / "model").manifest.validation
    assert printed.count("Wrote") == 1 and figures["share_of_oracle"] > 0.5
    (run,) = (tmp_path / "model/tensorboard").iterdir()
    curves = EventAccumulator(str(run)).Reload()
    assert len(curves.Scalars("hindsight-1/loss")) == 10
    shares = torch.tensor([point.value for point in curves.Scalars("validation/share_of_oracle")])
    torch.testing.assert_close(shares, torch.tensor(list(figures["share_of_oracle_by_stage"].values())))


def test_training_streams_every_part_and_never_loads_more(tmp_path, monkeypatch):
    save_dataset(simulate("sparse", periods=3, steps=12, seed=0), tmp_path)
    monkeypatch.setattr(stored, "PART_PERIODS", 48)
    monkeypatch.setattr(trainer, "WINDOWS_A_PART", 30 * 64)
    loads, load = [], stored.StoredDataset.load
    monkeypatch.setattr(stored.StoredDataset, "load", lambda part: loads.append(part) or load(part))
    job = TrainingRun(Settings().changed(TINY[1::2]), "streamed", logs_only=True)
    train(stored.StoredDataset.open(tmp_path), job, tmp_path / "model")
    seen = set().union(*(part.names for part in loads))
    assert (max(map(len, loads)), len(seen)) == (48, 3 * 48)


def test_mixed_precision_learns_in_bfloat16_and_acts_in_fp32(monkeypatch):
    torch.manual_seed(0)
    policy = Policy(Settings().policy)
    inputs = torch.randn(16, 8, len(FEATURES)), torch.ones(16, 8), torch.zeros(16, 8, policy.changes.size)
    exact = policy.act_each(*inputs)
    monkeypatch.setattr(transformer, "MIXED_PRECISION_DEVICES", {"cpu"})
    mixed = policy.act_each(*inputs)
    mixed.sum().backward()
    assert mixed.dtype == torch.float32 and 0 < (mixed - exact).abs().max() < 0.005
    assert policy.encoder.embed.weight.grad.abs().sum() > 0
    with torch.no_grad():
        torch.testing.assert_close(policy.act_each(*inputs), exact, atol=1e-6, rtol=0)
