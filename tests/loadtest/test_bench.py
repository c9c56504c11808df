import math
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from loadtest.bench.generator import Send, drive
from loadtest.bench.search import RESOLUTION, higher_rate, highest_rate

MODEL = b'{"source":"model","recorded":true}'


class Echo(BaseHTTPRequestHandler):
    """Answers with the request's body, late or with a 503 if the body says so."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(0.4 if b"stall" in body else 0)
        self.send_response(503 if body == b"refuse" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_stall_is_charged_to_the_requests_behind_it(url):
    sends = [Send(0.0, 0, MODEL + b"stall"), Send(0.01, 0, MODEL), Send(0.02, 1, MODEL)]
    _, behind, crowded_out = drive(url, sends, connections=1)
    assert behind.outcome == "model"
    assert behind.latency_ms >= 390
    assert crowded_out.outcome == "no free connection"


def test_only_a_recorded_model_answer_is_no_miss(url):
    bodies = [MODEL, MODEL.replace(b"model", b"fallback"), MODEL.replace(b"true", b"false"), b"refuse"]
    replies = drive(url, [Send(0.0, turn, body) for turn, body in enumerate(bodies)], connections=4)
    assert [reply.outcome for reply in replies] == ["model", "fallback", "not recorded", "status 503"]
    assert replies.percentile_ms(25) < replies.percentile_ms(50) == math.inf


def test_a_generator_that_falls_behind_says_so_and_charges_the_wait(url):
    replies = drive(url, [Send(-0.2, 0, MODEL)], connections=1)
    assert 200 <= replies.generator.latest_ms <= replies[0].latency_ms


@pytest.mark.parametrize("guess", [30, 700, 9000])
def test_the_search_ends_just_under_the_peak(guess):
    assert 700 / RESOLUTION <= highest_rate(lambda rate: rate <= 700, guess) <= 700
    assert bool(higher_rate(lambda rate: rate <= 700, guess)) == (guess == 30)
