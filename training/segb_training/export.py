"""Planner and policy to a bundle of ONNX graphs, checked against PyTorch before anything is replaced."""

import logging
import math
import warnings
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from segb.bidding.features import INDEX, PLANNED, Singles
from segb.errors import SegbError
from segb.runtime.bundle import (
    INT8_PLANNER,
    INT8_POLICY,
    PLANNER,
    POLICY,
    Bundle,
    Contents,
    Manifest,
    checksum,
)
from segb.runtime.onnx_model import OnnxModel
from segb.runtime.parity import ALLOWED_GAP, multiplier_gap
from segb_training.folded_planner import FoldedPlanner
from segb_training.models.planner import Planner
from segb_training.models.policy import Policy
from segb_training.models.torch_model import TorchModel
from segb_training.quantise import quantise
from segb_training.settings import Settings

WEIGHTS = "weights.safetensors"  # for `segb train --init`; serving does not use it
TOLERANCE = 1e-3  # on a planned feature, and on log(multiplier)


def build_bundle(
    model: TorchModel,
    name: str,
    settings: Settings,
    data_fingerprint: str,
    validation: dict[str, Any],
    states: Singles,
    feature_ranges: dict[str, tuple[float, float]],
) -> Bundle:
    """`states` [batch, context, features] are real ones, to trace and to compare on."""
    count, diffusion_steps = len(states), model.planner.diffusion.steps
    planner_inputs = {"noise": torch.zeros(count, diffusion_steps, len(PLANNED))}
    policy_inputs = {"returns": torch.ones(count, model.context), "plan": torch.zeros(count, len(PLANNED))}
    files = {
        PLANNER: _graph(
            FoldedPlanner(model.planner), {"states": torch.as_tensor(states)} | planner_inputs, "next_state"
        ),
        POLICY: _graph(model.policy, {"states": torch.as_tensor(states)} | policy_inputs, "action"),
        WEIGHTS: save(model.networks().state_dict()),
    }

    def seal(files: dict[str, bytes], figures: dict[str, Any]) -> Bundle:
        checksums = {file: checksum(content) for file, content in files.items()}
        contents = Contents(
            model_version=f"{name}-{checksum(repr((checksums, model.target_return)).encode())[:6]}",
            checksums=checksums,
            feature_ranges=feature_ranges,
            context=model.context,
            diffusion_steps=diffusion_steps,
            target_return=model.target_return,
            settings=settings.model_dump(),
            data_fingerprint=data_fingerprint,
            validation=figures,
        )
        return Bundle(Manifest.seal(contents), files)

    bundle = seal(files, validation)
    exported = OnnxModel(bundle)
    check_parity(model, exported, states)
    planner, policy = quantise(files[PLANNER]), quantise(files[POLICY])
    if not planner and not policy:
        return bundle
    with_int8 = files | {INT8_PLANNER: planner or files[PLANNER], INT8_POLICY: policy or files[POLICY]}
    gap = multiplier_gap(_actions(OnnxModel(seal(with_int8, validation)), states), _actions(exported, states))
    kept = gap <= ALLOWED_GAP["int8"]
    print(f"int8 moves the multiplier by {gap:.2%} at P99, so it is {'kept' if kept else 'left out'}.")
    return seal(with_int8 if kept else files, validation | {"int8_gap": gap if math.isfinite(gap) else None})


def restore_model(bundle: Bundle, settings: Settings, device: torch.device) -> TorchModel:
    """A bundle's model, to train further."""
    if WEIGHTS not in bundle.files:
        raise SegbError(f"--init: the bundle has no {WEIGHTS}.")
    model = TorchModel(Planner(settings.planner), Policy(settings.policy), bundle.manifest.target_return)
    try:
        model.networks().to(device).load_state_dict(load(bundle.files[WEIGHTS]))
    except RuntimeError as error:
        raise SegbError(
            "--init: the networks' sizes come from the bundle, and --set cannot change them."
        ) from error
    return model


def check_parity(model: TorchModel, exported: OnnxModel, states: Singles) -> None:
    for batch in (states, states[:1]):
        seeds = range(len(batch))
        returns = np.linspace(0, model.target_return, batch[..., 0].size, dtype=np.float32)
        returns = returns.reshape(batch.shape[:2])
        plan = model.plan(batch, seeds)
        gaps = {
            "planner": np.abs(plan - exported.plan(batch, seeds)).max(),
            "policy": np.abs(model.act(batch, returns, plan) - exported.act(batch, returns, plan)).max(),
        }
        for part, gap in gaps.items():
            if not gap <= TOLERANCE:
                raise SegbError(f"Export failed: the {part} differs by {gap:.3g} between ONNX and PyTorch.")


def write_bundle(bundle: Bundle, out: Path) -> None:
    """The manifest lands last. Until then its checksums refuse a mix of old and new graphs."""
    out.mkdir(parents=True, exist_ok=True)
    files = bundle.contents()
    with TemporaryDirectory(dir=out, prefix=".writing-") as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        for name in files:
            Path(scratch, name).replace(out / name)
    for name in {INT8_PLANNER, INT8_POLICY} - files.keys():  # an earlier model's
        (out / name).unlink(missing_ok=True)


def _actions(model: OnnxModel, states: Singles) -> Singles:
    """From plan to action, with the return still to come falling as the budget is spent."""
    returns = np.float32(model.target_return) * states[..., INDEX["budget_left"]]
    return model.act(states, returns, model.plan(states, range(len(states))))


def _graph(network: nn.Module, inputs: Mapping[str, Tensor], output: str) -> bytes:
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            deepcopy(network).cpu().eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[output],
            dynamic_shapes=[{0: batch}] * len(inputs),
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # The exporter notes each node's source lines, with the paths of the machine that trained it.
    graph = proto.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    content: bytes = proto.SerializeToString()
    return content
