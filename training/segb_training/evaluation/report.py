"""An evaluation as one HTML page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from segb.errors import SegbError
from segb.text import printable
from segb_training.data.outputs import claim, head
from segb_training.evaluation.charts import trial_charts
from segb_training.evaluation.evaluate import Trial
from segb_training.evaluation.text import campaign_rows, caveat, coverage, evaluation_rows, lead_rows

MARKS = (b'<p class="note">Scenario: ', b"</b>of the oracle's score</div>")  # in the page of every release


def claim_report(path: Path) -> None:
    claim([path], lambda page: all(mark in head(page) for mark in MARKS), flag="--report")


def write_report(path: Path, dataset_name: str, summary: dict[str, Any], trials: Sequence[Trial]) -> None:
    templates = Environment(loader=PackageLoader("segb_training.evaluation", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        title=printable(f"{summary['model_version']} on {dataset_name}"),
        summary=summary,
        caveat=caveat(summary),
        coverage=coverage(summary),
        figures=evaluation_rows(summary),
        leads=lead_rows(summary),
        campaigns=campaign_rows(summary),
        charts=[(trial.budget_scale, trial_charts(trial)) for trial in trials],
    )
    claim_report(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise SegbError(f"Cannot write the report to {path}: {error.strerror}.") from error
