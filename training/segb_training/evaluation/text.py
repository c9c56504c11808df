"""Figures as plain-text tables."""

from collections.abc import Sequence
from typing import Any

COLUMNS = {
    "share_of_oracle": ("of oracle", ".3f"),
    "score": ("score", ".2f"),
    "budget_spent": ("spent", ".0%"),
    "cpa_to_target": ("CPA / target", ".2f"),
    "over_target": ("over target", ".1%"),
}


def evaluation_text(summary: dict[str, Any]) -> str:
    def row(scale: str, bidder: str, figures: dict[str, Any]) -> list[str]:
        cells = (format(figures[key], style) if key in figures else "" for key, (_, style) in COLUMNS.items())
        return [scale, bidder, *cells]

    rows = [["budget", "bidder", *(title for title, _ in COLUMNS.values())]]
    for scale in summary["scales"]:
        bidders = scale["bidders"] | {"oracle": {"share_of_oracle": 1.0, "score": scale["oracle"]}}
        rows += [row(f"x{scale['budget_scale']:g}", bidder, figures) for bidder, figures in bidders.items()]
    if len(summary["scales"]) > 1:
        rows += [row("mean", bidder, figures) for bidder, figures in summary["mean"].items()]
    answers = [scale["bidders"]["model"]["answers"] for scale in summary["scales"]]
    counts = ", ".join(f"{sum(count[source] for count in answers):,} {source}" for source in answers[0])
    return f"{_table(rows)}\n\n{summary['periods']:,} campaign periods. Answers by source: {counts}."


def validation_text(figures: dict[str, Any]) -> str:
    rows = [["next-state error", "planner", "no change", "same change"]]
    rows += [
        [name, *(f"{error:.4f}" for error in errors.values())]
        for name, errors in figures["planner_error"].items()
    ]
    lines = [f"Validated on periods {', '.join(figures['periods'])}.", _table(rows)]
    if "share_of_oracle" in figures:
        lines.append(f"Share of oracle: {figures['share_of_oracle']:.3f}")
    return "\n".join(lines)


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
