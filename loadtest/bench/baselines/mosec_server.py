"""mosec with batching, on the service's ONNX graphs. A batch shares its two trips to Redis."""

import gc
import os
from argparse import Namespace

import mosec
import uvloop

from loadtest.bench.baselines.bids import Bids
from loadtest.bench.baselines.process import batching_parser
from loadtest.processes import HOST
from segb.runtime.bundle import read_bundle
from segb.runtime.onnx_backend import onnx_model
from segb.schemas import BidRequest


class Stage(mosec.Worker):  # type: ignore[misc]
    """mosec has the first stage deserialize, and the last one serialize."""

    def deserialize(self, data: bytes) -> BidRequest:
        return BidRequest.model_validate_json(data)

    def serialize(self, data: bytes) -> bytes:
        return data


class Parse(Stage):
    def forward(self, data: list[BidRequest]) -> list[BidRequest]:
        return data


class Bid(Stage):
    def __init__(self) -> None:
        super().__init__()
        options = _options()  # a worker inherits the command line
        model = onnx_model(read_bundle(options.model))
        self._bids = Bids(model, model.version, options.redis_url)
        self._event_loop = uvloop.new_event_loop()
        gc.freeze()

    def forward(self, data: list[BidRequest]) -> list[bytes]:
        return self._event_loop.run_until_complete(self._bids.answer(data))


def _options() -> Namespace:
    parser = batching_parser()
    parser.add_argument("--parse-stage", action="store_true", help="parse in a process of its own")
    parser.add_argument("--http-threads", default="1", help="of mosec's Rust server")
    return parser.parse_args()


def main() -> None:
    options = _options()
    os.environ.update(
        MOSEC_ADDRESS=HOST,
        MOSEC_LOG_LEVEL="error",
        MOSEC_CAPACITY="4096",
        TOKIO_WORKER_THREADS=options.http_threads,
    )
    server, size = mosec.Server(), options.batch_size  # it reads --port itself
    if options.parse_stage:
        server.append_worker(Parse, max_batch_size=size, max_wait_time=1, route="/bid")
    server.append_worker(Bid, options.workers, size, options.batch_wait_ms, route="/bid")
    server.run()


if __name__ == "__main__":
    main()
