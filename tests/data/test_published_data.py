"""Checks against logs from outside the project. They run when SEGB_DATA names their folder."""

import csv
import re

import duckdb
import numpy as np
import pytest

from segb_training.data.auctionnet_features import auctionnet_features
from segb_training.ingest.prepare import prepare


@pytest.mark.parametrize(
    ("log", "answer"),
    [
        ("period-7-thinned.csv.gz", "period-7-thinned-rlData.csv"),
        ("period-7-thinned-rlData.csv", "period-7-thinned-rlData.csv"),
        ("published-dense-trajectory.csv", "published-dense-trajectory.csv"),
    ],
    ids=["impression log", "trajectories", "published trajectory"],
)
def test_features_equal_those_of_auctionnets_converter(shared_data, out, log, answer):
    folder = shared_data / "auctionnet-formats"
    prepare([folder / log], out)
    rows = auctionnet_features(duckdb.read_parquet(str(out / "steps.parquet"))).fetchall()
    ours = {(float(row[0]), float(row[2])): row[3:] for row in rows}
    with (folder / answer).open() as file:
        theirs = {
            (float(row["advertiserNumber"]), float(row["timeStepIndex"])): [
                *re.sub(r"np\.float64|[()]", "", row["state"]).split(","),
                *(row[name] for name in ("action", "reward", "reward_continuous")),
            ]
            for row in csv.DictReader(file)
        }
    assert ours.keys() == theirs.keys()
    difference = np.abs([np.array(ours[key]) - np.array(theirs[key], dtype=float) for key in theirs])
    print(f"\n{log}: largest difference {difference.max():.1e} over {difference.shape} values")
    assert difference.max() < 1e-6


def test_trajectories_give_the_steps_that_were_logged(shared_data, out, read):
    prepare([shared_data / "auctionnet-sparse" / "trajectories"], out)
    ours = read()
    logged = duckdb.read_parquet(str(shared_data / "auctionnet-sparse" / "train" / "steps.parquet"))
    largest = 0.0
    for name, values in logged.order("campaign_id, period_id, step").fetchnumpy().items():
        if name.endswith("_id"):
            assert ours[name] == values.tolist()
            continue
        difference = np.abs(np.array(ours[name], dtype=float) - values)
        unknown = (np.array(ours["step"]) == 47) & (name in ("wins", "price_sum"))
        assert np.array_equal(np.isnan(difference), unknown), name
        largest = max(largest, np.nanmax(difference))
    print(f"\ntrajectories: largest difference {largest:.1e} over {len(ours['step']):,} steps")
    assert largest < 1e-6


def test_real_auctions_without_bids(shared_data, out, read):
    prepare([shared_data / "ipinyou"], out)
    steps = read()
    assert sum(steps["opportunities"]) == 380_000
    assert set(steps["multiplier"]) == set(steps["cost"]) == {None}
    assert len(read("landscapes")["step"]) == 5 * 48 * 105
