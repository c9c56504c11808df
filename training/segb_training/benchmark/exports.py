"""The figures as CSV files."""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from segb_training.benchmark import studies
from segb_training.benchmark.cache import Notes
from segb_training.benchmark.markets import GIVEN, MarketData
from segb_training.benchmark.results import Board, Results
from segb_training.benchmark.tables import present


def write_csv_files(results: Results, markets: dict[str, MarketData], out: Path) -> None:
    for market, board in results.replayed.items():
        latency = results.latency if market == GIVEN else {}
        _write(out / f"{'results' if market == GIVEN else market}.csv", list(_by_seed(board, latency)))
    live = [
        {"trained_on": market} | row for market, board in results.live.items() for row in _by_seed(board, {})
    ]
    _write(out / "live.csv", live)
    _write(out / "leads.csv", list(_leads(results)))
    _write(out / "tuning.csv", list(_tuning(markets)))


def _by_seed(board: Board, latency: dict[str, Notes]) -> Iterator[Notes]:
    for policy in board.policies:
        for scale in board.scales(policy):
            shares, scores = board.share_by_seed(policy, scale), board.at(policy, "score", scale).mean(axis=1)
            for seed in range(board.seeds):
                row = {"policy": policy, "budget_scale": scale, "seed": seed}
                row |= {f"share_of_{board.yardstick}": shares[seed], "score": scores[seed]}
                if policy != studies.ORACLE:
                    row |= {"over_target": board.over_target(policy, scale)[seed]}
                    row |= {"training_seconds": board.seconds[policy]} | latency.get(policy, {})
                yield row


def _leads(results: Results) -> Iterator[Notes]:
    for market, board in results.replayed.items():
        for policy in present(board, studies.SEGB):
            for baseline in present(board, studies.BASELINES):
                for scale in board.scales(policy):
                    lead = board.lead(policy, baseline, [scale])
                    row = {"market": market, "policy": policy, "baseline": baseline, "budget_scale": scale}
                    yield row | {
                        "lead": lead.value,
                        "low": lead.low,
                        "high": lead.high,
                        "verdict": lead.verdict,
                    }


def _tuning(markets: dict[str, MarketData]) -> Iterator[Notes]:
    for market in markets.values():
        for name, candidates in market.tuning().items():
            for tried in candidates:
                row = {"market": market.name, "policy": name, "options": json.dumps(tried["options"])}
                yield row | {"validation_share_of_oracle": tried["validation"]}


def _write(path: Path, rows: Sequence[Notes]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
