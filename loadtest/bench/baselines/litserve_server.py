"""LitServe with batching, on the service's ONNX graphs. A batch shares its two trips to Redis."""

import gc
from argparse import Namespace
from typing import Any

import litserve
import msgspec
import uvloop
from fastapi import Request

from loadtest.bench.baselines.bids import Bids
from loadtest.bench.baselines.process import KEEP_ALIVE_SECONDS, batching_parser
from loadtest.processes import HOST
from segb.runtime.bundle import read_bundle
from segb.runtime.onnx_backend import onnx_model
from segb.schemas import BidRequest


class BidApi(litserve.LitAPI):  # type: ignore[misc]
    def __init__(self, options: Namespace) -> None:
        super().__init__(options.batch_size, options.batch_wait_ms / 1000, api_path="/bid")
        self._options = options

    def setup(self, device: str) -> None:
        model = onnx_model(read_bundle(self._options.model))
        self._bids = Bids(model, model.version, self._options.redis_url)
        self._event_loop = uvloop.new_event_loop()
        gc.freeze()

    def decode_request(self, request: Request) -> BidRequest:
        """With this annotation LitServe passes the plain JSON, which crosses its queue at least cost."""
        return BidRequest.model_validate(request)

    def batch(self, inputs: list[BidRequest]) -> list[BidRequest]:
        return inputs

    def predict(self, requests: list[BidRequest]) -> list[bytes]:
        return self._event_loop.run_until_complete(self._bids.answer(requests))

    def unbatch(self, output: list[bytes]) -> list[bytes]:
        return output

    def encode_response(self, output: bytes) -> Any:
        return msgspec.json.decode(output)


def main() -> None:
    parser = batching_parser()
    parser.add_argument("--fast-queue", action="store_true")
    options = parser.parse_args()
    server = litserve.LitServer(
        BidApi(options), accelerator="cpu", workers_per_device=options.workers, fast_queue=options.fast_queue
    )
    gc.freeze()
    server.run(
        host=HOST,
        port=options.port,
        log_level="error",
        generate_client_file=False,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )


if __name__ == "__main__":
    main()
