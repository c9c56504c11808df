"""The service itself, with eager PyTorch in the place of its runtime."""

from pathlib import Path

import torch

from loadtest.bench.baselines.process import baseline_parser
from segb.runtime.bundle import Bundle, read_bundle
from segb.runtime.model import BundleModel
from segb.runtime.parity import sample_inputs
from segb.server import build, listen
from segb.settings import Settings
from segb_training.models.torch_model import restore_model


def eager_model(bundle: Bundle, device: str) -> BundleModel:
    graph = restore_model(bundle, torch.device(device)).run
    graph(sample_inputs(bundle.manifest, 1))
    return BundleModel(bundle.manifest, graph, "TorchEager", "fp32")


def main() -> None:
    parser = baseline_parser()
    parser.add_argument("--device", required=True)
    parser.add_argument("--state-dir", type=Path, required=True)
    options = parser.parse_args()
    torch.set_num_threads(1)
    settings = Settings(port=options.port, redis_url=options.redis_url, state_dir=options.state_dir)
    listen(build(settings, eager_model(read_bundle(options.model), options.device)), settings)


if __name__ == "__main__":
    main()
