"""Plain FastAPI and PyTorch on a bundle's weights: one request at a time, one thread in each worker."""

import gc

import torch
import uvicorn
from fastapi import FastAPI, Response

from loadtest.bench.baselines.bids import Bids
from loadtest.bench.baselines.process import KEEP_ALIVE_SECONDS, baseline_parser
from loadtest.processes import HOST
from segb.runtime.bundle import read_bundle
from segb.schemas import BidRequest
from segb_training.models.torch_model import restore_model


def create_app() -> FastAPI:
    options = baseline_parser().parse_args()  # a worker inherits the command line
    torch.set_num_threads(1)
    bundle = read_bundle(options.model)
    model = restore_model(bundle, torch.device("cpu"))
    bids = Bids(model, bundle.manifest.model_version, options.redis_url)
    app = FastAPI()

    @app.get("/health")
    async def health() -> str:
        return "ok"

    @app.post("/bid")
    async def bid(request: BidRequest) -> Response:
        return Response((await bids.answer([request]))[0], media_type="application/json")

    gc.freeze()
    return app


if __name__ == "__main__":
    given = baseline_parser().parse_args()
    uvicorn.run(
        f"{__package__}.pytorch_server:create_app",
        factory=True,
        host=HOST,
        port=given.port,
        workers=given.workers,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_worker_healthcheck=60,  # importing torch is slow
    )
