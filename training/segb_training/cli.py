"""The commands that work on logs and datasets. Each imports its libraries only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()
