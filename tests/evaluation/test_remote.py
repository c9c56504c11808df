"""Replays against a server."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.onnx_backend import onnx_model
from segb_training.data.stored import load_dataset
from segb_training.evaluation.remote import RemoteBidder
from segb_training.market.bidders import model_bidder
from segb_training.market.replay import replay
from tests.released import V1
from tests.servers import segb_server


def test_replays_that_overlap_keep_the_local_score_and_leave_no_history(tmp_path):
    (days,) = load_dataset(V1 / "dataset").groups
    periods = days.take(np.flatnonzero(days.period_ids == days.period_ids[0]))
    local = replay(periods, model_bidder(onnx_model(read_bundle(STARTER)))).score
    with segb_server("--state-dir", tmp_path) as url:
        scores = []

        def interrupted(records, keys, priors):
            if records.shape[1] == periods.steps // 2:
                with closing(RemoteBidder(url, None)) as second:
                    for _ in range(2):
                        scores.append(replay(periods, second).score)
                        second.forget()
            return first(records, keys, priors)

        with closing(RemoteBidder(url, None)) as first:
            scores.append(replay(periods, interrupted).score)
            assert histories(tmp_path) == 2 * len(periods)  # and as many memories
        assert histories(tmp_path) == 0
    assert scores == [pytest.approx(local, rel=1e-3)] * 3


def histories(state):
    with closing(sqlite3.connect(state / "history.sqlite3")) as database:
        return database.execute("SELECT count(*) FROM histories WHERE key LIKE '%replay%'").fetchone()[0]
