"""Clients that are silent, slow or endless, against a real server with short intervals and few files."""

import json
import os
import socket
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial

import psutil
import pytest

from loadtest.processes import HOST, free_port, responds, running
from segb.api.connections import LEAST_BYTES, MAX_HEADER_BYTES
from segb.schemas import EXAMPLE, MAX_PVALUES
from tests.api.service import Campaign, metric, verdict
from tests.runtime.bundles import write_bundle
from tests.servers import GENEROUS, connect, wait_until

resource = pytest.importorskip("resource")

INTERVAL = 0.5
SERVE = f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 512))
from segb.api import connections
connections.INTERVAL_SECONDS = {INTERVAL}
from segb.cli import main
main()
"""
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    flags = [f"--port={port}", f"--state-dir={folder}", f"--model={write_bundle(folder / 'model')}"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("SEGB_")} | GENEROUS
    command, ready = [sys.executable, "-c", SERVE, "serve", *flags], partial(responds, port, "/readyz")
    with running(command, env, f"http://{HOST}:{port}", folder, ready) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


def dial(server):
    return socket.create_connection((HOST, server.port), timeout=20)


def is_held(server, client):
    peers = {each.raddr[1] for each in psutil.Process(server.process.pid).net_connections() if each.raddr}
    return client.getsockname()[1] in peers


def test_a_client_that_stalls_is_dropped_and_one_that_is_idle_is_kept(server):
    large = json.dumps({"requests": [EXAMPLE | {"pvalues": [1] * MAX_PVALUES}] * 8}).encode()
    stalls = {  # what is sent at once, and what then trickles
        "silent": (b"", b""),
        "blank lines": (HEALTH + b"\r\n", b"\r\n"),
        "headers": (HEALTH + b"X: ", b"x"),
        "later headers": (HEALTH + b"\r\n" + HEALTH + b"X: ", b"x"),
        "body": (POST % (b"/bid", 10**6), b" "),
        "refused body": (POST % (b"/nowhere", 10**9), b" " * LEAST_BYTES),
        "unread answer": (POST % (b"/bid/batch", len(large)) + large, b""),
    }
    with ExitStack() as stack, dial(server) as idle:
        clients = {name: stack.enter_context(dial(server)) for name in stalls}
        idle.sendall(HEALTH + b"\r\n")
        for name, client in clients.items():
            client.sendall(stalls[name][0])
        wait_until(lambda: is_held(server, clients["unread answer"]))
        give_up = time.monotonic() + 20
        while clients and time.monotonic() < give_up:
            time.sleep(INTERVAL / 5)
            for name, client in clients.items():
                with suppress(ConnectionError):
                    client.sendall(stalls[name][1])
            clients = {name: client for name, client in clients.items() if is_held(server, client)}
        assert not list(clients)
        assert is_held(server, idle)


def test_a_slow_body_that_keeps_coming_is_answered(server):
    body = json.dumps(EXAMPLE).encode().ljust(15 * LEAST_BYTES)
    with dial(server) as client:
        client.sendall(POST % (b"/bid", len(body)))
        for start in range(0, len(body), LEAST_BYTES):
            time.sleep(INTERVAL / 5)
            client.sendall(body[start : start + LEAST_BYTES])
        assert client.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(("extra", "status"), [(0, b"200"), (1, b"431")])
def test_headers_have_a_limit(server, extra, status):
    with dial(server) as client:
        client.sendall((HEALTH + b"X: ").ljust(MAX_HEADER_BYTES - 4 + extra, b"x") + b"\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 " + status


@pytest.mark.parametrize(
    ("start", "again"),
    [
        (b"GET /", b"x"),
        (HEALTH, b"X: x\r\n"),
        (
            POST.partition(b"Content-Length")[0] % b"/bid" + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX: ",
            b"x",
        ),
        (b"", HEALTH + b"\r\n"),
    ],
    ids=["path", "headers", "trailers", "requests"],
)
def test_an_endless_stream_is_cut_short(server, start, again):
    with dial(server) as client, pytest.raises(ConnectionError):
        client.sendall(start + again * (32 * 2**20 // len(again)))


def test_more_silent_connections_than_files_cost_no_bid_and_no_record(server):
    assert psutil.Process(server.process.pid).rlimit(resource.RLIMIT_NOFILE) == (512, 512)
    with ExitStack() as stack, connect(server.url) as client:
        for _ in range(600):
            stack.enter_context(dial(server))
        assert verdict(Campaign(client).bid(0)) == ("model", None, True)
        assert psutil.Process(server.process.pid).num_fds() < 400
        time.sleep(0.3)
        assert metric(client, "segb_decision_records_total", fate="lost") == 0
