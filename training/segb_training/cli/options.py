"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DatasetPath = Annotated[Path, Argument(help="A folder from `segb prepare` or `segb simulate`.")]
Seed = Annotated[int, Option(min=0)]
Logs = Annotated[list[Path], Argument(help="Files, folders or patterns of CSV, TSV, JSON Lines or Parquet.")]
Changes = Annotated[list[str] | None, Option("--set", help="Change a setting: grpo.group=8.")]
