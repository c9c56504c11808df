"""`segb train` and `segb retrain`."""

import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from segb.cli.options import LOCAL, Url
from segb.errors import SegbError
from segb.secrets import read_secret
from segb.text import printable
from segb_training.cli.layout_flags import with_layout_flags
from segb_training.cli.options import Changes, DatasetPath, Logs, Seed
from segb_training.ingest.reading.layout import Layout

MAX_NAME_CHARACTERS = 100


def train(
    dataset: DatasetPath,
    out: Annotated[Path, Option(help="The bundle folder to write. A killed run resumes from it.")],
    preset: Annotated[Literal["small", "paper"] | None, Option(show_default="small")] = None,
    init: Annotated[Path | None, Option(help="Fine-tune this bundle, or `starter`.")] = None,
    logs_only: Annotated[bool, Option("--logs-only", help="The paper's method alone.")] = False,
    seed: Seed = 0,
    changes: Changes = None,
    name: Annotated[str | None, Option(help="Begins the model's version.")] = None,
    keep_stages: Annotated[bool, Option("--keep-stages", help="Also write each stage's model.")] = False,
) -> None:
    from segb.runtime.bundle import bundle_folder, read_bundle
    from segb_training.data.stored import StoredDataset
    from segb_training.evaluation.text import validation_text
    from segb_training.pipeline.train import TrainingRun, train
    from segb_training.settings import PRESETS, fine_tuning

    if name and len(name) > MAX_NAME_CHARACTERS:
        raise SegbError(f"--name takes at most {MAX_NAME_CHARACTERS} characters.")
    if init and preset:
        raise SegbError("--init takes its sizes from the bundle, so it takes no --preset.")
    bundle = read_bundle(bundle_folder(init)) if init else None
    base = fine_tuning(bundle.manifest.settings) if bundle else PRESETS[preset or "small"]
    settings = base.changed([f"seed={seed}", *(changes or [])])
    run = TrainingRun(
        settings, name or preset or ("tuned" if init else "small"), logs_only, bundle, keep_stages
    )
    inputs = list(bundle_folder(init).iterdir()) if init else []
    if manifest := train(StoredDataset.open(dataset), run, out, inputs):
        print(validation_text(manifest.validation))
        print(printable(f"Wrote {manifest.model_version} to {out}."))


@with_layout_flags
def retrain(
    logs: Logs,
    url: Url = LOCAL,
    work_dir: Annotated[Path, Option(help="Holds the dataset and the candidate.")] = Path("runs/retrain"),
    every_hours: Annotated[
        float | None, Option(min=0.001, max=10_000, help="Keep running, this often.")
    ] = None,
    changes: Changes = None,
    *,
    layout: Layout,
) -> None:
    from segb.admin_client import AdminClient
    from segb_training.pipeline.retrain import Retraining
    from segb_training.settings import Settings

    Settings().changed(changes or [])  # a mistyped setting stops a schedule now
    with closing(AdminClient(url, read_secret("SEGB_ADMIN_KEY"))) as admin:
        retraining = Retraining(logs, layout, work_dir, changes or [], admin)
        while every_hours:
            due = time.monotonic() + 3600 * every_hours
            try:
                print(retraining.run(), flush=True)
            except SegbError as error:  # the logs or the server may be there next time
                print(printable(f"Error: {error}"), file=sys.stderr, flush=True)
            time.sleep(max(due - time.monotonic(), 0))
        print(retraining.run())
