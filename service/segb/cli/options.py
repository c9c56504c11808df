"""Options that several commands take."""

from typing import Annotated

from typer import Option

LOCAL = "http://127.0.0.1:8000"

Url = Annotated[str, Option(envvar="SEGB_URL", help="Any replica. SEGB_ADMIN_KEY holds its admin key.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
