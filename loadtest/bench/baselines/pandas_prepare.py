"""The sums behind `segb prepare`'s two tables for an AuctionNet log, in pandas. It checks nothing."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

KEYS = ["advertiserNumber", "deliveryPeriodIndex", "timeStepIndex"]
SUMMED = ["pValue", "leastWinningCost", "bid", "xi", "cost", "conversionAction"]


def prepare(log: Path, out: Path) -> None:
    rows = pd.read_csv(log, usecols=[*KEYS, *SUMMED, "budget", "CPAConstraint", "isExposed"])
    rows["cost"] *= rows["isExposed"]
    rows["expected"] = rows["pValue"] * rows["isExposed"]
    sums = dict.fromkeys([*SUMMED, "expected"], "sum") | {"budget": "min", "CPAConstraint": "min"}
    rows.groupby(KEYS).agg(sums).to_pickle(out / "steps.pickle")
    needed = rows["leastWinningCost"] / rows["pValue"] / rows["CPAConstraint"]
    rows["point"] = np.ceil(8 * np.log2(needed)).clip(-64, 41)
    buckets = rows.groupby([*KEYS, "point"]).agg({"xi": "size", "leastWinningCost": "sum", "pValue": "sum"})
    buckets.groupby(KEYS).cumsum().to_pickle(out / "landscapes.pickle")


if __name__ == "__main__":
    prepare(*map(Path, sys.argv[1:]))
