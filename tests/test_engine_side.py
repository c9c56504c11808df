"""The client, the example of an engine, and the AuctionNet adapter."""

import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from textwrap import dedent
from threading import Thread

import httpx
import numpy as np
import pytest

from loadtest.processes import HOST
from segb.auctionnet import SegbStrategy
from segb.client import BidRequest, Client, RefusedError, StaleError, Totals, UnavailableError
from segb.errors import SegbError
from tests.api.service import ToyModel, totals
from tests.servers import segb_server

KEY = "sesame"


@pytest.fixture(scope="module")
def url():
    with segb_server(env={"SEGB_API_KEY": KEY}) as url:
        yield url


def request(name, step):
    ids = {"campaign_id": name, "period_id": ".."}
    return BidRequest(**ids, step=step, budget=1000, target_cpa=10, totals=Totals(**totals(step)))


@contextmanager
def flaky_proxy(url, faults, decided):
    """It passes every request on, but meets each of the first answers with a fault."""

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reply = httpx.post(url + self.path, content=body, headers=dict(self.headers))
            decided.append(reply.json()["multiplier"])
            if (status := faults.pop(0) if faults else 200) != "lost":
                self.send_response(status)
                self.end_headers()
                self.wfile.write(reply.content)

    with HTTPServer((HOST, 0), Proxy) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def test_a_retry_gets_the_decision_that_was_lost(url):
    decided = []
    with (
        flaky_proxy(url, ["lost", 503], decided) as proxy,
        Client(proxy, KEY, timeout=30, patience=60) as client,
    ):
        assert [client.bid(request("retried", 3)).multiplier] * 3 == decided
    with Client(url, KEY, timeout=30) as client:
        assert len(client.history("retried", "..").steps) == 1


def test_refusals_are_typed_and_ids_stay_text(url):
    with Client(url, KEY, timeout=30) as client, ThreadPoolExecutor() as pool:
        assert {answer.source for answer in pool.map(client.bid, [request("a/b?", 5)] * 4)} == {"model"}
        with pytest.raises(StaleError) as stale:
            client.bid(request("a/b?", 4))
        failed, answered = client.bid_many([request("a/b?", 4), request("other", 4)])
        assert (stale.value.latest_step, failed.error.status, answered.recorded) == (5, 409, True)
        client.reset("a/b?", "..")
        assert client.history("a/b?", "..") is None
        for name in ("a/b?", ".."):
            client.bid(request(name, 0))
            assert client.campaign(name).open_period == ".."
            client.forget(name)
            assert client.campaign(name) is None
    with Client(url, "wrong") as client, pytest.raises(RefusedError, match="401"):
        client.bid(request("a", 0))


def test_a_silent_server_is_given_up_on():
    with socket.create_server((HOST, 0)) as silent:
        address = f"http://{HOST}:{silent.getsockname()[1]}"
        with Client(address, timeout=0.05, patience=0.2) as client, pytest.raises(UnavailableError):
            client.bid(request("a", 0))


def test_the_example_engine_spends_its_budget_within_its_target(url):
    example = Path(__file__).parents[1] / "docs/examples/engine.py"
    printed = subprocess.check_output([sys.executable, example, url], env={"SEGB_API_KEY": KEY}, text=True)
    spent, budget, conversions = map(float, re.findall(r"\d[\d.]*", printed))
    assert 0.8 * budget < spent <= budget and spent / conversions < 22


def auctionnet_day(strategy, offline, shown_share=1.0, forget=False, budget=3000, reset=True):
    """The two harnesses hand their histories over in different ways."""
    rng, history, multipliers, value = np.random.default_rng(0), [[] for _ in range(5)], [], 0
    strategy.budget, strategy.remaining_budget, strategy.cpa = budget, budget, 100
    if reset:
        strategy.reset()
    for step in range(48):
        pvalues, prices = rng.uniform(1e-4, 1e-3, 10_000), rng.lognormal(-2.3, 0.4, 10_000)
        bids = strategy.bidding(step, pvalues, pvalues / 10, *history)
        if forget:
            history = [[None] * step for _ in history]
        won = (bids >= prices) & ((prices * (bids >= prices)).cumsum() <= strategy.remaining_budget)
        shown = won & (rng.random(10_000) < shown_share)
        converted = shown & (rng.random(10_000) < pvalues)
        strategy.remaining_budget -= prices @ shown
        impressions = (converted if offline else shown, converted)
        arrays = ((pvalues, pvalues / 10), bids, (won, won, prices * won), impressions, prices)
        for past, array in zip(history, arrays, strict=True):
            past.append(np.array(array, float).T)
        multipliers.append(bids[0] / pvalues[0])
        value += pvalues @ shown
    return multipliers, strategy.budget - strategy.remaining_budget, value


def test_the_adapter_bids_alike_in_both_of_auctionnets_harnesses():
    strategy = SegbStrategy()
    full, offline = auctionnet_day(strategy, False), auctionnet_day(SegbStrategy(), True)
    assert offline[0] == pytest.approx(full[0])
    for _, spent, value in (full, auctionnet_day(SegbStrategy(), False, shown_share=0.6)):
        assert 2700 < spent <= 3000 and spent / value < 110
    assert len(strategy.bidding(0, [], [], [], [], [], [], [])) == 0


def test_the_adapter_reads_each_step_once():
    assert auctionnet_day(SegbStrategy(), False, forget=True) == auctionnet_day(SegbStrategy(), False)


def test_the_adapter_remembers_each_advertisers_days_with_or_without_a_reset(monkeypatch):
    monkeypatch.setattr("segb.auctionnet.onnx_model", lambda _: ToyModel(np.nan))  # so the controller bids
    reset, not_reset = SegbStrategy(), SegbStrategy()
    first_day = auctionnet_day(reset, False)
    assert auctionnet_day(not_reset, False, reset=False) == first_day
    assert auctionnet_day(not_reset, False, reset=False) == auctionnet_day(reset, False) != first_day
    assert auctionnet_day(reset, False, budget=4000) == auctionnet_day(SegbStrategy(), False, budget=4000)


@pytest.mark.parametrize("given", [{}, {"budget": 3000}, {"cpa": 100}, {"budget": 3000, "cpa": 0}])
def test_the_adapter_never_bids_on_a_made_up_budget_or_cpa(given):
    strategy = SegbStrategy(**given)
    assert not strategy.remaining_budget < 0.1  # or else the offline evaluation would never ask it
    with pytest.raises(SegbError, match="`budget` and `cpa`"):
        strategy.bidding(0, [5e-4], [0], [], [], [], [], [])


def test_the_documented_strategy_file_bids_or_else_stops_auctionnet(tmp_path):
    page = (Path(__file__).parents[1] / "docs/engine.md").read_text()
    snippet = re.search(r"## AuctionNet.*?```python\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "strategy.py").write_text(dedent(snippet))
    harness = """
try:
    from strategy import PlayerBiddingStrategy
except ImportError:
    print("PID")
else:
    print(PlayerBiddingStrategy(budget=3000, cpa=100).bidding(0, [5e-4], [0], [], [], [], [], [])[0])
"""
    assert float(subprocess.check_output([sys.executable, "-c", harness], cwd=tmp_path)) > 0
    bare = subprocess.run([sys.executable, "-ESc", harness], cwd=tmp_path, capture_output=True, text=True)
    assert (bare.returncode, bare.stdout) == (1, "") and "segb" in bare.stderr
